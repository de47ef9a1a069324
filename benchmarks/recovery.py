"""Whether a formula is the law behind a table, and how often `discover` chooses one that is.

A law is recovered when the formula, with its numbers tuned to the noise-free values, matches them to 1e-6;
no term had to be tuned away; and its SymPy tree has at most 1.5 times the law's nodes, plus 6.
"""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import sympy

import eqdisc
from benchmarks.tuning import loosen, reductions, tune
from eqdisc.discovery.equation import centre_of
from eqdisc.formulas.evaluation import Columns, evaluate
from eqdisc.formulas.expression import Expression, variables
from eqdisc.formulas.serialise import to_sympy

TOLERANCE = 1e-6
# Errors below this are rounding.
_ROUNDING = 1e-12
# So many points tell any two short formulas apart.
_POINTS = 400
_WEIGHT_BINS = (0.0, 0.5, 0.7, 0.9, 0.99, np.inf)


@dataclass(frozen=True, eq=False)
class Case:
    """A table whose column "y" measures a law of the other columns. `truth` is "y" without its noise."""

    name: str
    table: pd.DataFrame
    law: Expression
    truth: np.ndarray

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: self.table[name].to_numpy(float) for name in self.table if name != "y"}


def exact_case(law: Expression, table: pd.DataFrame, name: str = "") -> Case:
    """Return the case whose truth is the law at the table's rows."""
    return Case(name, table, law, evaluate(law, {column: table[column].to_numpy() for column in table}))


def noise_sd(truth: np.ndarray, share: float, relative: bool) -> np.ndarray:
    """Return a share of each value's size, or else of the values' RMS."""
    return share * (np.abs(truth) if relative else np.full(len(truth), np.sqrt(np.mean(truth**2))))


def nodes(formula: Expression) -> int:
    return sum(1 for _ in sympy.preorder_traversal(to_sympy(formula)))


@dataclass(frozen=True, eq=False)
class _Target:
    """Exact values. Errors are relative, but for the values that lie below `floor`, as those near a root."""

    columns: Columns
    values: np.ndarray

    @property
    def floor(self) -> float:
        low, high = np.quantile(np.abs(self.values), [0.1, 0.9])
        # Nine decades down, the tolerance meets the rounding of the large values.
        return max(low, 1e-9 * high) or 1.0

    @np.errstate(all="ignore")
    def error(self, formula: Expression) -> float:
        gaps = np.abs(evaluate(formula, self.columns) - self.values) / np.hypot(self.values, self.floor)
        return float(gaps.max()) if np.isfinite(gaps).all() else np.inf

    def tuned(self, formula: Expression) -> Expression:
        """Tune on relative errors. A formula that was fitted to the large values may need those first."""
        direct = self._tuned(formula, self.floor)
        if self.error(direct) < _ROUNDING:
            return direct
        staged = self._tuned(self._tuned(formula, np.abs(self.values).max()), self.floor)
        return min(direct, staged, key=self.error)

    def _tuned(self, formula: Expression, floor: float) -> Expression:
        wanted = np.arcsinh(self.values / floor)
        return tune(formula, self.columns, lambda f: (np.arcsinh(f / floor) - wanted, 1 / np.hypot(f, floor)))


def _truth(case: Case) -> _Target:
    """A formula could pass through all of a few rows, so a small table gains points between its rows."""
    columns, rng = case.columns, np.random.default_rng(0)
    count = max(_POINTS - len(case.truth), 0)
    (first, second), share = rng.integers(len(case.truth), size=(2, count)), rng.random(count)
    between = {name: share * x[first] + (1 - share) * x[second] for name, x in columns.items()}
    values = np.append(case.truth[:_POINTS], evaluate(case.law, between))
    defined = np.isfinite(values)
    points = {name: np.append(x[:_POINTS], between[name])[defined] for name, x in columns.items()}
    return _Target(points, values[defined])


def holds_the_law(formula: Expression, case: Case) -> bool:
    """Tell whether some numbers turn the formula into the law, whatever else it holds."""
    truth = _truth(case)
    return truth.error(truth.tuned(loosen(formula))) <= TOLERANCE


def is_recovered(formula: Expression, case: Case) -> bool:
    if not set(variables(formula)) <= set(case.columns) or nodes(formula) > 1.5 * nodes(case.law) + 6:
        return False
    truth, loose = _truth(case), loosen(formula)
    tuned = truth.tuned(loose)
    return truth.error(tuned) <= TOLERANCE and not _lost_a_part(loose, tuned, truth)


