"""A target as the search sees it: inputs and values of size near 1, under each model of the noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.grammar import Grammar, grammar_for
from eqdisc.symbolic.builtin.spelling import Normalisation
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.fitting.compiled import LeastSquaresData
from eqdisc.symbolic.fitting.programs import LOG_ZERO, raw_data, with_logarithms

# The search is chaotic, so it must not see the last bits, in which a table differs from the same in other
# units or another order. It sees this many of the data, of a fitted weight, and of a curve's error.
_DATA_BITS, _WEIGHT_BITS, _ERROR_BITS = 38, 20, 8


def _typical_size(values: Array) -> float:
    """Return the median size of the values that are not 0, with a minus if none is positive."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) * (1 if values.max() > 0 else -1) if len(sizes) else 1.0


def rounded(values: Array, bits: int = _DATA_BITS) -> Array:
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 2.0**bits), exponents - bits)


def _within_errors(values: Array, sd: Array) -> tuple[Array, Array]:
    """Return values and their errors, both rounded to a small part of those errors."""
    step = rounded(sd, _ERROR_BITS) / 2**_ERROR_BITS
    return np.round(values / step) * step, step * 2**_ERROR_BITS


@dataclass(frozen=True, eq=False)
class SearchProblem:
    """Some points of a target, and values there.

    Attributes:
        columns: The normalised inputs, and then the logarithms of their sizes.
        sample_size: How many independent measurements the points are worth.
        chance: The misfit that the right form leaves, if the errors `sd` are known. It is 0 for raw values,
            whose errors are known only up to a factor.
    """

    target: SearchTarget
    normalisation: Normalisation
    grammar: Grammar
    columns: Array
    values: Array
    sd: Array
    sample_size: float
    chance: float

    @classmethod
    def of(cls, target: SearchTarget) -> "SearchProblem":
        sizes, size = [_typical_size(column) for column in target.points.T], _typical_size(target.values)
        scaled = rounded(target.points / sizes).T
        positive = scaled.min(axis=1) >= 0
        # Raw values may show a pole at 0, between an input's two signs.
        grammar = grammar_for(positive, scaled.all(axis=1) & (positive | target.noisy), target.operators)
        normalisation = Normalisation(target.inputs, sizes, positive.tolist(), size)
        values, sd = target.values / size, target.sd / abs(size)
        values, sd = (
            (rounded(values), sd / _geometric_mean(sd)) if target.noisy else _within_errors(values, sd)
        )
        columns, chance = with_logarithms(scaled), 0.0 if target.noisy else 1.0
        return cls(target, normalisation, grammar, columns, values, sd, target.sample_size, chance)

    @property
    def is_raw(self) -> bool:
        return self.chance == 0

    def head(self, count: int) -> "SearchProblem":
        """Return the problem on the first `count` of raw values, which are in random order."""
        target, columns = self.target.head(count), self.columns[:, :count].copy()
        values, sd = self.values[:count], self.sd[:count]
        return replace(
            self, target=target, columns=columns, values=values, sd=sd, sample_size=target.sample_size
        )

    def at_points(self, index: Array, values: Array, sd: Array, chance: float) -> "SearchProblem":
        """Return the problem of values with known errors, at some of the points."""
        (values, sd), columns = _within_errors(values, sd), np.ascontiguousarray(self.columns[:, index])
        return replace(self, columns=columns, values=values, sd=sd, chance=chance)

    @cached_property
    def power_law(self) -> tuple[float, Array]:
        """The factor and exponents nearest to the sizes of the values, by least squares of logarithms."""
        logs = self.columns[len(self.target.inputs) :]
        used = (self.values != 0) & (logs > LOG_ZERO).all(axis=0)
        design = np.vstack([np.ones(used.sum()), logs[:, used]]).T
        solution = np.linalg.lstsq(design, np.log(np.abs(self.values[used])), rcond=1e-9)[0]
        return float(np.exp(solution[0])), solution[1:]

    @cached_property
    def noise_models(self) -> list[LeastSquaresData]:
        """The target's own, and for values of both signs over a wide range, noise as large as their envelope.

        Under a logarithm each wrong sign is a cliff, and in absolute terms the few largest values are all
        that counts. The envelope shows a way between the two.
        """
        target, size, sd = self.target, abs(self.normalisation.target_size), self.sd
        models = [self._observations(1 / sd, 0.0)]
        if target.relative and self.is_raw:
            knee = float(rounded(np.array(target.knee / size)))
            models.append(self._observations(_geometric_mean(np.hypot(self.values, knee)) / sd, knee))
            envelope = np.exp(self.power_law[1] @ self.columns[len(target.inputs) :])
            if self.values.min() < 0 and envelope.min() > 0 and 1 < np.log(envelope).std() < np.inf:
                models.append(self._observations(_geometric_mean(envelope) / envelope / sd, 0.0))
        return models

    def _observations(self, weights: Array, knee: float) -> LeastSquaresData:
        data = raw_data(self.columns, self.values, rounded(weights, _WEIGHT_BITS), knee)
        free = np.ascontiguousarray(self.target.free_directions.T) if self.target.has_free_part else data.free
        return data._replace(
            free=free, sample_size=float(self.sample_size), floor=self.chance or data.floor, noisy=self.is_raw
        )


def _geometric_mean(values: Array) -> float:
    return float(np.exp(np.mean(np.log(values))))
