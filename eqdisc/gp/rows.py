"""Training rows, taken a chunk at a time so that memory stays flat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.arrays import Array
from eqdisc.gp.axis import Axis
from eqdisc.gp.terms import Points

# Large enough to hide Python's overhead, small enough for a chunk's arrays to stay in the cache.
_CHUNK = 4096


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


@dataclass(frozen=True, eq=False)
class Rows:
    """Inputs as positions on their axes' grids, shape (inputs, rows), with each row's outcome and weight."""

    axes: tuple[Axis, ...]
    positions: Array
    y: Array
    weights: Array

    @classmethod
    def place(cls, axes: Sequence[Axis], matrix: Array, y: Array, weights: Array) -> "Rows":
        positions = np.empty((len(axes), len(y)), dtype=np.float32)
        for axis in axes:
            positions[axis.column] = axis.positions(matrix[:, axis.column])
        return cls(tuple(axes), positions, y, weights)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        positions = self.positions[:, rows] if isinstance(rows, slice) else self.positions.take(rows, axis=1)
        return Rows(self.axes, positions, self.y[rows], self.weights[rows])

    def sample(self, count: int, rng: np.random.Generator) -> "Rows":
        """Return that many rows at random, or all of them."""
        return self if count >= len(self) else self[np.sort(rng.choice(len(self), count, replace=False))]

    def points(self, rows: slice = slice(None)) -> Points:
        return Points(self.positions[:, rows], len(self.y[rows]))

    def batches(self) -> Iterator[tuple[slice, Points]]:
        return ((chunk, self.points(chunk)) for chunk in chunks(len(self)))