def _lost_a_part(formula: Expression, tuned: Expression, truth: _Target) -> bool:
    """Tell whether tuning made a part vanish, or merge with another as two exponentials do at one rate.

    A part that any constants leave needless, as c is in a·exp(c + x), is only a longer spelling.
    """
    as_well = max(10 * truth.error(tuned), _ROUNDING)
    as_found = _Target(truth.columns, evaluate(formula, truth.columns))
    pairs = zip(reductions(formula, truth.columns), reductions(tuned, truth.columns), strict=True)
    return any(
        truth.error(after) <= as_well
        or (truth.error(truth.tuned(after)) <= as_well < as_found.error(as_found.tuned(before)))
        for before, after in pairs
    )


@dataclass(frozen=True)
class Outcome:
    """What `discover` chose for a case, and its time by the clock. After an error there is no formula."""

    case: Case
    formula: Expression | None
    recovered: bool
    status: str
    weight: float
    seconds: float

    @property
    @np.errstate(all="ignore")
    def fits_as_well(self) -> bool:
        """Whether it is as close to the rows as the law is, in whichever of the two errors suits the law."""
        if self.formula is None:
            return False
        y, truth = self.case.table.y.to_numpy(), self.case.truth
        relative = np.exp(np.mean(np.log(np.abs(truth)))) / np.abs(truth)
        weights = min(
            relative, np.ones(len(y)), key=lambda w: np.nan_to_num(np.std(w * (y - truth)), nan=np.inf)
        )
        own, law = (
            np.sum((weights * (y - f)) ** 2) for f in (evaluate(self.formula, self.case.columns), truth)
        )
        return bool(own <= law)


def centre(found: "eqdisc.Discovery") -> Expression:
    """Return the formula to judge. The mean will not do: a lognormal's holds a factor for its spread."""
    return centre_of(found.equation.likelihood, found.equation.latents)


def attempt(case: Case, **options) -> Outcome:
    start = time.perf_counter()
    try:
        found = eqdisc.discover(case.table, "y", **{"engine": "builtin"} | options)
    except Exception:
        logging.getLogger(__name__).exception(f"{case.name} failed")
        return Outcome(case, None, False, "error", np.nan, time.perf_counter() - start)
    seconds = time.perf_counter() - start
    formula, status = centre(found), getattr(found, "status", "unknown")
    return Outcome(case, formula, is_recovered(formula, case), status, found.front.current.weight, seconds)


def measure(title: str, cases: Iterable[Case], **options) -> list[Outcome]:
    """Print each miss as it comes, and then the figures. The options are those of `discover`."""
    outcomes = []
    for case in cases:
        outcomes.append(one := attempt(case, **options))
        if not one.recovered:
            print(
                f"  missed {case.name}: {loosen(case.law)}\n      as {one.formula}",
                f"({one.status}, weight {one.weight:.2f}, {one.seconds:.1f} s)",
                flush=True,
            )
    summarise(title, outcomes)
    return outcomes


def measure_with_and_without_catalogue(title: str, cases: Iterable[Case], **options) -> None:
    cases = list(cases)
    measure(title, cases, **options)
    measure(f"{title}, no catalogue", cases, catalogue=False, **options)


def rate(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}" + (f" ({np.mean(hits):.0%})" if hits else "")


def summarise(title: str, outcomes: Sequence[Outcome]) -> None:
    """Print the rate, the times, and how far the status and the weights can be trusted."""
    seconds = [one.seconds for one in outcomes]
    print(f"{title}: {rate([one.recovered for one in outcomes])} recovered")
    print(f"  By the clock: median {np.median(seconds):.1f} s, worst {max(seconds):.1f} s")
    print(f"  Of the misses, {rate([one.fits_as_well for one in outcomes if not one.recovered])} fit as well")
    print(f"  Called a law: {rate([one.recovered for one in outcomes if one.status == 'law'])} are true")
    for low, high in pairwise(_WEIGHT_BINS):
        if group := [one for one in outcomes if low <= one.weight < high]:
            mean, true = np.mean([one.weight for one in group]), rate([one.recovered for one in group])
            print(f"  Weight {low:.2f} to {min(high, 1):.2f}, mean {mean:.2f}: {true} are true", flush=True)
