"""How many of the Feynman equations come back exactly, from 10,000 noisy rows."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

import eqdisc
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.parsing import parse

ROWS = 10_000
TOLERANCE = 1e-5


def sample(formula: str, ranges: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    spans = [span.split(":") for span in ranges.split(";")]
    columns = {name: rng.uniform(float(low), float(high), ROWS) for name, low, high in spans}
    return pd.DataFrame(columns), evaluate(parse(formula, columns), columns)


def recovered(found: np.ndarray, truth: np.ndarray) -> bool:
    """Tell whether the ratio or the difference is constant."""
    ratio = found / truth
    scaled = np.ptp(found) > 0 and np.ptp(ratio) < TOLERANCE * np.abs(ratio).mean()
    return bool(scaled or np.ptp(found - truth) < TOLERANCE * truth.std())


def recovery(laws: Iterable[tuple[str, str, str]], noise: float, seed: int = 0, units=None) -> None:
    """Print each law that is missed, and then the rate. Noise is relative to the target's RMS.

    `units` gives the prior of a law, from its name and its columns.
    """
    hits, seconds = [], []
    for name, formula, ranges in laws:
        rng = np.random.default_rng(seed)
        table, truth = sample(formula, ranges, rng)
        noisy = truth + rng.normal(0, noise * np.sqrt(np.mean(truth**2)), ROWS)
        start = time.process_time()
        priors = [units(name, list(table))] if units else []
        found = eqdisc.discover(table.assign(target=noisy), "target", priors=priors, engine="builtin")
        seconds.append(time.process_time() - start)
        hits.append(recovered(found.predict(table), truth))
        if not hits[-1]:
            print(f"  missed {name}: {formula}  as  {found.equation.mean}", flush=True)
    print(f"Noise {noise:.0%}: {sum(hits)} of {len(hits)}, in a median {np.median(seconds):.1f} s of CPU")


def run(data: Path | None) -> None:
    if data is None:
        print("Needs --data, a folder with laws/feynman.csv.")
        return
    for noise in (0.01, 0.1):
        recovery(pd.read_csv(data / "laws" / "feynman.csv").itertuples(index=False), noise)
