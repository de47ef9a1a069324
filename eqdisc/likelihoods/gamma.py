"""Positive, skewed amounts."""

from typing import Any

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import (
    MAX_CONCENTRATION,
    MAX_LOG_CONCENTRATION,
    Density,
    Parameter,
    trigamma,
    typical_deviation,
)
from eqdisc.likelihoods.links import ARRAYS, LOG, Ops


class Gamma(Density):
    """y ~ Gamma(shape, rate = shape / mean)."""

    support = "values > 0"
    bounds = (0, np.inf)

    def __init__(self, mean_name: str = "mean") -> None:
        self.parameters = (Parameter(mean_name, LOG), Parameter("shape", LOG, spread=True, sd_exponent=-2))

    def start(self, y: Array) -> tuple[float, ...]:
        return np.log(y.mean()), 2 * np.log(y.mean() / typical_deviation(y))

    def log_prob(self, y: Array, *f: Array) -> Array:
        log_shape = np.minimum(f[1], MAX_LOG_CONCENTRATION)
        shape = ARRAYS.exp(log_shape)
        log_ratio = np.log(y) - f[0]
        return shape * (log_ratio - ARRAYS.exp(log_ratio)) + (
            shape * log_shape - special.gammaln(shape) - np.log(y)
        )

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        log_shape = np.minimum(f[1], MAX_LOG_CONCENTRATION)
        shape = ARRAYS.exp(log_shape)
        log_ratio = np.log(y) - f[0]
        excess = ARRAYS.exp(log_ratio) - 1
        return shape * excess, shape * ((log_ratio - excess) + (log_shape - special.digamma(shape)))

    def information(self, *f: Array) -> tuple[Array, ...]:
        shape = ARRAYS.exp(np.minimum(f[1], MAX_LOG_CONCENTRATION))
        # The clip holds the exact bounds, which rounding breaks for a huge shape.
        return shape, np.clip(shape * (shape * trigamma(shape) - 1), 0.5, 1)

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        mean, shape = values
        return mean**2 / shape

    def cdf(self, y: Array, *values: Array) -> Array:
        mean, shape = values[0], np.minimum(values[1], MAX_CONCENTRATION)
        return special.gammainc(shape, np.maximum(y, 0) * shape / mean)

    def quantile(self, q: Array, *values: Array) -> Array:
        mean, shape = values[0], np.minimum(values[1], MAX_CONCENTRATION)
        return np.maximum(special.gammaincinv(shape, q) * mean / shape, np.finfo(float).tiny)

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        mean, shape = self.values(f, ops)
        return tfd.Gamma(shape, shape / mean)
