"""Libraries of small formulas with their values at the points, and the best of them for a residual."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.shapes import shapes
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.evaluation import evaluate
from eqdisc.symbolic.expression import Expression, Variable, multiply
from eqdisc.symbolic.length import NATS_PER_SYMBOL, description_length

_MAX_MONOMIALS = 1200
# Atoms beyond this size would overflow when squared.
_HUGE = 1e120


@dataclass(frozen=True, eq=False)
class Atoms:
    """Formulas and their values, each scaled to a largest size of 1.

    Attributes:
        values: Shape (atoms, points).
        scales: What each was divided by.
        lengths: Their description lengths.
        families: Atoms of one family differ only in their constants.
        tree: Builds the formula of an atom.
    """

    values: Array
    squares: Array
    scales: Array
    lengths: Array
    families: Array
    tree: Callable[[int], Expression]


def _collect(values: Array, lengths: Array, families: Array, tree: Callable[[int], Expression]) -> Atoms:
    scales = np.abs(values).max(axis=1)
    kept = np.flatnonzero((scales > 1 / _HUGE) & (scales < _HUGE))
    values = values[kept] / scales[kept, None]
    # Denormal numbers slow a matrix product down a hundredfold.
    values[np.abs(values) < 1e-60] = 0.0
    return Atoms(values, values**2, scales[kept], lengths[kept], families[kept], lambda i: tree(kept[i]))


def shape_atoms(argument: Expression, target: SearchTarget) -> Atoms:
    """Return every shape of the grammar, applied to one argument."""
    column = evaluate(argument, target.columns)
    found = shapes(column, target.operators)
    counts = [len(shape.a) for shape in found]
    families = np.repeat(np.arange(len(found)), counts)
    starts = np.cumsum([0, *counts])
    lengths = np.array([shape.length for shape in found])[families]
    return _collect(
        np.concatenate([shape.values(column) for shape in found] or [np.zeros((0, len(column)))]),
        lengths + description_length(argument) - NATS_PER_SYMBOL,
        families,
        lambda i: found[families[i]].tree(argument, i - starts[families[i]]),
    )


def _exponents_of_degree(signed: Sequence[bool], degree: int, largest: int) -> Iterator[list[int]]:
    for count in range(1, min(degree, len(signed)) + 1):
        splits = [sizes for sizes in product(range(1, largest + 1), repeat=count) if sum(sizes) == degree]
        for chosen, sizes in product(combinations(range(len(signed)), count), splits):
            for signs in product(*((1, -1) if signed[index] else (1,) for index in chosen)):
                row = [0] * len(signed)
                for index, size, sign in zip(chosen, sizes, signs, strict=True):
                    row[index] = size * sign
                yield row


@cache
def exponent_table(signed: tuple[bool, ...], largest: int, limit: int) -> Array:
    """Return the exponents of monomials, by rising degree while they number at most `limit`.

    Args:
        signed: For each input, whether it may divide.
    """
    rows: list[list[int]] = []
    for degree in range(1, 7):
        more = list(_exponents_of_degree(signed, degree, largest))
        if degree > 2 and len(rows) + len(more) > limit:
            break
        rows += more
    return np.array(rows, dtype=int).reshape(-1, len(signed))


def may_divide(target: SearchTarget) -> tuple[bool, ...]:
    """Tell for each input whether it stays clear of zero."""
    return tuple(
        "/" in target.operators and bool(c.min() > 0 or c.max() < 0) for c in target.columns.values()
    )


def monomial(inputs: Sequence[str], exponents: Array) -> Expression:
    """Return Π input^exponent."""
    return multiply(*(Variable(name) ** float(k) for name, k in zip(inputs, exponents, strict=True)))


def monomial_values(table: Array, target: SearchTarget) -> Array:
    """Return the monomials of an exponent table at the points, shape (monomials, points)."""
    values = np.ones((len(table), len(target.values)))
    for exponents, column in zip(table.T, target.columns.values(), strict=True):
        for exponent in np.unique(exponents[exponents != 0]):
            values[exponents == exponent] *= column ** float(exponent)
    return values


def monomial_atoms(target: SearchTarget) -> Atoms:
    """Return the products of small whole powers of the inputs."""
    table = exponent_table(may_divide(target), 3 if len(target.inputs) <= 3 else 2, _MAX_MONOMIALS)
    lengths = NATS_PER_SYMBOL * (2 * (table != 0).sum(axis=1) + 2 * (np.abs(table) > 1).sum(axis=1) - 1.0)
    return _collect(
        monomial_values(table, target),
        lengths,
        np.arange(len(table)),
        lambda i: monomial(target.inputs, table[i]),
    )


def orthonormal(rows: Array) -> Array:
    """Return orthonormal rows with the same span, leaving out directions that are rounding error."""
    norms = np.linalg.norm(rows, axis=1)
    usable = np.isfinite(norms) & (norms > 0)
    if not usable.any():
        return rows[:0]
    rows = rows[usable] / norms[usable, None]
    eigenvalues, vectors = np.linalg.eigh(rows @ rows.T)
    kept = eigenvalues > 1e-11
    return (vectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ rows


@dataclass(frozen=True, eq=False)
class Regression:
    """The question "which atom, times `carrier`, best explains `wanted`?", in whitened units.

    Attributes:
        given: Orthonormal directions that are fitted alongside, shape (directions, points).
    """

    carrier: Array
    wanted: Array
    given: Array

    @property
    def left(self) -> Array:
        """What the given directions leave unexplained."""
        return self.wanted - (self.given @ self.wanted) @ self.given

    def solve(self, atoms: Atoms) -> tuple[Array, Array]:
        """Return for each atom its coefficient, and the misfit that remains."""
        left = self.left
        products = atoms.values @ (self.carrier * np.vstack([left, self.given])).T
        norms = atoms.squares @ self.carrier**2
        new = norms - np.einsum("ij,ij->i", products[:, 1:], products[:, 1:])
        # An atom that the given directions all but hold would need a huge coefficient to do anything.
        coefficients = np.where(new > 1e-9 * norms, products[:, 0] / new, 0.0)
        remaining = np.maximum(left @ left - coefficients * products[:, 0], 0.0) / len(left)
        return coefficients / atoms.scales, np.where(coefficients == 0, np.inf, remaining)


def best_of_families(atoms: Atoms, costs: Array, count: int) -> list[int]:
    """Return the cheapest atom of each of the `count` best families."""
    order = np.argsort(costs, kind="stable")[: 40 * count]
    order = order[np.isfinite(costs[order])]
    firsts = np.unique(atoms.families[order], return_index=True)[1]
    return order[np.sort(firsts)[:count]].tolist()
