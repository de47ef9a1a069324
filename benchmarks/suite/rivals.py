"""Run a peer on a case, one factor of the likelihood at a time, and score it as generously as we can."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.suite.cases import Data
from benchmarks.suite.environments import command
from benchmarks.suite.meter import measure
from benchmarks.wide_laws import holds_the_terms
from eqdisc.errors import InputError
from eqdisc.formulas.parsing import parse
from eqdisc.likelihoods import FAMILIES
from eqdisc.likelihoods.likelihood import AtomFactor

# Each tool's module in `peers`, and its variant. A direct search gets ten times what eqdisc takes on a law.
PEERS = {
    "ebm": ("ebm", "default"),
    "ebm-one-bag": ("ebm", "one-bag"),
    "mgcv": ("mgcv", "default"),
    "mgcv-screened": ("mgcv", "screened"),
    "mgcv-told": ("mgcv", "told"),
    "pygam": ("pygam", "default"),
    "xgboostlss": ("xgboostlss", "default"),
    "svgp": ("svgp", "30"),
    "operon": ("operon", "25"),
    "pysr": ("pysr", "25"),
}
_LACKS = {"ebm": {"beta", "log-link-gaussian"}, "pygam": {"beta", "log-link-gaussian"}}
_DENSITIES = {"bernoulli-gamma": "gamma", "lognormal": "gaussian"}


def run_peer(tool: str, data: Data, limit: int) -> dict:
    (peer, variant), likelihood = PEERS[tool], FAMILIES[data.family]
    if data.family in _LACKS.get(peer, ()):
        return {"note": "has no such likelihood"}
    row, found = {"seconds": 0.0, "megabytes": 0.0}, []
    for factor, pairs in zip(likelihood.factors, data.pairs, strict=False):
        chosen, y = factor.observe(data.train.y.to_numpy())
        x, new = (table.drop(columns="y").to_numpy() for table in (data.train, data.test))
        files = {
            "x": x[chosen],
            "y": np.log(y) if data.family == "lognormal" else y,
            "new": new,
            "pairs": pairs,
        }
        family = "bernoulli" if isinstance(factor, AtomFactor) else _DENSITIES.get(data.family, data.family)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, values in files.items():
                np.asarray(values, dtype=float).tofile(folder / file)
            used = measure([*command(peer), folder, family, variant], max(10, limit - int(row["seconds"])))
            row["megabytes"] = max(row["megabytes"], used.megabytes)
            if used.failure:
                return row | {"seconds": row["seconds"] + used.seconds, "note": used.failure}
            row["seconds"] += np.fromfile(folder / "seconds").item()
            found.append(np.fromfile(folder / "latents").reshape(-1, len(new)))
            if (folder / "front").exists():
                row["note"] = verdict(_holds(json.loads((folder / "front").read_text()), data))
    return row | {"score": score(likelihood.log_prob(data.test.y.to_numpy(), _filled(found, data)), data)}


def score(log_prob: np.ndarray, data: Data) -> float:
    """Return the mean negative log-likelihood of the new rows, less the truth's where that is known."""
    if data.truth is not None:
        log_prob = log_prob - FAMILIES[data.family].log_prob(data.test.y.to_numpy(), data.truth)
    return -float(log_prob.mean())


def verdict(found: bool) -> str:
    return "found the law" if found else "missed the law"


def _filled(found: list[np.ndarray], data: Data) -> np.ndarray:
    """Add the spreads that a peer does not model: the true ones, or the best constants for the new rows."""
    likelihood, y, known = FAMILIES[data.family], data.test.y.to_numpy(), np.vstack(found)
    if data.truth is not None:
        return np.vstack([known, data.truth[len(known) :]])

    def latents(constants):
        return np.vstack([known, np.outer(constants, np.ones(len(y)))])

    start = likelihood.start(y)[len(known) :]
    return (
        latents(minimize(lambda c: -likelihood.log_prob(y, latents(c)).mean(), start).x)
        if len(start)
        else known
    )


def _holds(front: list[str], data: Data) -> bool:
    """Say whether any formula of the front holds the law, whatever else it holds."""
    for text in front:
        # Some are longer than any formula that could be read.
        with suppress(InputError):
            if holds_the_terms(parse(text, list(data.train)), data.law, data.train):
                return True
    return False
