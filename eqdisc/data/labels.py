"""Whole numbers that are no quantities: those that label groups, and those that count rows.

A quantity acts smoothly, whereas labels could be shuffled. So the effects of a column's levels are given two
Gaussian priors, a smooth one and an exchangeable one, and the marginal likelihoods decide. The column's name
gives the prior odds.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.association import RankRegression, explained, rank_basis, span, spread_rows
from eqdisc.data.columns import MAX_CATEGORIES

_LABEL_WORDS = frozenset(
    "animal batch block case category chick class cluster code cohort device district experiment group id "  # noqa: SIM905
    "lab label lot machine mouse operator participant patient person plant plate plot rat region rep "
    "replicate run sample school sensor serial session site specimen station subj subject tree trial type "
    "well".split()
)
_QUANTITY_WORDS = frozenset(
    "age count day days dose hour hours length level month size t time week year years".split()  # noqa: SIM905
)
_SUFFIXES = frozenset({"no", "nr", "num", "number", "index"})
# Prior log odds of a label. Six shuffled levels give about 3 nats, and six in a smooth curve about −5.
# In ranks, five levels in order can give no more than ln(5!/2) = 4.1 nats, which a name must not outweigh.
_NAMED_LABEL, _UNNAMED, _NAMED_QUANTITY = 3.0, -2.0, -30.0
# The levels' effects, as a variance over that of the noise.
_VARIANCES = np.logspace(-3, 5, 17)
# The share of a smooth effect's variance that may be rough, since the regression on ranks is itself rough.
_NUGGETS = (1e-4, 1e-2)
# The prior share of waves among smooth effects.
_WAVES = 0.1
# Unnamed columns that are weighed: those whose levels differ most.
_MAX_WEIGHED = 20
# Sorted draws have independent spacings, whose log ratios are logistic, with a median size of ln 3.
_ROUGH_SPACINGS = math.log(3) / 2


class WholeNumbers:
    """The inputs among `numbers` that hold whole numbers, in some of a table's `count` rows."""

    def __init__(self, numbers: Mapping[str, Array], inputs: pd.DataFrame, y: Array, count: int) -> None:
        self._inputs, self._y, self._count, self._rows = inputs, y, count, spread_rows(y)
        known = {name: values[np.isfinite(values)] for name, values in numbers.items()}
        self._levels = {name: np.unique(values) for name, values in known.items() if not (values % 1).any()}
        self._numbers = numbers

    @cached_property
    def _regression(self) -> RankRegression:
        return RankRegression(self._inputs.iloc[self._rows], self._y[self._rows])

    def labels(self) -> list[str]:
        """Return the columns that number groups of rows."""
        groups = [name for name in self._levels if self._could_be_category(name)]
        named = [name for name in groups if _prior(name) > 0]
        # Any three effects lie on a smooth curve.
        unnamed = [name for name in groups if name not in named and len(self._levels[name]) > 3]
        weighed = [*named, *sorted(unnamed, key=self._variance_within)[:_MAX_WEIGHED]]
        return [name for name in groups if name in weighed and self._is_label(name)]

    def identifiers(self) -> list[str]:
        """Return the columns that are named as labels, have too many for a category, and show no trend."""
        names = [
            name
            for name, levels in self._levels.items()
            if _prior(name) > 0 and len(levels) > 2 and not self._could_be_category(name)
        ]
        return [name for name in names if not self._has_trend(name)]

    def counters(self) -> list[str]:
        """Return the columns that count the rows after they were sorted by the target."""
        return [name for name in self._levels if self._inputs.shape[1] > 1 and self._counts_sorted_rows(name)]

    def _could_be_category(self, name: str) -> bool:
        levels = self._levels[name]
        return 1 < len(levels) <= min(MAX_CATEGORIES, len(self._y) // 2) and levels.tolist() != [0, 1]

    def _has_trend(self, name: str) -> bool:
        regression, basis = self._regression, rank_basis(self._numbers[name][self._rows])
        return explained(regression.response, [basis], regression.without(name)).is_significant

    def _counts_sorted_rows(self, name: str) -> bool:
        """A law of the counter would rise in even steps, and leave the other inputs nothing to explain."""
        levels = self._levels[name]
        # Rows may have been dropped since they were counted.
        if not len(levels) == len(self._y) > 3 or np.ptp(levels) >= 2 * self._count:
            return False
        steps = np.diff(self._y[np.argsort(self._numbers[name])])
        if steps.min() < 0 < steps.max():
            return False
        if steps.all():
            ratios = np.diff(np.log(np.abs(steps) / np.diff(levels)))
            if np.median(np.abs(ratios - np.median(ratios))) < _ROUGH_SPACINGS:
                return False
        return explained(self._regression.response, self._regression.without(name), []).is_significant

    def _codes(self, name: str) -> Array:
        """Number the levels from 0. A gap comes last."""
        return np.searchsorted(self._levels[name], self._numbers[name][self._rows])

    def _variance_within(self, name: str) -> float:
        codes, response = self._codes(name), self._regression.response
        between = np.sum(np.bincount(codes, response) ** 2 / np.maximum(np.bincount(codes), 1))
        return float(response @ response - between) / max(len(codes) - len(self._levels[name]), 1)

    def _is_label(self, name: str) -> bool:
        """Tell whether exchangeable effects are likelier than smooth ones, given the other inputs."""
        levels, regression = self._levels[name], self._regression
        others = span(regression.without(name), len(self._rows))
        indicators = (self._codes(name)[:, None] == np.arange(len(levels))).astype(float)
        design, response = (x - others @ (others.T @ x) for x in (indicators, regression.response))
        # The design's singular directions hold all that the rows say of the effects.
        squares, directions = np.linalg.eigh(design.T @ design)
        used = squares > 1e-8 * len(response)
        root = directions[:, used] * np.sqrt(squares[used])
        seen = directions[:, used].T @ (design.T @ response) / np.sqrt(squares[used])
        noise, freedom = max(response @ response - seen @ seen, 0) + 1e-12, len(response) - others.shape[1]

        def log_evidence(covariance: Array) -> float:
            variances, axes = np.linalg.eigh(root.T @ covariance @ root)
            totals = 1 + np.outer(_VARIANCES, np.maximum(variances, 0))
            misfit = noise + ((axes.T @ seen) ** 2 / totals).sum(axis=1)
            return float(np.logaddexp.reduce(-(np.log(totals).sum(axis=1) + freedom * np.log(misfit)) / 2))

        white = np.eye(len(levels))
        exchangeable = _prior(name) + log_evidence(white)
        smooth = (
            log_evidence(kernel + nugget * white) + math.log(weight / len(_NUGGETS))
            for kernel, weight in _smooth_kernels(levels)
            for nugget in _NUGGETS
        )
        # The sum only grows, so for a quantity its first few terms settle the matter.
        return all(total < exchangeable for total in accumulate(smooth, np.logaddexp))


def _smooth_kernels(levels: Array) -> Iterator[tuple[Array, float]]:
    """Yield Matérn-5/2 kernels on three scales of the levels, and waves, each with its prior probability."""
    # Ranks suit a design of doubling doses, and their logarithms a power law.
    ranks = np.arange(1.0, len(levels) + 1)
    scales = [(x - x[0]) / np.ptp(x) for x in (levels, ranks, np.log(ranks))]
    lengths = 2.0 ** -np.arange(-1, max(math.log2(len(levels) / 3), 0.5))
    for x in scales:
        for length in lengths:
            r = math.sqrt(5) * np.abs(x[:, None] - x) / length
            yield (1 + r + r**2 / 3) * np.exp(-r), (1 - _WAVES) / (len(scales) * len(lengths))
    frequencies = np.linspace(0, math.pi, 2 * len(levels) + 1)[1:] / np.median(np.diff(levels))
    lags = levels[:, None] - levels
    for frequency in frequencies:
        # Over the whole range, the phase may drift by as much as the grid of frequencies is coarse.
        envelope = np.exp(-((lags / np.ptp(levels)) ** 2) / 4)
        yield np.cos(frequency * lags) * envelope, _WAVES / len(frequencies)


def _prior(name: str) -> float:
    """Go by the name's last word: "RunTime" is a time, and "SubjectNo" a subject."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    last = next((word for word in reversed(words) if word not in _SUFFIXES), "")
    if last in _QUANTITY_WORDS:
        return _NAMED_QUANTITY
    return _NAMED_LABEL if last in _LABEL_WORDS else _UNNAMED
