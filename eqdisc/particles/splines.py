"""The fixed basis that pairs are summed in: cubic B-splines, evenly spaced in log(r + offset)."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from eqdisc.arrays import Array


@dataclass(frozen=True)
class Grid:
    """Splines on [low, high]. A kernel is known by its values at the `nodes`."""

    low: float
    high: float
    offset: float
    cells: int

    @property
    def size(self) -> int:
        return self.cells + 3

    @property
    def _step(self) -> float:
        return float(np.log((self.high + self.offset) / (self.low + self.offset))) / self.cells

    @cached_property
    def nodes(self) -> Array:
        """The knots, and the middle of both end cells."""
        return self.low + (self.low + self.offset) * np.expm1(self._step * _node_places(self.cells))

    @property
    def interpolation(self) -> Array:
        """The matrix that takes values at the nodes to spline coefficients."""
        return _projection(self.cells)

    def evaluate(self, values: Array, r: Array) -> Array:
        """Return at r the spline through these values at the nodes."""
        coefficients, (cell, weights) = self.interpolation @ values, self.locate(r)
        return np.sum([coefficients[cell + shift] * weight for shift, weight in enumerate(weights)], axis=0)

    def locate(self, r: Array) -> tuple[Array, tuple[Array, ...]]:
        """Return the first of the four splines that are not zero at each r, and their four values."""
        place = np.log((r + self.offset) * (1 / (self.low + self.offset))) * (1 / self._step)
        place = np.clip(place, 0, self.cells * (1 - 1e-15), out=place)
        cell = place.astype(np.intp)
        ahead = place - cell
        behind = 1 - ahead
        square = ahead * ahead
        first, last = behind * behind * behind * (1 / 6), square * ahead * (1 / 6)
        second = 2 / 3 - square + 3 * last
        return cell, (first, second, 1 - first - second - last, last)


def _node_places(cells: int) -> Array:
    return np.sort([*range(cells + 1), 0.5, cells - 0.5])


@cache
def _projection(cells: int) -> Array:
    """Return the matrix from values at the nodes to the cubic spline nearest to the quintic through them.

    Data picks the spline that is nearest to the kernel on average, not the one that is exact at the nodes.
    """
    places, fine = _node_places(cells), (np.arange(8 * cells) + 0.5) / 8
    quintics = make_interp_spline(places, np.eye(len(places)), k=5)(fine)
    cubics = BSpline.design_matrix(fine, np.arange(-3.0, cells + 4), 3)
    return np.linalg.solve((cubics.T @ cubics).toarray(), cubics.T @ quintics)
