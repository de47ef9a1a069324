"""Rows in sequence: no law among independent series, and a true law back under dependent noise."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import eqdisc
from benchmarks.recovery import centre, exact_case, is_recovered
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.fitting.fitted import FREE
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.parsing import parse

CORRELATIONS = (0.5, 0.8, 0.9, 0.95, 0.99)
FIRST_SEED, RUNS, FITS = 2000, 8, 100
TRUTH = {"k0": 3, "k1": 2, "k2": 1}
# Each with the noise's sd, and the mean of the inputs a, b and c. Their sd is 1, and t runs from 0 to 10.
LAWS = (
    ("1.7*a + 0.6*b + 3.3", 0.5, 0),
    ("0.37*a*b", 0.5, 5),
    ("0.43*a**2/b", 0.2, 5),
    ("7.3*exp(-0.37*t)", 0.2, 5),
)


def series(rng: np.random.Generator, rows: int, correlation: float) -> np.ndarray:
    """Return a stationary AR(1) series of unit variance."""
    shocks = rng.normal(size=rows)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)


def independent_series(seed: int, rows: int, correlation: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: series(rng, rows, correlation) for name in "abcy"})


def no_law(correlation: float, seeds: range) -> None:
    """The tables have 100 or 400 rows, and are plain, dated and shuffled, or timed by a numeric input."""
    laws = with_inputs = 0
    for run, seed in enumerate(seeds):
        table = independent_series(seed, (100, 400)[run % 2], correlation)
        if run // 2 % 4 == 2:
            table["date"] = pd.date_range("2020", periods=len(table))
            table = table.sample(frac=1, random_state=0)
        elif run // 2 % 4 == 3:
            table["t"] = np.linspace(0, 10, len(table))
        found = eqdisc.discover(table, "y", engine="builtin")
        laws += found.status == "law"
        with_inputs += bool(found.equation.inputs)
    print(
        f"ρ = {correlation}: of {len(seeds)} runs, {laws} laws and {with_inputs} with any input", flush=True
    )


def true_laws(correlation: float, seeds: range) -> None:
    """The inputs are as persistent as the noise."""
    recovered = laws = wrong = 0
    for (text, sd, mean), seed in zip(LAWS, seeds, strict=False):
        rng, table = np.random.default_rng(seed), independent_series(seed + 10**6, 400, correlation) + mean
        table = table.assign(t=np.linspace(0, 10, 400)) if "t" in text else table
        case = exact_case(parse(text, set(table)), table)
        table["y"] = case.truth + sd * series(rng, 400, correlation)
        found = eqdisc.discover(table, "y", engine="builtin")
        recovered += (is_right := is_recovered(centre(found), case))
        laws += is_right and found.status == "law"
        wrong += not is_right and found.status == "law"
        if not is_right:
            print(f"  {text} came back as {found.mean} ({found.status})")
    print(
        f"ρ = {correlation}: {recovered} of {len(LAWS)} recovered, {laws} as laws; {wrong} wrong laws",
        flush=True,
    )


def standard_errors(correlation: float, seeds: range) -> None:
    """The input a is as persistent as the noise, and b is white. `discover`'s fit is given the true form."""
    covered = []
    for seed in seeds:
        table = independent_series(seed, 400, correlation)
        table["b"] = np.random.default_rng([seed, 1]).normal(size=400)
        table["y"] += 3 + 2 * table.a + table.b
        given = eqdisc.fit_formula("k0 + k1*a + k2*b", table, "y", validation=None).front.current
        rows = Rows(("a", "b"), table[["a", "b"]].to_numpy(), table.y.to_numpy(), sequence=np.arange(400))
        fitted = FREE.fit(
            given.equation.likelihood, given.equation.trees, FitProblem(rows, rows, serial=True)
        )
        covered.append([_covers(given), _covers(FrontEntry.of(fitted, 1.0, None, 1.0))])
    for name, shares in zip(("fit_formula", "discover"), np.mean(covered, axis=0), strict=True):
        print(
            f"ρ = {correlation}, {name}: 95% intervals hold the intercept, a and b in {shares.round(2)}",
            flush=True,
        )


def _covers(entry: FrontEntry) -> list[bool]:
    fitted = zip(index_constants(entry.equation.trees)[1], entry.standard_errors, strict=True)
    found = {constant.name: (constant.value, error) for constant, error in fitted}
    return [abs(found[name][0] - truth) < 1.96 * found[name][1] for name, truth in TRUTH.items()]


def run(data: Path | None) -> None:
    for measure, count in (no_law, RUNS), (true_laws, len(LAWS)), (standard_errors, FITS):
        for index, correlation in enumerate(CORRELATIONS):
            first = FIRST_SEED + index * count
            measure(correlation, range(first, first + count))
