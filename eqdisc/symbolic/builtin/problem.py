"""A target as the search sees it: inputs and values of size near 1, under each model of the noise."""

from functools import cached_property

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.grammar import grammar_for
from eqdisc.symbolic.builtin.spelling import Normalisation
from eqdisc.symbolic.engine import EXACT_ERROR, SearchTarget
from eqdisc.symbolic.fitting.compiled import LeastSquaresData
from eqdisc.symbolic.fitting.programs import LOG_ZERO, with_logarithms

# The search is chaotic, so it must not see the last bits, in which a table differs from the same in other
# units or another order. It sees this many of the data, of a fitted weight, and of a curve's error.
_DATA_BITS, _WEIGHT_BITS, _ERROR_BITS = 36, 20, 8


def _typical_size(values: Array) -> float:
    """Return the median size of the values that are not 0, with a minus if none is positive."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) * (1 if values.max() > 0 else -1) if len(sizes) else 1.0


def _rounded(values: Array, bits: int = _DATA_BITS) -> Array:
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 2.0**bits), exponents - bits)


class SearchProblem:
    """The first `count` points of a target, and its values there under each model of the noise.

    Attributes:
        columns: The scaled inputs, and then the logarithms of their sizes.
    """

    def __init__(self, whole: SearchTarget, count: int) -> None:
        sizes = [_typical_size(column) for column in whole.points.T]
        scaled = _rounded(whole.points / sizes).T
        positive = scaled.min(axis=1) >= 0
        # Raw values may show a pole at 0, between an input's two signs.
        divides = scaled.all(axis=1) & (positive | whole.noisy)
        self.normalisation = Normalisation(
            whole.inputs, sizes, positive.tolist(), _typical_size(whole.values)
        )
        self.grammar = grammar_for(positive, divides, whole.operators)
        self.target, self.columns = whole.head(count), with_logarithms(scaled[:, :count])
        self.values = _rounded(self.target.values / self.normalisation.target_size)
        self._sd = self.target.sd / abs(self.normalisation.target_size)
        if whole.noisy:
            self._sd = self._sd / _geometric_mean(self._sd)
        else:
            self._sd = _rounded(self._sd, _ERROR_BITS)
            step = self._sd / 2**_ERROR_BITS
            self.values = np.round(self.target.values / self.normalisation.target_size / step) * step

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
        target, size, sd = self.target, abs(self.normalisation.target_size), self._sd
        models = [self._observations(1 / sd, 0.0)]
        if target.relative:
            knee = float(_rounded(np.array(target.knee / size)))
            models.append(self._observations(_geometric_mean(np.hypot(self.values, knee)) / sd, knee))
            envelope = np.exp(self.power_law[1] @ self.columns[len(target.inputs) :])
            if self.values.min() < 0 and envelope.min() > 0 and 1 < np.log(envelope).std() < np.inf:
                models.append(self._observations(_geometric_mean(envelope) / envelope / sd, 0.0))
        return models

    def _observations(self, weights: Array, knee: float) -> LeastSquaresData:
        target, weights = self.target, _rounded(weights, _WEIGHT_BITS)
        floor = np.mean((EXACT_ERROR * weights * (1.0 if knee else self.values)) ** 2) + 1e-300
        free = target.free_directions.T if target.has_free_part else np.zeros((0, len(weights)))
        response = np.arcsinh(self.values / knee) if knee else self.values
        sample_size, free = float(target.sample_size), np.ascontiguousarray(free)
        return LeastSquaresData(
            self.columns, response, weights, knee, free, sample_size, float(floor), target.noisy
        )


def _geometric_mean(values: Array) -> float:
    return float(np.exp(np.mean(np.log(values))))
