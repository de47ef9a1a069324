"""What a family of distributions provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.links import ARRAYS, LOG, LOG_ABOVE_ONE, Link, Ops

# Past a gamma's shape or a beta's precision of e²³, differences of gamma functions have no digits left.
MAX_LOG_CONCENTRATION = 23.0
MAX_CONCENTRATION = float(np.exp(MAX_LOG_CONCENTRATION))
# After this many steps of the trigamma function's recurrence, its asymptotic series is good to 1e-8.
_TRIGAMMA_STEPS = 5


@dataclass(frozen=True)
class Parameter:
    """One parameter of a likelihood, driven by one latent.

    Attributes:
        constant: It does not depend on the inputs.
        spread: It describes scatter about the centre, so it means little until the centre is fitted.
        locates_log: It locates log y and not y, as the lognormal's mu does.
        sd_exponent: It goes as this power of the noise's sd.
    """

    name: str
    link: Link
    constant: bool = False
    spread: bool = False
    locates_log: bool = False
    sd_exponent: float = 0.0

    @property
    def logarithmic(self) -> bool:
        """Whether the latent is the logarithm of a size, so that its terms are factors of that size."""
        return self.locates_log or self.link in (LOG, LOG_ABOVE_ONE)


class Density(ABC):
    """A distribution of y given latents.

    Every method takes one argument for each parameter, in order, and these broadcast against each other.
    `f` are latents, on the link's scale; `values` are on the parameter's own scale.

    Attributes:
        support: The values that y can take, in words for an error message.
        bounds: The open interval in which the density is positive.
    """

    parameters: tuple[Parameter, ...]
    support: ClassVar[str] = "finite values"
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    discrete: ClassVar[bool] = False

    @property
    def varying_spread(self) -> bool:
        """Whether the scatter about the centre may depend on the inputs."""
        return any(parameter.spread and not parameter.constant for parameter in self.parameters)

    def supports(self, y: Array) -> Array:
        """Return which values have a positive density."""
        return (y > self.bounds[0]) & (y < self.bounds[1])

    def values(self, f: Any, ops: Ops = ARRAYS) -> list[Any]:
        """Return the parameters, by the inverse link of each latent."""
        return [parameter.link.inverse(f[i], ops) for i, parameter in enumerate(self.parameters)]

    def scales(self, y: Array) -> tuple[float, ...]:
        """Return the size of a large change in each latent."""
        return (1.0,) * len(self.parameters)

    @abstractmethod
    def start(self, y: Array) -> tuple[float, ...]:
        """Return constant latents that fit y roughly."""

    @abstractmethod
    def log_prob(self, y: Array, *f: Array) -> Array:
        """Return log p(y | f)."""

    @abstractmethod
    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        """Return the derivative of `log_prob` in each latent."""

    @abstractmethod
    def information(self, *f: Array) -> tuple[Array, ...]:
        """Return the Fisher information of each latent, which is the variance of its `gradient`."""

    def mean(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        """Return E[y]."""
        return values[0]

    @abstractmethod
    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        """Return Var[y]."""

    @abstractmethod
    def cdf(self, y: Array, *values: Array) -> Array:
        """Return P(Y ≤ y)."""

    @abstractmethod
    def quantile(self, q: Array, *values: Array) -> Array:
        """Return the least y with P(Y ≤ y) ≥ q."""

    @abstractmethod
    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        """Return the distribution at these latents from `tfd`, TensorFlow Probability's distributions."""


def typical_deviation(y: Array) -> float:
    """Return the standard deviation of y, or a small positive stand-in where y does not vary."""
    return float(np.std(y)) or 1e-6 * (abs(float(y[0])) or 1.0)


def trigamma(x: Array) -> Array:
    """Return ψ′(x) for x > 0, by ψ′(x) = 1/x² + ψ′(x + 1), some ten times faster than SciPy's `polygamma`."""
    z = 1 / (x + _TRIGAMMA_STEPS)
    zz = z * z
    total = z + zz * (1 / 2 + z * (1 / 6 - zz * (1 / 30 - zz * (1 / 42 - zz / 30))))
    for step in range(_TRIGAMMA_STEPS):
        total += 1 / (x + step) ** 2
    return total
