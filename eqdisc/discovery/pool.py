"""The terms from which one parameter's formula is chosen, reduced to sums over the rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import lapack

from eqdisc.arrays import Array
from eqdisc.discovery.rows import Rows
from eqdisc.symbolic.algebra import ONE, form, split_coefficient, tidy
from eqdisc.symbolic.evaluation import jacobian
from eqdisc.symbolic.expression import (
    Constant,
    Expression,
    add,
    constants,
    is_call,
    multiply,
    operands,
    variables,
)
from eqdisc.symbolic.length import NATS_PER_SYMBOL, rough_length
from eqdisc.symbolic.polish import unsnap

# A choice of terms, by their places in the pool.
Choice = frozenset[int]
# Keeps a choice solvable when one of its terms repeats others.
_RIDGE = 1e-11


@dataclass(frozen=True, eq=False)
class Term:
    """A formula to be multiplied by a coefficient.

    Attributes:
        length: Its description length with the coefficient, and with the choice of its inputs.
        columns: Its own column in the sums, then those of its derivatives in its constants.
    """

    tree: Expression
    inputs: frozenset[str]
    length: float
    columns: range


def naming_cost(inputs: int, *trees: Expression) -> float:
    """Return the nats that it takes to say which of so many inputs each formula uses."""
    return math.log(max(inputs, 1)) * sum(len(variables(tree)) for tree in trees)


def split_terms(formula: Expression) -> list[Expression]:
    """Return the terms of a formula without their coefficients, multiplying out one bracket in each."""
    found = []
    for term in operands(tidy(formula), "add"):
        factors = operands(split_coefficient(term)[1], "mul")
        bracket = next((factor for factor in factors if is_call(factor, "add")), ONE)
        outside = [factor for factor in factors if factor is not bracket]
        found += [split_coefficient(tidy(multiply(part, *outside)))[1] for part in operands(bracket, "add")]
    return [term for term in found if variables(term)]


def _with_lower_orders(terms: Sequence[Expression]) -> list[Expression]:
    """Add the products of fewer of each term's factors, which an offset in any factor would bring in."""
    found = list(terms)
    for term in terms:
        factors = operands(term, "mul")
        if 1 < len(factors) <= 3 and len(variables(term)) > 1:
            found += [
                multiply(*some) for size in range(1, len(factors)) for some in combinations(factors, size)
            ]
    return found


def _bundles(formula: Expression) -> Iterator[list[Expression]]:
    """Yield the sets of terms that a formula suggests adding together."""
    whole = [split_coefficient(term)[1] for term in operands(tidy(formula), "add") if variables(term)]
    for terms in (whole, split_terms(formula), split_terms(unsnap(formula))):
        yield terms
        yield _with_lower_orders(terms)


class Pool:
    """Candidate terms, and the weighted least-squares problem of choosing among them.

    Attributes:
        bundles: The sets of terms that may enter in one step. Each single term is one.
    """

    def __init__(self, formulas: Iterable[Expression], rows: Rows, response: Array, weights: Array) -> None:
        self.terms: list[Term] = []
        self._known: dict[str, list[int]] = {}
        self._unsafe: set[Expression] = set()
        bundles = [frozenset(self._enter(terms, rows)) for f in formulas for terms in _bundles(f)]
        singles = [frozenset([place]) for place in range(len(self.terms))]
        self.bundles: list[Choice] = [bundle for bundle in dict.fromkeys(singles + bundles) if bundle]
        used = np.flatnonzero(weights > 0)
        self._sum(rows if len(used) == len(rows) else rows.take(used), response[used], weights[used])
        self._losses: dict[tuple[Choice, Choice], float] = {}

    def _enter(self, trees: list[Expression], rows: Rows) -> Iterator[int]:
        """Yield the places of the trees that are safe, entering those that are new."""
        for tree in trees:
            values, alike = constants(tree), self._known.setdefault(form(tree), [])
            place = next(
                (i for i in alike if np.allclose(constants(self.terms[i].tree), values, 0.02, 0)), None
            )
            if place is None and tree not in self._unsafe and rows.is_safe(tree):
                place, start = len(self.terms), self.terms[-1].columns.stop if self.terms else 0
                length = (
                    rough_length(Constant(1.0) * tree) + NATS_PER_SYMBOL + naming_cost(len(rows.names), tree)
                )
                self.terms.append(
                    Term(tree, frozenset(variables(tree)), length, range(start, start + 1 + len(values)))
                )
                alike.append(place)
            if place is None:
                self._unsafe.add(tree)
            else:
                yield place

    def _sum(self, rows: Rows, response: Array, weights: Array) -> None:
        """Take the centred sums of products of all columns, with the response as the last."""
        size = (self.terms[-1].columns.stop if self.terms else 0) + 1
        gram, first, origin = np.zeros((size, size)), np.zeros(size), None
        with np.errstate(all="ignore"):
            for part, chunk in rows.chunks():
                design = np.empty((size, len(chunk)))
                for term in self.terms:
                    start, stop = term.columns.start, term.columns.stop
                    design[start], design[start + 1 : stop] = jacobian(term.tree, chunk.columns)
                design[-1] = response[part]
                # Sums about a point near the mean keep their digits when an input has a large offset.
                origin = design.mean(axis=1) if origin is None else origin
                root = np.sqrt(weights[part])
                design -= origin[:, None]
                design *= root
                gram += design @ design.T
                first += design @ root
            shift = first / weights.sum()
            gram -= np.outer(shift, first)
            self._means = origin + shift
            self._scales = np.sqrt(np.diag(gram))
            usable = np.isfinite(self._scales) & (self._scales > 0)
            self._scales = np.where(usable, self._scales, 1.0)
            self._gram = np.where(np.outer(usable, usable), gram / np.outer(self._scales, self._scales), 0.0)
        self._gram[np.diag_indices(size)] = 1 + _RIDGE

    def loss(self, choice: Choice, rigid: Choice = frozenset()) -> float:
        """Return the least loss, in nats, with these terms. The constants inside `rigid` ones stay put."""
        if (choice, rigid) not in self._losses:
            index = [c for i in choice for c in self.terms[i].columns[: 1 if i in rigid else None]] + [-1]
            root, failed = lapack.dpotrf(self._gram.take(index, 0).take(index, 1))
            self._losses[choice, rigid] = math.inf if failed else (root[-1, -1] * self._scales[-1]) ** 2 / 2
        return self._losses[choice, rigid]

    def length(self, choice: Choice) -> float:
        return sum(self.terms[place].length for place in choice)

    def constants(self, choice: Choice) -> int:
        """Count the fitted constants of the formula, its intercept among them."""
        return 1 + sum(len(self.terms[place].columns) for place in choice)

    def formula(self, choice: Choice) -> Expression:
        """Return the intercept plus the terms, largest first, with their best coefficients."""
        places = sorted(choice)
        index = [self.terms[place].columns[0] for place in places]
        sizes = np.linalg.solve(self._gram[np.ix_(index, index)], self._gram[index, -1])
        weights = sizes * self._scales[-1] / self._scales[index]
        order = sorted(range(len(places)), key=lambda k: (len(self.terms[places[k]].inputs), -abs(sizes[k])))
        terms = [Constant(float(weights[k])) * self.terms[places[k]].tree for k in order]
        return add(Constant(float(self._means[-1] - weights @ self._means[index])), *terms)
