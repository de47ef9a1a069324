"""Expectations under independent normal latents, by Gauss–Hermite quadrature."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.likelihood import Factor

# Nodes for each latent in the moments of y, which are so smooth in the latents that few do.
MOMENT_ORDER = 5


def full_order(latents: int) -> int:
    """Return the nodes for each latent at full accuracy. Their grid grows exponentially in the latents."""
    return 20 if latents <= 2 else 8


@cache
def _rule(order: int, latents: int) -> tuple[list[Array], Array]:
    """Return each latent's nodes along its own axis, with a last axis for rows, and the grid's weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    axes = np.meshgrid(*[nodes] * latents, indexing="ij", sparse=True)
    grid = np.prod(np.meshgrid(*[weights / weights.sum()] * latents, indexing="ij"), axis=0)
    return [axis[..., None] for axis in axes], grid


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A product grid for latents with these means and variances, both of shape (latents, rows).

    Each latent varies along its own axis, so work that depends on one latent alone is not repeated.
    """

    mean: Array
    variance: Array
    order: int

    @property
    def latents(self) -> list[Array]:
        nodes, _ = _rule(self.order, len(self.mean))
        return [m + np.sqrt(v) * node for m, v, node in zip(self.mean, self.variance, nodes, strict=True)]

    def average(self, values: Array, times: Array | float = 1.0) -> Array:
        """Return E[values · times] for each row. `times` must be the same in every row."""
        weights = _rule(self.order, len(self.mean))[1][..., None] * times
        whole = np.broadcast_to(values, (*weights.shape[:-1], self.mean.shape[1]))
        return weights.ravel() @ whole.reshape(weights.size, -1)

    def log_average(self, logs: Array) -> Array:
        """Return log E[exp(logs)] for each row."""
        peak = logs.max(axis=tuple(range(len(self.mean))))
        return peak + np.log(self.average(np.exp(logs - peak)))

    def derivatives(self, factor: Factor, y: Array) -> tuple[Array, Array, Array]:
        """Return E[log p], its gradient in the means, and −2 times its gradient in the variances.

        The last is −E[∂² log p], which Stein's identity gives from first derivatives alone.
        """
        latents, (nodes, _) = self.latents, _rule(self.order, len(self.mean))
        slopes = factor.gradient(y, *latents)
        gradient = np.array([self.average(slope) for slope in slopes])
        tilt = np.array([self.average(slope, node) for slope, node in zip(slopes, nodes, strict=True)])
        return self.average(factor.log_prob(y, *latents)), gradient, -tilt / np.sqrt(self.variance)
