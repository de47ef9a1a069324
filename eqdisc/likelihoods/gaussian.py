"""Normal noise, of constant or varying size."""

from typing import Any

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Density, Parameter, typical_deviation
from eqdisc.likelihoods.links import ARRAYS, IDENTITY, LOG, Ops


class Gaussian(Density):
    """y ~ Normal(mean, sd). With `log_mean`, the mean is a product of effects and the noise still adds."""

    def __init__(self, constant_sd: bool = False, log_mean: bool = False) -> None:
        self.log_mean = log_mean
        self.parameters = (
            Parameter("mean", LOG if log_mean else IDENTITY),
            Parameter("sd", LOG, constant=constant_sd, spread=True, sd_exponent=1),
        )

    def scales(self, y: Array) -> tuple[float, ...]:
        return 1.0 if self.log_mean else typical_deviation(y), 1.0

    def start(self, y: Array) -> tuple[float, ...]:
        return np.log(np.abs(y).mean()) if self.log_mean else y.mean(), np.log(typical_deviation(y))

    def log_prob(self, y: Array, *f: Array) -> Array:
        mean, sd = self.values(f)
        return -0.5 * ((y - mean) / sd) ** 2 - np.log(np.sqrt(2 * np.pi) * sd)

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        mean, sd = self.values(f)
        z = (y - mean) / sd
        return z * (self._mean_derivative(mean) / sd), z * z - 1

    def information(self, *f: Array) -> tuple[Array, ...]:
        mean, sd = self.values(f)
        return (self._mean_derivative(mean) / sd) ** 2, np.full_like(sd, 2)

    def _mean_derivative(self, mean: Array) -> Array | float:
        """Return the derivative of the mean in its latent."""
        return mean if self.log_mean else 1.0

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        return values[1] ** 2

    def cdf(self, y: Array, *values: Array) -> Array:
        mean, sd = values
        return special.ndtr((y - mean) / sd)

    def quantile(self, q: Array, *values: Array) -> Array:
        mean, sd = values
        return mean + sd * special.ndtri(q)

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        return tfd.Normal(*self.values(f, ops))
