"""The data of each case, and the tools that are run on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.families import random_case
from benchmarks.rainfall import rainfall
from benchmarks.wide_laws import NOISE, random_law
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Expression
from eqdisc.formulas.parsing import parse
from eqdisc.likelihoods import FAMILIES


@dataclass(frozen=True)
class Data:
    """Rows to fit and new rows to score, each with the target in the column y.

    Attributes:
        truth: The true latents in the new rows, where they are known.
        pairs: For each factor of the likelihood, the true interactions.
        law: The true mean, where a search should find it.
        options: What eqdisc is told.
    """

    train: pd.DataFrame
    test: pd.DataFrame
    family: str
    truth: np.ndarray | None = None
    pairs: tuple = ((), (), ())
    law: Expression | None = None
    options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """`make` takes the folder of real data. `limit` is in seconds of CPU, for each tool."""

    make: Callable[[Path], Data] | None
    tools: tuple[str, ...]
    limit: int = 120
    real: bool = False


def _rain(rows, inputs, folder, **options):
    train, test = rainfall(rows, inputs), rainfall(100_000 if inputs < 200 else 20_000, inputs, seed=1)
    tables = (one.X.assign(y=one.y) for one in (train, test))
    return Data(*tables, "bernoulli-gamma", test.latents, ([(0, 2)], [(0, 4)]), options=options)


def _monotonic(folder):
    from eqdisc.priors import Monotonic

    return _rain(100_000, 11, folder, priors=[Monotonic("x0")])


def _family(name, folder, rows=5000):
    x, y, latents = random_case(name, np.random.default_rng(0), 5 * rows)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return Data(table[:rows], table[rows:], name, latents[:, rows:], options={"likelihood": name})


def _law(law, noise, train, pairs=()):
    rng, names = np.random.default_rng(1), list(train.columns[:-1])
    test = pd.DataFrame(rng.uniform(-1, 1, (20_000, len(names))), columns=names)
    mean = evaluate(law, {name: test[name].to_numpy() for name in names})
    truth = np.array([mean, np.full_like(mean, np.log(noise))])
    return Data(train, test.assign(y=rng.normal(mean, noise)), "gaussian", truth, (pairs,), law)


def _toy(rows, folder):
    rng, law = np.random.default_rng(0), parse("x0^2 - 2*x1 + cos(3*x0)*sin(5*x1)", ["x0", "x1"])
    columns = dict(zip(["x0", "x1"], rng.uniform(-1, 1, (2, rows)), strict=True))
    return _law(law, 0.1, pd.DataFrame(columns).assign(y=rng.normal(evaluate(law, columns), 0.1)), [(0, 1)])


def _wide(seed, folder):
    law, table = random_law(seed)
    return _law(law, NOISE, table)


def _gfs(folder):
    days = (pd.read_csv(folder / f"climate/gfs_rain_{day}.csv.gz") for day in ("20110115", "20111011"))
    return Data(
        *(day.assign(y=day.pop("precip")).drop(columns=["lat", "lon"]) for day in days), "bernoulli-gamma"
    )


_OURS = ("gp", "equation")
_QUICK = ("ebm-one-bag", "mgcv", "pygam", "xgboostlss")
CASES = {
    "rain-100k-11": Case(
        partial(_rain, 100_000, 11),
        (*_OURS, "command", *_QUICK, "mgcv-screened", "mgcv-told", "svgp", "ebm"),
        400,
    ),
    "rain-100k-110": Case(partial(_rain, 100_000, 110), (*_OURS, *_QUICK, "svgp"), 100),
    "toy-200-2": Case(partial(_toy, 200), (*_OURS, "command", *_QUICK, "operon", "pysr")),
    **{name: Case(partial(_family, name), (*_OURS, *_QUICK), 40) for name in FAMILIES},
    **{f"law-{seed}": Case(partial(_wide, seed), ("equation", "operon", "pysr")) for seed in (100, 101, 102)},
    "gfs-rain": Case(_gfs, (*_OURS, "command", "equation-auto", "xgboostlss", "ebm-one-bag"), 300, real=True),
    "rain-5k-500": Case(partial(_rain, 5000, 500), (*_OURS, "xgboostlss", "ebm-one-bag"), 60),
    "rain-1m-11": Case(partial(_rain, 10**6, 11), (*_OURS, "mgcv-told", "xgboostlss")),
    "rain-10m-11": Case(partial(_rain, 10**7, 11), ("gp",), 400),
    "rain-monotonic": Case(_monotonic, _OURS),
    "milling": Case(None, ("particles", "command")),
}
