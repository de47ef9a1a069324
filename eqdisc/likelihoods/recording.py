"""How a true value becomes the number in the table: exactly, or rounded to a step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Density

# A smaller difference of cdfs has lost most of its digits. The density times the step then stands in.
MIN_MASS = 1e-7
# The step of a finite difference, in units of the sd that one row leaves in the latent.
_DIFFERENCE = 1e-4
# Rounding can draw a spike only when one value has this many rows, and this share of them.
_MIN_TIES, _MIN_TIED_SHARE = 10, 0.03


@dataclass(frozen=True)
class Exact:
    """The table holds the value itself."""

    def log_prob(self, density: Density, y: Array, *f: Array) -> Array:
        return density.log_prob(y, *f)

    def gradient(self, density: Density, y: Array, *f: Array) -> tuple[Array, ...]:
        return density.gradient(y, *f)


@dataclass(frozen=True)
class Blurred(Exact):
    """The mean log density over y ± step / 2, by the two-point Gauss rule.

    It is a lower bound on that of the interval, and a density narrower than the step scores badly on it.
    """

    step: float

    @classmethod
    def suited_to(cls, density: Density, y: Array) -> Exact:
        """Blur by the gap around the commonest value, if it is common enough to be worth a spike."""
        values, counts = np.unique(y, return_counts=True)
        peak = counts.argmax()
        if len(values) == 1 or counts[peak] < max(_MIN_TIES, _MIN_TIED_SHARE * len(y)):
            return Exact()
        gap = np.diff(values[max(peak - 1, 0) : peak + 2]).min()
        blurred = cls(
            float(min(gap, 2 * (values[0] - density.bounds[0]), 2 * (density.bounds[1] - values[-1])))
        )
        # Within rounding error of a bound there is no room to blur.
        return blurred if density.supports(np.array(blurred._nodes(values))).all() else Exact()

    def log_prob(self, density: Density, y: Array, *f: Array) -> Array:
        below, above = (density.log_prob(node, *f) for node in self._nodes(y))
        return (below + above) / 2

    def gradient(self, density: Density, y: Array, *f: Array) -> tuple[Array, ...]:
        below, above = (density.gradient(node, *f) for node in self._nodes(y))
        return tuple((one + other) / 2 for one, other in zip(below, above, strict=True))

    def _nodes(self, y: Array) -> tuple[Array, Array]:
        return y - self.step / np.sqrt(12), y + self.step / np.sqrt(12)


@dataclass(frozen=True)
class Rounded(Exact):
    """The probability of y ± step / 2. The first and last intervals reach to the ends of the support."""

    step: float

    def ends(self, density: Density, y: Any) -> tuple[Any, Any]:
        """Return which rows lie in the first interval, and which in the last."""
        # A quarter of a step more keeps rounding error from deciding.
        return y - 1.25 * self.step < density.bounds[0], y + 1.25 * self.step > density.bounds[1]

    def log_prob(self, density: Density, y: Array, *f: Array) -> Array:
        mass = self._mass(density, y, *f)
        tail = np.minimum(density.log_prob(y, *f) + np.log(self.step), np.log(MIN_MASS))
        return np.where(mass > MIN_MASS, np.log(np.maximum(mass, MIN_MASS)), tail)

    def gradient(self, density: Density, y: Array, *f: Array) -> tuple[Array, ...]:
        mass, slopes = self._mass(density, y, *f), []
        for i, (tail, information) in enumerate(
            zip(density.gradient(y, *f), density.information(*f), strict=True)
        ):
            step = _DIFFERENCE / np.sqrt(information + 1e-300)
            below, above = (
                self._mass(density, y, *f[:i], f[i] + move, *f[i + 1 :]) for move in (-step, step)
            )
            slopes.append(
                np.where(mass > MIN_MASS, (above - below) / (2 * step * np.maximum(mass, MIN_MASS)), tail)
            )
        return tuple(slopes)

    def _mass(self, density: Density, y: Array, *f: Array) -> Array:
        (first, last), values = self.ends(density, y), density.values(f)
        upper = density.cdf(np.where(last, np.inf, y + self.step / 2), *values)
        return upper - density.cdf(np.where(first, -np.inf, y - self.step / 2), *values)
