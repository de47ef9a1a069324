"""Counts that scatter more than Poisson's."""

from typing import Any

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Parameter, trigamma
from eqdisc.likelihoods.links import ARRAYS, LOG, Ops
from eqdisc.likelihoods.poisson import Counts

# Below this the counts are Poisson for any purpose, and differences of gamma functions lose their digits.
_MIN_DISPERSION = 1e-7
_START_DISPERSION = 0.5


class NegativeBinomial(Counts):
    """Counts with variance mean + dispersion · mean²."""

    parameters = (Parameter("mean", LOG), Parameter("dispersion", LOG, spread=True, sd_exponent=2))

    def start(self, y: Array) -> tuple[float, ...]:
        return np.log((y.sum() + 0.5) / len(y)), np.log(_START_DISPERSION)

    def log_prob(self, y: Array, *f: Array) -> Array:
        mean, size = _mean_and_size(*self.values(f))
        log_binomial = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
        return log_binomial + y * (f[0] - np.log(size)) - (y + size) * np.log1p(mean / size)

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        mean, size = _mean_and_size(*self.values(f))
        d_mean = size * (y - mean) / (mean + size)
        gap = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        return d_mean, d_mean - size * gap

    def information(self, *f: Array) -> tuple[Array, ...]:
        mean, size = _mean_and_size(*self.values(f))
        p = mean / (mean + size)
        # That of the dispersion has no closed form. This blends its limits for small and large means.
        small = 0.5 * size / (size + 1)
        large = np.clip(size * (size * trigamma(size) - 1), 0.5, 1)
        saturation = 1 - (1 - p) ** np.minimum(size, 1)
        return size * p, p**2 * (small + (large - small) * saturation**1.5)

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        mean, dispersion = values
        return mean + dispersion * mean**2

    def cdf(self, y: Array, *values: Array) -> Array:
        mean, size = _mean_and_size(*values)
        return (y >= 0) * special.betainc(size, np.floor(np.maximum(y, 0)) + 1, size / (size + mean))

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        mean, dispersion = self.values(f, ops)
        return tfd.NegativeBinomial(1 / dispersion, probs=mean / (mean + 1 / dispersion))


def _mean_and_size(mean: Array, dispersion: Array) -> tuple[Array, Array]:
    return mean, 1 / np.maximum(dispersion, _MIN_DISPERSION)
