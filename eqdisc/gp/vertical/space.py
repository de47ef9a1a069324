"""Every weighted mean of one profile, as a vector in a small space of uncorrelated coordinates."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data.vertical import Layer, Profile

# The free form is a sum of at most this many Gaussian layers.
_SMOOTH_LAYERS = 12
# Its factors are correlated over this many layers. The evidence chooses.
_SMOOTHNESS = (0.7, 1.5, 3.0)
# Starting points for the readable forms: so many centres or edges, and widths as shares of the depth.
_CENTRES, _EDGES, _WIDTHS = 19, 10, (0.025, 0.05, 0.1, 0.2, 0.4)
# Directions with less than this share of the largest variance are rounding error.
_MIN_VARIANCE, _MAX_COORDINATES = 1e-10, 40


class Space:
    """The span of a profile's layer means over some rows.

    Attributes:
        values: The profile's source columns, shape (rows, sources).
        positive: Whether an input must rise with every level, so that it can be held monotonic in them.
        coordinates: Of each row, with zero mean and unit covariance, shape (coordinates, rows).
    """

    def __init__(self, profile: Profile, values: Array, positive: bool = False) -> None:
        self.profile, self.values, self.positive = profile, values, positive
        pressure = np.array(profile.pressures)
        picks = np.linspace(0, len(pressure) - 1, min(len(pressure), _SMOOTH_LAYERS))
        centres = np.interp(picks, np.arange(len(pressure)), pressure)
        self.smooth = [
            Layer("gaussian", c, 0.7 * gap) for c, gap in zip(centres, np.gradient(centres), strict=True)
        ]
        self.gaussians = [
            Layer("gaussian", centre, share * np.ptp(pressure))
            for centre in np.linspace(pressure[0], pressure[-1], _CENTRES)
            for share in _WIDTHS
        ]
        edges = combinations(np.linspace(pressure[0], pressure[-1], _EDGES), 2)
        self.slabs = [Layer("slab", (top + bottom) / 2, (bottom - top) / 2) for top, bottom in edges]
        means = profile.means([*self.smooth, *self.gaussians, *self.slabs], values)
        means -= means.mean(axis=0)
        variances, directions = np.linalg.eigh(means.T @ means / len(means))
        kept = np.flatnonzero(variances > _MIN_VARIANCE * variances[-1])[::-1][:_MAX_COORDINATES]
        self.coordinates = (directions[:, kept] / np.sqrt(variances[kept])).T @ means.T
        # Rows with the same levels above the ground share a linear map, so their sums can be taken once.
        masked, lowest = profile.above_ground(values)
        self._grounds = np.unique(lowest)
        sums = [self.coordinates[:, lowest == k] @ masked[lowest == k] for k in self._grounds]
        self._moments = np.array(sums) / len(values)

    def locate(self, layers: Sequence[Layer]) -> Array:
        """Return the vector of each layer's mean, shape (coordinates, layers)."""
        weights = self.profile.weights(layers)
        return (self._moments @ weights / np.cumsum(weights, axis=0)[self._grounds, None]).sum(axis=0)

    @cached_property
    def smooth_vectors(self) -> Array:
        return self.locate(self.smooth)

    @cached_property
    def smooth_priors(self) -> list[Array]:
        """Roots of the prior covariances on offer for the free form's factors, under which w is smooth."""
        place, mass = np.arange(len(self.smooth)), self.profile.weights(self.smooth).sum(axis=0)
        size = mass[:, None] / np.linalg.norm(self.smooth_vectors * mass)
        gaps = np.subtract.outer(place, place)
        return [
            size * np.linalg.cholesky(np.exp(-((gaps / s) ** 2) / 2) + 1e-8 * (gaps == 0))
            for s in _SMOOTHNESS
        ]
