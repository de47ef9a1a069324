"""A table's rows as numbers: all of a small table, or a sample that stands for a large one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, SampledTable, Schema
from eqdisc.data.autoregression import Autoregression
from eqdisc.data.dependence import Neighbourhoods
from eqdisc.data.sequence import is_monotonic, is_swept, sequence_of
from eqdisc.formulas.domain import is_safe_nearby, stretch
from eqdisc.formulas.evaluation import Columns
from eqdisc.formulas.expression import Expression, variables
from eqdisc.parallel.parts import Parts

T = TypeVar("T")
# A chunk's temporary arrays fit in the processor's cache.
CHUNK = 16_384


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded inputs, shape (rows, inputs), the target, and any weights, whose mean is about 1.

    Attributes:
        sequence: Keys that put the rows in sequence, if they have one.
    """

    names: tuple[str, ...]
    matrix: Array
    y: Array
    weights: Array | None = None
    sequence: Array | None = None
    # Rival equations ask the same of the rows again and again.
    _samples: dict[int, "Rows"] = field(default_factory=dict, init=False)
    _ranges: dict[str, tuple[float, float, float]] = field(default_factory=dict, init=False)
    _stretched: dict[str, Array] = field(default_factory=dict, init=False)
    _neighbourhoods: dict[tuple[frozenset[str], bytes], Neighbourhoods] = field(
        default_factory=dict, init=False
    )

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def columns(self) -> Columns:
        return {name: self.matrix[:, index] for index, name in enumerate(self.names)} or {"": self.y}

    def take(self, index: Array | slice) -> "Rows":
        matrix = self.matrix[index] if isinstance(index, slice) else self.matrix.T[:, index].copy().T
        weights, sequence = (None if part is None else part[index] for part in (self.weights, self.sequence))
        return Rows(self.names, matrix, self.y[index], weights, sequence)

    @cached_property
    def order(self) -> Array:
        """The rows' indices, in sequence."""
        return np.arange(len(self.y)) if self.sequence is None else np.argsort(self.sequence, kind="stable")

    def process(self, errors: Array, index: Array) -> Autoregression:
        """Return the autoregression of the errors of the rows at `index`, which are in sequence."""
        if self.sequence is None:
            return Autoregression(np.arange(len(index)))
        return Autoregression.fit(errors, self.sequence[index])

    def is_sorted_by(self, names: Sequence[str]) -> bool:
        """Tell whether the sequence follows one of these inputs."""
        return any(is_monotonic(self.columns[name][self.order]) for name in names)

    def is_swept_by(self, names: Sequence[str]) -> bool:
        """Tell whether the sequence goes through one of these inputs several times."""
        return any(is_swept(self.columns[name][self.order]) for name in names)

    def sample_index(self, count: int) -> Array | slice:
        """Return the indices of at most `count` random rows, the same in every call."""
        if len(self) <= count:
            return slice(None)
        return np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))

    def sample(self, count: int) -> "Rows":
        """Return the rows at `sample_index`."""
        if len(self) > count and count not in self._samples:
            self._samples[count] = self.take(self.sample_index(count))
        return self._samples.get(count, self)

    def chunks(self) -> Iterator[tuple[slice, "Rows"]]:
        """Yield the rows in pieces, each with its index."""
        for start in range(0, len(self), CHUNK):
            index = slice(start, start + CHUNK)
            yield index, self.take(index)

    def total(self, function: Callable[["Rows"], T]) -> T:
        """Return a function's sum over the parts of the rows, of which there is one here."""
        return function(self)

    def extremes(self, name: str) -> tuple[float, float]:
        return float(self.columns[name].min()), float(self.columns[name].max())

    def ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float, float]]:
        """Return the least, median and greatest value of these inputs."""
        for name in set(names) - set(self._ranges):
            self._ranges[name] = tuple(np.quantile(self.columns[name], [0, 0.5, 1], method="lower").tolist())
        return {name: self._ranges[name] for name in names}

    @cached_property
    def target_size(self) -> float:
        return float(np.median(np.abs(self.y)) or np.abs(self.y).mean())

    def is_safe(self, tree: Expression, shown_poles: bool = False) -> bool:
        """Tell whether a formula of the inputs is free of poles over these rows and a little beyond."""
        names = variables(tree)
        for name in set(names) - set(self._stretched):
            self._stretched[name] = stretch(self.columns[name])
        return is_safe_nearby(tree, {name: self._stretched[name] for name in names}, shown_poles)

    def neighbourhoods(self, inputs: Sequence[str], used: Array) -> Neighbourhoods:
        """Return the nearest neighbours in these inputs, among the rows that are marked as used."""
        if (key := (frozenset(inputs), used.tobytes())) not in self._neighbourhoods:
            self._neighbourhoods[key] = Neighbourhoods.of([self.columns[name][used] for name in inputs])
        return self._neighbourhoods[key]


@dataclass(frozen=True, eq=False, kw_only=True)
class FullData(Rows):
    """All the rows of a large table. Sums run over its `parts`, and all else uses the sample `at_hand`."""

    at_hand: Rows
    parts: Parts[Rows]
    count: int

    def __len__(self) -> int:
        return self.count

    def sample(self, count: int) -> Rows:
        return self.at_hand.sample(count)

    def total(self, function: Callable[[Rows], T]) -> T:
        return self.parts.sum(function)


def encode(schema: Schema, names: Sequence[str], data: RegressionData, warn: bool = True) -> Rows:
    """Return a table's rows in these inputs."""
    matrix = schema.encode(data.inputs, names, warn)
    return Rows(tuple(names), matrix, data.y, data.weights, sequence_of(data, matrix))


def full_data(table: SampledTable, schema: Schema, at_hand: Rows, names: Sequence[str]) -> Rows:
    """Return all of a table's rows, to fit an equation of these inputs. A small table is all at hand."""
    if not table.large:
        return at_hand
    parts = table.parts.map(partial(encode, schema, names, warn=False)).persist()
    return FullData(
        at_hand.names,
        at_hand.matrix,
        at_hand.y,
        at_hand.weights,
        at_hand.sequence,
        at_hand=at_hand,
        parts=parts,
        count=table.count,
    )
