"""Fractions strictly between 0 and 1."""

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
from eqdisc.likelihoods.links import ARRAYS, LOG, LOGIT, Ops


class Beta(Density):
    """y ~ Beta(mean · precision, (1 − mean) · precision)."""

    support = "values between 0 and 1"
    bounds = (0, 1)
    parameters = (Parameter("mean", LOGIT), Parameter("precision", LOG, spread=True, sd_exponent=-2))

    def start(self, y: Array) -> tuple[float, ...]:
        mean = y.mean()
        precision = mean * (1 - mean) / typical_deviation(y) ** 2 - 1
        return float(LOGIT.forward(mean)), np.log(max(precision, 0.1))

    def log_prob(self, y: Array, *f: Array) -> Array:
        a, b, precision = _shapes_from_latents(*f)
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(precision)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - log_beta

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        a, b, precision = _shapes_from_latents(*f)
        d_a, d_b = np.log(y) - special.digamma(a), np.log1p(-y) - special.digamma(b)
        return a * b / precision * (d_a - d_b), a * d_a + b * d_b + precision * special.digamma(precision)

    def information(self, *f: Array) -> tuple[Array, ...]:
        a, b, precision = _shapes_from_latents(*f)
        trigamma_a, trigamma_b = trigamma(a), trigamma(b)
        precision_information = a * a * trigamma_a + b * b * trigamma_b - precision**2 * trigamma(precision)
        return (a * b / precision) ** 2 * (trigamma_a + trigamma_b), np.maximum(precision_information, 0.5)

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        mean, precision = values
        return mean * (1 - mean) / (1 + precision)

    def cdf(self, y: Array, *values: Array) -> Array:
        return special.betainc(*_shapes_from_values(*values), np.clip(y, 0, 1))

    def quantile(self, q: Array, *values: Array) -> Array:
        # Rounding must not produce an exact 0 or 1, which only a point mass may.
        return np.clip(
            special.betaincinv(*_shapes_from_values(*values), q), np.finfo(float).tiny, np.nextafter(1, 0)
        )

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        mean, precision = self.values(f, ops)
        return tfd.Beta(mean * precision, (1 - mean) * precision)


def _shapes_from_latents(logit_mean: Array, log_precision: Array) -> tuple[Array, Array, Array]:
    precision = ARRAYS.exp(np.minimum(log_precision, MAX_LOG_CONCENTRATION))
    return ARRAYS.logistic(logit_mean) * precision, ARRAYS.logistic(-logit_mean) * precision, precision


def _shapes_from_values(mean: Array, precision: Array) -> tuple[Array, Array]:
    precision = np.minimum(precision, MAX_CONCENTRATION)
    return mean * precision, np.maximum(1 - mean, np.finfo(float).eps) * precision
