"""A term of the additive kernel, and its eigenfunctions at a batch of points."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from eqdisc.arrays import Array
from eqdisc.gp.kernels.axis import SMOOTH, Axis, Basis

# Each input's values, by the index of its column.
ByColumn = Mapping[int, Array] | Array
Interpolations = dict[Axis, sparse.csr_array]

# Bounds the cost of one term. What it cuts off counts against the term, as Kff − Qff.
MAX_FEATURES = 200
# In nats, and in nats a row: what the ELBO may lose because a term's basis is cut short.
_TRUNCATION_LOSS, _TRUNCATION_LOSS_PER_ROW = 0.15, 1e-5


class Points:
    """A batch of rows, given as each input's positions on its grid.

    Args:
        interpolations: A cache, which points at the same positions may share.
    """

    def __init__(self, positions: ByColumn, count: int, interpolations: Interpolations) -> None:
        self.positions = positions
        self.count = count
        self._interpolations = interpolations
        self._values: dict[Basis, Array] = {}

    @staticmethod
    def at(axes: Iterable[Axis], columns: ByColumn, count: int) -> "Points":
        """Locate rows that are given in the user's units."""
        return _ExactPoints(axes, columns, count)

    def column(self, axis: Axis) -> Array:
        """Return an input in the user's units, to the seven digits that its positions hold."""
        return axis.values(self.positions[axis.column])

    def features(self, basis: Basis, size: int) -> Array:
        """Return at least `size` of the φₘ, and in a last row the variance that they leave."""
        if len(self._values.get(basis, ())) <= size:
            features, remainders = basis.tables
            table = np.column_stack([features[:, :size], remainders[:, size - 1]])
            values = self._interpolate(basis.axis, table)
            self._values[basis] = basis.modulate(values, self.positions[basis.axis.column])
        return self._values[basis]

    def _interpolate(self, axis: Axis, table: Array) -> Array:
        """Return the columns of a table on the grid at these points, shape (columns, rows)."""
        positions = self.positions[axis.column]
        if axis.categorical:
            # Categories lie on the grid.
            return table.T.take(positions.astype(np.intp), axis=1)
        if axis not in self._interpolations:
            self._interpolations[axis] = axis.interpolation(positions)
        return np.ascontiguousarray((self._interpolations[axis] @ table).T)


class _ExactPoints(Points):
    """Points that also keep the values from which they were located."""

    def __init__(self, axes: Iterable[Axis], columns: ByColumn, count: int) -> None:
        super().__init__({axis.column: axis.positions(columns[axis.column]) for axis in axes}, count, {})
        self._columns = columns

    def column(self, axis: Axis) -> Array:
        return self._columns[axis.column]


