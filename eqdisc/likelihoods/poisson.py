"""Counts of independent events."""

from typing import Any

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Density, Parameter
from eqdisc.likelihoods.links import ARRAYS, LOG, Ops


class Counts(Density):
    """A distribution on 0, 1, 2, …"""

    support = "whole numbers ≥ 0"
    discrete = True

    def supports(self, y: Array) -> Array:
        return np.isfinite(y) & (y >= 0) & (y == np.floor(y))

    def quantile(self, q: Array, *values: Array) -> Array:
        """Bisect the cdf, below the bound that Cantelli's inequality gives."""
        q = np.minimum(q, np.nextafter(1, 0))
        above = np.ceil(self.mean(*values) + np.sqrt(self.variance(*values) * q / (1 - q)))
        below = np.full_like(above, -1)
        for _ in range(int(np.log2(above.max(initial=0) + 1)) + 1):
            middle = np.ceil((below + above) / 2)
            enough = self.cdf(middle, *values) >= q
            below, above = np.where(enough, below, middle), np.where(enough, middle, above)
        return above


class Poisson(Counts):
    """y ~ Poisson(rate)."""

    parameters = (Parameter("rate", LOG),)

    def start(self, y: Array) -> tuple[float, ...]:
        return (np.log((y.sum() + 0.5) / len(y)),)

    def log_prob(self, y: Array, *f: Array) -> Array:
        return y * f[0] - ARRAYS.exp(f[0]) - special.gammaln(y + 1)

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        return (y - ARRAYS.exp(f[0]),)

    def information(self, *f: Array) -> tuple[Array, ...]:
        return (ARRAYS.exp(f[0]),)

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        return values[0]

    def cdf(self, y: Array, *values: Array) -> Array:
        return (y >= 0) * special.pdtr(np.floor(np.maximum(y, 0)), values[0])

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        return tfd.Poisson(log_rate=f[0])
