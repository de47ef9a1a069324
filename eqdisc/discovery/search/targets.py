"""What the engines are given: a component of the GP at some points, or the rows in bins.

A component is orthogonal to all functions of fewer of its inputs, and its formula need not be. So a formula
has to match it only modulo those functions.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Protocol

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.symbolic.engine import SearchTarget

_CURVE_POINTS = 56
_SURFACE_POINTS = 240
# Enough to show a wave that the GP found.
_POINTS_PER_PERIOD, _MAX_POINTS = 6, 1000
# The least and the most independent measurements that a component counts as.
_SAMPLE_SIZES = (6.0, 60.0)
_KNOTS = 7
# A search of the rows themselves can find a formula of at most this many inputs.
MAX_JOINT_INPUTS = 9
# Bins an input, by the number of inputs. With more inputs, or fewer bins, they could not show a form.
BINS = {1: 60, 2: 14}
_FEWEST_BINS = 6
_ROWS_PER_BIN = 8


class Searchable(Protocol):
    """A function of a few inputs, within one parameter, that is known up to an uncertainty."""

    @property
    def parameter(self) -> str: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...

    @property
    def frequencies(self) -> dict[str, list[float]]:
        """The angular frequencies of its waves, for each input that has any."""

    def predict(self, points: Array, /) -> tuple[Array, Array]:
        """Return the mean and the sd at points of shape (points, inputs)."""


def spline_basis(sample: Array, x: Array, knots: int = _KNOTS) -> Array:
    """Return a basis at x for the smooth functions over a sample's range, shape (points, functions)."""
    levels = np.unique(sample)
    if len(levels) <= knots + 4:
        return np.column_stack([np.interp(x, levels, row) for row in np.eye(len(levels))])
    inner = np.quantile(levels, np.linspace(0, 1, knots + 2)[1:-1])
    centre, span = np.median(levels), np.ptp(levels)
    cubic = ((x[:, None] - centre) / span) ** np.arange(4)
    # Each truncated power points away from the middle, which keeps the basis well conditioned.
    truncated = np.maximum((x[:, None] - inner) * np.where(inner < centre, -1, 1) / span, 0) ** 3
    return np.hstack([cubic, truncated])


def lower_order_basis(points: Array) -> Array:
    """Return a basis of the functions of fewer inputs than the points have, shape (points, functions)."""
    count, order = points.shape
    if order == 1:
        return np.ones((count, 1))
    blocks = [spline_basis(column, column) for column in points.T]
    if order > 2:
        cubics = [spline_basis(column, column, knots=0) for column in points.T]
        blocks += [(a[:, None] * b[..., None]).reshape(count, -1) for a, b in combinations(cubics, 2)]
    return np.hstack(blocks)


def floored_sd(variance: Array, floor: float) -> Array:
    """Return √((variance + its median) / 2) + floor, so that no point at which it vanishes rules a search."""
    return np.sqrt((variance + np.median(variance)) / 2) + floor


def _points(rows: Rows, component: Searchable, weights: Array) -> Array:
    """Return points that lie as the informative rows do, with the edges of the data among them."""
    inputs = component.inputs
    sample = np.column_stack([rows.columns[name] for name in inputs])
    edges = np.concatenate([sample.argmin(axis=0), sample.argmax(axis=0)])
    # Half the points follow the rows alone, so that a formula stays sane where it is little known.
    mass = weights / weights.sum() + (weights > 0) / np.count_nonzero(weights)
    count = _CURVE_POINTS if len(inputs) == 1 else _SURFACE_POINTS * (len(inputs) - 1)
    for name, frequencies in component.frequencies.items():
        periods = max(frequencies) * np.ptp(rows.columns[name]) / (2 * np.pi)
        count = max(count, min(round(_POINTS_PER_PERIOD * periods), _MAX_POINTS))
    order = np.lexsort(sample.T[::-1])
    cumulative = np.cumsum(mass[order])
    chosen = order[np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])]
    return sample[np.concatenate([chosen, edges])]


def component_target(component: Searchable, rows: Rows, weights: Array, information: float) -> SearchTarget:
    """Return a component's posterior, which is worth information / mean(1 / sd²) measurements.

    Args:
        weights: The Fisher information of each of these rows, and `information` that of all rows.
    """
    points = _points(rows, component, weights)
    mean, sd = component.predict(points)
    sd = floored_sd(sd**2, 1e-9 * np.abs(mean).max()) + 1e-150
    sample_size = float(np.clip(information / np.mean(sd**-2.0), *_SAMPLE_SIZES))
    return SearchTarget(tuple(component.inputs), points, mean, sd, lower_order_basis(points), sample_size)


def binned_target(
    rows: Rows, inputs: Sequence[str], response: Array, weights: Array, least_weight: float = 0.0
) -> SearchTarget | None:
    """Return a response's weighted mean in each bin, up to an offset, unless the rows fill too few bins."""
    room = min(np.count_nonzero(weights) / _ROWS_PER_BIN, weights.sum() / (4 * least_weight + 1e-300))
    if (count := int(min(BINS[len(inputs)], room ** (1 / len(inputs))))) < _FEWEST_BINS:
        return None
    bins = np.zeros(len(rows), dtype=int)
    for name in inputs:
        edges = np.quantile(rows.sample(5000).columns[name], np.arange(1, count) / count)
        bins = count * bins + np.searchsorted(edges, rows.columns[name])
    totals = np.bincount(bins, weights)
    if (filled := totals > least_weight).sum() < _FEWEST_BINS:
        return None
    columns = (*(rows.columns[name] for name in inputs), response)
    *points, means = (np.bincount(bins, weights * column)[filled] / totals[filled] for column in columns)
    offset = np.ones((len(means), 1))
    return SearchTarget(
        tuple(inputs), np.column_stack(points), means, totals[filled] ** -0.5, offset, len(means)
    )
