"""Expectations under independent normal latents, by Gauss–Hermite quadrature."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.likelihoods.likelihood import Factor

# Nodes for each latent in the moments of y, which are so smooth in the latents that few do.
MOMENT_ORDER = 5
# Steps that spread 16 or 64 points well over each pair of dimensions.
_LATTICE_STEPS = (27, 19, 7, 13, 23)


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
        """Each latent at its nodes, mean + sd · node."""
        nodes, _ = _rule(self.order, len(self.mean))
        return [
            mean + np.sqrt(variance) * node
            for mean, variance, node in zip(self.mean, self.variance, nodes, strict=True)
        ]

    def average(self, values: Array, times: Array | float = 1.0) -> Array:
        """Return E[values · times] for each row. `times` must be the same in every row."""
        weights = _rule(self.order, len(self.mean))[1][..., None] * times
        on_grid = np.broadcast_to(values, (*weights.shape[:-1], self.mean.shape[1]))
        return weights.ravel() @ on_grid.reshape(weights.size, -1)

    def log_average(self, logs: Array) -> Array:
        """Return log E[exp(logs)] for each row."""
        peak = logs.max(axis=tuple(range(len(self.mean))))
        return peak + np.log(self.average(np.exp(logs - peak)))

    def derivatives(self, factor: Factor, y: Array) -> tuple[Array, Array, Array]:
        """Return E[log p], its gradient in the means, and −2 times its gradient in the variances.

        The last is −E[∂² log p], which Stein's identity gives from first derivatives alone:
        E[g′(f)] = E[z·g(f)] / sd, where f = mean + sd·z.
        """
        latents = self.latents
        nodes, _ = _rule(self.order, len(self.mean))
        scores = factor.gradient(y, *latents)
        gradient = np.array([self.average(score) for score in scores])
        stein = np.array([self.average(score, node) for score, node in zip(scores, nodes, strict=True)])
        return self.average(factor.log_prob(y, *latents)), gradient, -stein / np.sqrt(self.variance)


def lattice(step: Array | int, count: int) -> Array:
    """Return `count` evenly spaced probabilities, in the order that an odd step goes through them."""
    return (step * np.arange(count) % count + 0.5) / count


def normal_lattice(dimensions: int, count: int) -> Array:
    """Return standard normal points, shape (dimensions, count), even in each and with no two in step."""
    normals = special.ndtri(lattice(np.array(_LATTICE_STEPS)[:dimensions, None], count))
    return normals / normals.std(axis=1, keepdims=True)
