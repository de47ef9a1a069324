"""Fill values: numbers, such as −999, that stand for a gap.

A candidate is a value at one end of a column that stands apart from the tail of the others. Its spelling
gives prior odds. The other columns give the evidence, since a real value has an effect and a gap has none.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.association import RankRegression, explained, span
from eqdisc.data.tails import descending, ends, gap_probability

_NINES = re.compile(r"-99+(\.9+)?|99(9+|9*\.9+)")
# The limits of integers, and what GRIB, CMIP, NetCDF and single precision use.
_CONVENTIONS = (32767, 32768, 65535, 2**31 - 1, 2**31, 1e20, 9.999e20, 1e30, 1e36, 9.96921e36, 3.4028235e38)
# The chance that a tail's own last value stands so far apart.
_LEVEL = 0.01
# A column may have a code for each of a few reasons for a gap.
_MAX_CODES = 3
# A column of no more values than this was set by design, so repeating one is no surprise.
_MAX_DESIGN_LEVELS = 10
# Prior log odds of a gap. A zero or a level of a design is real unless the target clearly ignores it.
_LIKELY, _UNLIKELY = 2.0, -8.0
# Those of a customary value that merely continues its column, as 32768 does the powers of two.
_CUSTOMARY = -1.0
# The share of gaps that tell of the target as a real level would. It bounds the evidence against a gap.
_TELLING = 0.05


@dataclass(frozen=True, eq=False)
class _OuterValue:
    """A value that stands apart, the `rows` that hold it, and the rows of the `body` of its column.

    `chance` is that of a real value so far out, and `is_heaped` whether it is commoner than any in the body.
    """

    value: float
    rows: Array
    body: Array
    is_design: bool
    chance: float
    is_heaped: bool

    def is_gap_by_custom(self, evidence: float) -> bool:
        """Weigh a customary spelling, and how oddly the value lies, with the log Bayes factor of a gap."""
        prior = _CUSTOMARY + _LIKELY * self.is_heaped - math.log(self.chance)
        return bool(prior + np.logaddexp(evidence, math.log(_TELLING)) > 0)


def input_fills(name: str, numbers: Mapping[str, Array], inputs: pd.DataFrame, y: Array) -> tuple[float, ...]:
    """Return the values that stand for a gap in one of the inputs that are `numbers`."""

    def is_fill(candidate: _OuterValue) -> bool:
        if _is_customary(candidate.value):
            return not _is_far_too(y, candidate) and candidate.is_gap_by_custom(
                _evidence_of_gap(name, candidate, inputs, y)
            )
        prior = _UNLIKELY if candidate.value == 0 or candidate.is_design else _LIKELY
        return prior + _evidence_of_gap(name, candidate, inputs, y) > 0

    return tuple(candidate.value for candidate in _candidates(numbers[name]) if is_fill(candidate))


def target_fills(y: Array, numbers: Mapping[str, Array], inputs: pd.DataFrame) -> tuple[float, ...]:
    """Return the values that stand for a gap in the target. Zero never does: it is a point mass."""

    def is_fill(candidate: _OuterValue) -> bool:
        if any(_is_far_too(values, candidate) for values in numbers.values()):
            return False
        is_customary = _is_customary(candidate.value)
        if not is_customary and (candidate.value == 0 or candidate.is_design):
            return False
        rows = np.concatenate([candidate.rows, candidate.body])
        # Where a whole row is filled, its inputs would give it away.
        others = inputs.drop(
            columns=[n for n, x in numbers.items() if (x[candidate.rows] == candidate.value).any()]
        )
        if is_customary:
            regression = RankRegression(others.iloc[rows], y[rows])
            return candidate.is_gap_by_custom(_evidence_of_target_gap(regression, len(candidate.rows)))
        regression = RankRegression(others.iloc[rows], y[rows] == candidate.value)
        return not explained(regression.response, regression.without(), []).is_significant

    return tuple(candidate.value for candidate in _candidates(y) if is_fill(candidate))


def _is_customary(value: float) -> bool:
    """Tell whether a value is all nines or a convention, to single precision."""
    if _NINES.fullmatch(f"{value:.0f}" if value.is_integer() else f"{value:.7g}"):
        return True
    return any(math.isclose(abs(value), number, rel_tol=1e-7) for number in _CONVENTIONS)


def _is_far(values: Array, body: Array) -> Array:
    """Mark the values that lie further from the body than it is wide."""
    low, high = body.min(), body.max()
    return np.maximum(low - values, values - high) > high - low


def _candidates(values: Array) -> Iterator[_OuterValue]:
    """Yield the outermost values, if they are repeated or customary, and far from what remains."""
    outer = [_outer_runs(values[order]) for order in ends(values)]
    if not any(outer):
        return
    for order, runs, opposite in zip(ends(values), outer, outer[::-1], strict=True):
        # A fill at the other end must not count as the body's width.
        order = order[: len(order) - sum(n for v, n in opposite[:1] if _is_customary(v))]
        for depth in range(len(runs), 0, -1):
            stop = sum(count for _, count in runs[:depth])
            if stop < len(order) and _stands_apart(runs[depth - 1][0], values[order[stop:]]):
                body = order[stop:]
                counts = np.unique(values[body], return_counts=True)[1]
                is_design = len(counts) <= _MAX_DESIGN_LEVELS
                for value, count in runs[:depth]:
                    rows, chance = np.flatnonzero(values == value), _chance(value, values[body])
                    yield _OuterValue(value, rows, body, is_design, chance, count > counts.max())
                break


def _outer_runs(ordered: Array) -> list[tuple[float, int]]:
    """Return the first few values and their counts, as long as each is repeated or customary."""
    runs: list[tuple[float, int]] = []
    while len(ordered) and len(runs) < _MAX_CODES:
        value, count = float(ordered[0]), np.count_nonzero(ordered == ordered[0])
        if count == 1 and not _is_customary(value):
            break
        runs.append((value, count))
        ordered = ordered[count:]
    return runs


def _stands_apart(value: float, body: Array) -> bool:
    """A detection limit is apart from the tail too, but it is neither far from it nor of another sign."""
    if body[0] == body[-1]:
        return False
    values = np.append(value, body)
    if value < 0 <= body.min():
        # The only negative value needs no more than to be off the grid of the lower half.
        steps = np.diff(np.unique(body))
        return _is_customary(value) or bool(body.min() - value > 2 * steps[: 1 + len(steps) // 2].max())
    is_far, is_apart = bool(_is_far(values[:1], body)[0]), gap_probability(descending(values, body)) < _LEVEL
    return (is_far or is_apart) if _is_customary(value) else (is_far and is_apart)


def _chance(value: float, body: Array) -> float:
    """Return the chance that the tail of `body` reaches a value. Another sign is as odd as standing apart."""
    chance = max(gap_probability(descending(np.append(value, body), body)), float(np.finfo(float).tiny))
    return min(chance, _LEVEL) if value < 0 <= body.min() else chance


def _is_far_too(other: Array, candidate: _OuterValue) -> bool:
    """Tell whether another column has real values as far out in the same rows, which a law would explain."""
    held, body = other[candidate.rows], other[candidate.body]
    if not len(body := body[np.isfinite(body)]) or body.min() == body.max() or not _is_far(held, body).all():
        return False
    is_filled = (held == held[0]).all() and (held[0] == candidate.value or _is_customary(float(held[0])))
    return not is_filled


def _evidence_of_gap(name: str, candidate: _OuterValue, inputs: pd.DataFrame, y: Array) -> float:
    """Return the log Bayes factor of a gap against a real level, from what the other inputs leave of y.

    Under a gap that has mean 0 and holds the input's whole effect. At one level it has a mean of its own,
    and holds only noise.
    """
    rows, count = np.concatenate([candidate.rows, candidate.body]), len(candidate.rows)
    regression = RankRegression(inputs.iloc[rows], y[rows])
    response, others = regression.response, regression.without(name)
    design = span(others, len(rows))
    errors = response - design @ np.linalg.lstsq(design[count:], response[count:], rcond=None)[0]
    gap = np.sum(errors[count:] ** 2) / max(len(candidate.body) - design.shape[1], 1) + 1e-12
    own = [regression.bases[name][count:]] if name in regression.bases else []
    noise = gap * (1 - max(explained(response[count:], own, [b[count:] for b in others]).share, 0))
    mean, scatter = errors[:count].mean(), errors[:count].var() * count
    # Far from the body, the input's effect may be a few times what it is within.
    shift = noise + count * 4 * gap
    as_gap = (scatter + count * mean**2) / gap + count * np.log(gap)
    as_level = scatter / noise + (count - 1) * np.log(noise) + count * mean**2 / shift + np.log(shift)
    return float(as_level - as_gap) / 2


def _evidence_of_target_gap(regression: RankRegression, count: int) -> float:
    """Return the log Bayes factor of a gap against a real target in the first `count` rows.

    The inputs put the rows of a real extreme at that end, and those of a gap anywhere.
    """
    response = regression.response
    # Trends alone, since a cubic cannot be followed beyond the body.
    design = span([basis[:, :1] for basis in regression.without()], len(response))
    predicted = design @ np.linalg.lstsq(design[count:], response[count:], rcond=None)[0]
    held, body = predicted[:count], predicted[count:]
    as_real, as_gap = np.sum((held - response[:count]) ** 2), np.sum((held - body.mean()) ** 2)
    # Where the inputs tell little, they put even a real extreme near the middle.
    share = body.var() / response[count:].var()
    return float(share * (as_real - as_gap) / response[count:].var()) / 2