@dataclass(frozen=True, eq=False)
class Term:
    """The kernel variance · Π k̃ᵢ / traceᵢ over a few inputs, and which of its eigenfunctions are features.

    Attributes:
        bases: One for each input. The intercept has none.
        degrees: For each feature, which eigenfunction of each input it multiplies, shape (features, inputs).
        finite: The kernel has these eigenfunctions and no others, so that they leave no Kff − Qff.
    """

    bases: tuple[Basis, ...]
    variance: float
    degrees: Array
    finite: bool = False

    @classmethod
    def leading(cls, bases: Sequence[Basis], variance: float = 1.0, size: int = MAX_FEATURES) -> "Term":
        """Return the term whose features are those with the largest eigenvalues."""
        degrees, eigenvalues = np.zeros((1, 0), dtype=int), np.ones(1)
        for basis in bases:
            products = np.outer(eigenvalues, basis.eigenvalues).ravel()
            order = np.argsort(-products, kind="stable")[:size]
            earlier, degree = np.divmod(order, len(basis.eigenvalues))
            degrees = np.column_stack([degrees[earlier], degree])
            eigenvalues = products[order]
        return cls(tuple(bases), variance, degrees)

    @classmethod
    def trend(cls, axis: Axis) -> "Term":
        """Return the term whose one feature is nearly linear in this input, with unit variance."""
        basis = axis.basis(SMOOTH)
        return cls((basis,), 1 / basis.eigenvalues[0], np.zeros((1, 1), dtype=int))

    @classmethod
    def truncated(cls, bases: Sequence[Basis], variance: float, information: float, rows: int) -> "Term":
        """Return the term with as many features as rows of this total information can tell apart.

        Stopping after m features costs the ELBO variance · information · (1 − λ₁ − … − λₘ) / 2.
        """
        full = cls.leading(bases, variance)
        loss = variance * information * (1 - np.cumsum(full.eigenvalues)) / 2
        size = 1 + np.count_nonzero(loss > _TRUNCATION_LOSS + _TRUNCATION_LOSS_PER_ROW * rows)
        return cls(full.bases, variance, full.degrees[:size])

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        return tuple(basis.axis.column for basis in self.bases)

    @cached_property
    def eigenvalues(self) -> Array:
        """Each feature's share of the variance."""
        product = np.ones(len(self))
        for basis, degree in zip(self.bases, self.degrees.T, strict=True):
            product *= basis.eigenvalues[degree]
        return product

    @cached_property
    def _sizes(self) -> list[int]:
        """How many eigenfunctions of each input it takes."""
        return (self.degrees.max(axis=0) + 1).tolist()

    def __len__(self) -> int:
        return len(self.degrees)

    def features(self, points: Points, out: Array) -> None:
        """Fill `out`, shape (features, rows), with the features, whose weights have the prior N(0, I)."""
        if not self.bases:
            out[...] = np.sqrt(self.variance)
            return
        first, *others = map(points.features, self.bases, self._sizes)
        scaled = np.sqrt(self.variance) * first[: self._sizes[0]]
        scaled.take(self.degrees[:, 0], axis=0, out=out, mode="clip")
        for values, degree in zip(others, self.degrees.T[1:], strict=True):
            out *= values[degree]

    def prior_variance(self, points: Points) -> Array:
        """Return the kernel's diagonal."""
        if self.finite:
            return (features([self], points) ** 2).sum(axis=0)
        product = np.full(points.count, self.variance)
        for basis, size in zip(self.bases, self._sizes, strict=True):
            values = points.features(basis, size)
            product *= np.einsum("mn,mn->n", values[:-1], values[:-1]) + values[-1]
        return product


def inner_products(left: Term, right: Term) -> Array:
    """Return ∫ φ φ′ᵀ under the product of the marginals, for the features of two terms on the same inputs."""
    product = np.full((len(left), len(right)), np.sqrt(left.variance * right.variance))
    for i, (left_basis, right_basis) in enumerate(zip(left.bases, right.bases, strict=True)):
        product *= left_basis.at_nodes[:, left.degrees[:, i]].T @ right_basis.at_nodes[:, right.degrees[:, i]]
    return product


def blocks(terms: Sequence[Term]) -> list[slice]:
    """Return each term's slice of the features of all the terms."""
    ends = np.cumsum([len(term) for term in terms])
    return [slice(end - len(term), end) for term, end in zip(terms, ends, strict=True)]


def features(terms: Sequence[Term], points: Points) -> Array:
    """Return the features of all the terms, shape (features, rows)."""
    matrix = np.empty((sum(map(len, terms)), points.count))
    for term, block in zip(terms, blocks(terms), strict=True):
        term.features(points, matrix[block])
    return matrix


def design(terms: Sequence[Term], points: Points) -> tuple[Array, Array]:
    """Return the `features`, and for each row the prior variance that they leave, Kff − Qff."""
    matrix = features(terms, points)
    prior = sum(term.prior_variance(points) for term in terms)
    return matrix, np.maximum(prior - np.einsum("mn,mn->n", matrix, matrix), 0)


def axes_of(terms: Iterable[Term]) -> list[Axis]:
    """Return the axes that these terms read, in the order of their columns."""
    return sorted({basis.axis for term in terms for basis in term.bases}, key=lambda axis: axis.column)
