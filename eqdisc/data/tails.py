"""Whether a sample's greatest values stand apart from its tail, however heavy that tail is.

In an exponential tail the spacings Dᵢ = i·(x₍ᵢ₎ − x₍ᵢ₊₁₎) of the greatest values are independent and alike
(Rényi). So P(Dⱼ > t·ΣDᵢ) = (1 + t)⁻ᵏ, for a sum over the next k. A power law is such a tail in logarithms.
"""

from collections.abc import Iterator

import numpy as np

from eqdisc.arrays import Array

# Spacings that measure a tail. More would reach into the body of the sample.
_SPACINGS = 20


def gap_probability(values: Array, count: int = 1) -> float:
    """Return the chance of so wide a gap below the `count` greatest values, which come first."""
    rest = values[count:]
    steps = np.flatnonzero(np.diff(rest))
    if not len(steps):
        return 1.0
    # Among tied values the tail's scale shows only at the next step down.
    k = max(min(_SPACINGS, len(rest) // 2), steps[0] + 1)
    spacings = -np.diff(values[: count + k + 1]) * np.arange(1, count + k + 1)
    return float((1 + spacings[count - 1] / spacings[count:].sum()) ** -min(k, _SPACINGS))


def count_isolated(values: Array, most: int, level: float) -> int:
    """Return how many of the greatest values, up to `most`, stand apart, at a risk of `level`."""
    counts = range(1, most + 1)
    return max((j for j in counts if gap_probability(values, j) < level / (j * (j + 1))), default=0)


def logarithmic(values: Array, body: Array) -> Array:
    """Return values on a scale without units, on which any power-law tail of `body` is exponential."""
    if values.min() > 0 or values.max() < 0:
        return np.sign(values) * np.log(np.abs(values))
    deviations = np.abs(body - (centre := np.median(body)))
    return np.arcsinh((values - centre) / (np.median(deviations) or deviations.mean() or 1.0))


def ends(values: Array) -> Iterator[Array]:
    """Yield the indices of the finite values from the greatest down, and then from the least up."""
    known = np.flatnonzero(np.isfinite(values))
    order = known[np.argsort(values[known])]
    yield order[::-1]
    yield order


def descending(values: Array, body: Array) -> Array:
    """Return values that are sorted from one end as `gap_probability` takes them."""
    scaled = logarithmic(values, body)
    return scaled if scaled[0] > scaled[-1] else -scaled
