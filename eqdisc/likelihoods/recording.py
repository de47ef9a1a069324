"""How a true value becomes the number in the table: exactly, or rounded to a step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Density

# A smaller difference of cdfs has lost most of its digits. The density times the step then stands in.
MIN_MASS = 1e-7
# The step of a finite difference, in units of the sd that one row leaves in the latent.
_DIFFERENCE_STEP = 1e-4
# Rounding can draw a spike only when one value has this many rows, and this share of them.
_MIN_TIES = 10
_MIN_TIED_SHARE = 0.03


@dataclass(frozen=True)
class Exact:
    """The table holds the value itself."""

    def log_prob(self, density: Density, y: Array, *f: Array) -> Array:
        return density.log_prob(y, *f)

    def gradient(self, density: Density, y: Array, *f: Array) -> tuple[Array, ...]:
        return density.gradient(y, *f)


@dataclass(frozen=True)
class Blurred:
    """The mean log density over y ± step / 2, by the two-point Gauss rule.

    It is a lower bound on that of the interval, and a density narrower than the step scores badly on it.
    """

    step: float

    def log_prob(self, density: Density, y: Array, *f: Array) -> Array:
        below, above = (density.log_prob(node, *f) for node in self.nodes(y))
        return (below + above) / 2

    def gradient(self, density: Density, y: Array, *f: Array) -> tuple[Array, ...]:
        below, above = (density.gradient(node, *f) for node in self.nodes(y))
        return tuple((lower + upper) / 2 for lower, upper in zip(below, above, strict=True))

    def nodes(self, y: Array) -> tuple[Array, Array]:
        """Return the nodes of the Gauss rule."""
        return y - self.step / np.sqrt(12), y + self.step / np.sqrt(12)


@dataclass(frozen=True)
class Rounded:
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
        """Take central differences of the interval's probability, or far in a tail the density's gradient."""
        mass = self._mass(density, y, *f)
        tails = density.gradient(y, *f)
        gradient = []
        for i, information in enumerate(density.information(*f)):
            step = _DIFFERENCE_STEP / np.sqrt(information + 1e-300)
            below = self._mass(density, y, *f[:i], f[i] - step, *f[i + 1 :])
            above = self._mass(density, y, *f[:i], f[i] + step, *f[i + 1 :])
            difference = (above - below) / (2 * step * np.maximum(mass, MIN_MASS))
            gradient.append(np.where(mass > MIN_MASS, difference, tails[i]))
        return tuple(gradient)

    def _mass(self, density: Density, y: Array, *f: Array) -> Array:
        first, last = self.ends(density, y)
        values = density.values(f)
        upper = density.cdf(np.where(last, np.inf, y + self.step / 2), *values)
        return upper - density.cdf(np.where(first, -np.inf, y - self.step / 2), *values)


@dataclass(frozen=True)
class ExactZeros:
    """Scores each exact 0 by its probability, as a point mass does, and leaves the `others` as they were.

    That is 1 where the centre is 0 too: a blank lies on the law, and says nothing of the noise. Elsewhere it
    is the density times the `step` in which y is recorded.
    """

    step: float
    others: Exact | Blurred

    def log_prob(self, density: Density, y: Array, *f: Array) -> Array:
        log_prob, zeros = self.others.log_prob(density, y, *f), y == 0
        log_prob[zeros] = self._at_zero(density, *(latent[zeros] for latent in f))
        return log_prob

    def gradient(self, density: Density, y: Array, *f: Array) -> tuple[Array, ...]:
        gradient, zeros = np.array(self.others.gradient(density, y, *f)), y == 0
        at_zero = [latent[zeros] for latent in f]
        gradient[:, zeros] = np.multiply(
            density.gradient(y[zeros], *at_zero), self._at_zero(density, *at_zero) < 0
        )
        return tuple(gradient)

    def _at_zero(self, density: Density, *f: Array) -> Array:
        log_prob = density.log_prob(np.zeros_like(f[0]), *f) + np.log(self.step)
        return np.minimum(log_prob, 0) * (density.values(f)[0] != 0)


Recording = Exact | Blurred | Rounded | ExactZeros
EXACT = Exact()


def blur_ties(density: Density, y: Array) -> Exact | Blurred:
    """Blur by the gap around the commonest value, if it is common enough to be worth a spike."""
    values, counts = np.unique(y, return_counts=True)
    mode = counts.argmax()
    if len(values) == 1 or counts[mode] < max(_MIN_TIES, _MIN_TIED_SHARE * len(y)):
        return EXACT
    gap = np.diff(values[max(mode - 1, 0) : mode + 2]).min()
    lower, upper = density.bounds
    blurred = Blurred(float(min(gap, 2 * (values[0] - lower), 2 * (upper - values[-1]))))
    # Within rounding error of a bound there is no room to blur.
    return blurred if density.supports(np.array(blurred.nodes(values))).all() else EXACT
