"""Positive values whose logarithm is normal."""

from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Parameter
from eqdisc.likelihoods.gaussian import Gaussian
from eqdisc.likelihoods.links import ARRAYS, IDENTITY, LOG, Ops


class LogNormal(Gaussian):
    """log y ~ Normal(mu, sigma)."""

    support = "values > 0"
    bounds = (0, np.inf)

    def __init__(self) -> None:
        super().__init__()
        self.parameters = (
            Parameter("mu", IDENTITY, locates_log=True),
            Parameter("sigma", LOG, spread=True, sd_exponent=1),
        )

    def scales(self, y: Array) -> tuple[float, ...]:
        return super().scales(np.log(y))

    def start(self, y: Array) -> tuple[float, ...]:
        return super().start(np.log(y))

    def log_prob(self, y: Array, *f: Array) -> Array:
        return super().log_prob(np.log(y), *f) - np.log(y)

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        return super().gradient(np.log(y), *f)

    def mean(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        mu, sigma = values
        return ops.exp(mu + sigma**2 / 2)

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        return (ops.exp(values[1] ** 2) - 1) * self.mean(*values, ops=ops) ** 2

    def cdf(self, y: Array, *values: Array) -> Array:
        with np.errstate(divide="ignore"):
            return super().cdf(np.log(np.maximum(y, 0)), *values)

    def quantile(self, q: Array, *values: Array) -> Array:
        return ARRAYS.exp(super().quantile(q, *values))

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        return tfd.LogNormal(*self.values(f, ops))
