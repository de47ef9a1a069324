"""Training rows, taken a chunk at a time so that memory stays flat."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data.dependence import Neighbourhoods
from eqdisc.gp.kernels.axis import Axis
from eqdisc.gp.kernels.terms import Interpolations, Points
from eqdisc.parallel.parts import LocalParts, Parts

# Large enough to hide Python's overhead, small enough for a chunk's arrays to stay in the cache.
_CHUNK = 4096
# Up to this many cells, their interpolation weights are kept from pass to pass (at most 130 MB).
_MAX_CACHED_CELLS = 2_500_000
# Rows that are enough for the geometry of the inputs.
_MAX_GEOMETRY_ROWS = 16_000


def chunks(count: int) -> Iterator[slice]:
    """Cut this many rows into slices of a size that suits one pass."""
    return (slice(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


@dataclass(frozen=True, eq=False)
class GridRows:
    """Inputs as positions on their axes' grids, shape (inputs, rows), with each row's outcome and weight.

    Attributes:
        sequence: Keys that put the rows in sequence, if they have one.
        may_cache: False for one part among many, which must not fill the memory with caches of its own.
    """

    axes: tuple[Axis, ...]
    positions: Array
    y: Array
    weights: Array
    sequence: Array | None = None
    may_cache: bool = True

    @classmethod
    def on_axes(cls, axes: Sequence[Axis], matrix: Array, y: Array, weights: Array) -> "GridRows":
        """Locate the rows of an encoded matrix on these axes."""
        positions = np.zeros(matrix.shape[::-1], dtype=np.float32)
        for axis in axes:
            positions[axis.column] = axis.positions(matrix[:, axis.column])
        return cls(tuple(axes), positions, y, weights)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | slice) -> "GridRows":
        positions = self.positions[:, rows] if isinstance(rows, slice) else self.positions.take(rows, axis=1)
        sequence = None if self.sequence is None else self.sequence[rows]
        return replace(
            self, positions=positions, y=self.y[rows], weights=self.weights[rows], sequence=sequence
        )

    @property
    def parts(self) -> Parts["GridRows"]:
        return LocalParts.of([self])

    @property
    def local(self) -> "GridRows":
        return self

    def map(self, function: Callable[["GridRows"], "GridRows"]) -> "GridRows":
        return function(self)

    def sample(self, count: int, rng: np.random.Generator) -> "GridRows":
        """Return that many rows at random, or all of them."""
        return self if count >= len(self) else self[np.sort(self.permutation(rng)[:count])]

    def permutation(self, rng: np.random.Generator) -> Array:
        """Return the rows' indices in a random order that does not depend on the order of the table."""
        return rng.permutation(self._canonical_order)

    @cached_property
    def _canonical_order(self) -> Array:
        return np.lexsort([self.y, self.positions.sum(axis=0, dtype=float)])

    @cached_property
    def _standardised(self) -> tuple[Array, Array]:
        """The indices of evenly spread rows, and their inputs at zero mean and unit variance."""
        indices = self._canonical_order[:: 1 + len(self) // _MAX_GEOMETRY_ROWS]
        inputs = self.positions.take(indices, axis=1)
        centred = inputs - inputs.mean(axis=1, keepdims=True)
        return indices, centred / (inputs.std(axis=1, keepdims=True) + 1e-6)

    def r_squared(self, columns: list[int]) -> Array:
        """Return the share of each input's variance that is linear in these others."""
        inputs = self._standardised[1]
        cross = (inputs[columns] @ inputs.T).astype(float) / inputs.shape[1]
        return (cross * np.linalg.solve(cross[:, columns] + 1e-4 * np.eye(len(columns)), cross)).sum(axis=0)

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods:
        """Some rows, and for each the one other row whose inputs are nearest."""
        indices, inputs = self._standardised
        nearest = Neighbourhoods.of_nearest(inputs)
        return Neighbourhoods(indices[nearest.centres], indices[nearest.neighbours])

    def points(self, rows: slice = slice(None)) -> Points:
        cached = self.may_cache and self.positions.size <= _MAX_CACHED_CELLS
        interpolations = self._interpolations[rows.start, rows.stop] if cached else {}
        return Points(self.positions[:, rows], len(self.y[rows]), interpolations)

    @cached_property
    def _interpolations(self) -> dict[tuple[int, int], Interpolations]:
        return defaultdict(dict)

    def batches(self) -> Iterator[tuple[slice, Points]]:
        return ((chunk, self.points(chunk)) for chunk in chunks(len(self)))


@dataclass(frozen=True, eq=False)
class PartitionedRows:
    """The rows of a large table. Passes sum over its `parts`, and all else uses the `local` sample."""

    local: GridRows
    parts: Parts[GridRows]
    count: int

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.local.axes

    def __len__(self) -> int:
        return self.count

    def sample(self, count: int, rng: np.random.Generator) -> GridRows:
        """Return that many rows at random, or the whole local sample."""
        return self.local.sample(count, rng)

    def map(self, function: Callable[[GridRows], GridRows]) -> "PartitionedRows":
        """Return what a function that treats each row alone makes of the rows."""
        parts = self.parts.map(function).persist()
        return PartitionedRows(function(self.local), parts, parts.sum(len))


AnyRows = GridRows | PartitionedRows
