"""Yes or no."""

from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Density, Parameter
from eqdisc.likelihoods.links import ARRAYS, LOGIT, Ops


class Bernoulli(Density):
    """y is 1 with probability p, and otherwise 0."""

    support = "the values 0 and 1"
    discrete = True

    def __init__(self, name: str = "p") -> None:
        self.parameters = (Parameter(name, LOGIT),)

    def supports(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def start(self, y: Array) -> tuple[float, ...]:
        return (float(LOGIT.forward((y.sum() + 0.5) / (len(y) + 1))),)

    def log_prob(self, y: Array, *f: Array) -> Array:
        return y * f[0] - np.maximum(f[0], 0) - np.log1p(np.exp(-np.abs(f[0])))

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        return (y - ARRAYS.logistic(f[0]),)

    def information(self, *f: Array) -> tuple[Array, ...]:
        odds = ARRAYS.exp(-np.abs(f[0]))
        return (odds / (1 + odds) ** 2,)

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        return values[0] * (1 - values[0])

    def cdf(self, y: Array, *values: Array) -> Array:
        return np.where(y < 1, (y >= 0) * (1 - values[0]), 1.0)

    def quantile(self, q: Array, *values: Array) -> Array:
        return (q > 1 - values[0]).astype(float)

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        return tfd.Bernoulli(logits=f[0])
