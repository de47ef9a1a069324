"""An equation for data that follows no short law, by stepwise selection that relinearises.

Such an equation stays far from the GP, where least squares about the GP's fit misjudges it. So each move is
predicted about the equation as it stands, and kept only if a refit bears it out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.assembly.extrapolation import extrapolates_safely, standard_shapes
from eqdisc.discovery.equation import Settings
from eqdisc.discovery.fitting.fitted import FittedEquation, GuardedFitter, constant_equation
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.formulas.constants import coefficient_mask, constants, with_constants
from eqdisc.formulas.domain import allows
from eqdisc.formulas.evaluation import evaluate, jacobian
from eqdisc.formulas.expression import (
    Constant,
    Expression,
    Trees,
    Variable,
    add,
    occurrences,
    operands,
    variables,
    walk,
    with_tree,
)
from eqdisc.formulas.simplification import form_key
from eqdisc.likelihoods import Likelihood
from eqdisc.symbolic.evidence import term_length
from eqdisc.symbolic.fitting.least_squares import newton_step
from eqdisc.symbolic.fitting.snapping import unsnap
from eqdisc.symbolic.library import products_of, split_terms, terms_of
from eqdisc.symbolic.stepwise import Move, Schedule, Selection, Stepwise

# Enough rows and inputs to choose a few dozen constants from.
MAX_ROWS, _SHAPED_INPUTS = 12_000, 30
# A term may pay less on a sample, since all the rows judge it later, but must gain more than chance would.
_LEAST_PENALTY = 0.5
# The front shows about this many of the shorter equations.
_FRONT = 10
# What a number inside a derived input costs in nats, once, however many terms use that input.
_NATS_PER_HIDDEN_NUMBER = 7.0
# How many such numbers an equation may have before they count against its limit on constants.
_FREE_HIDDEN_NUMBERS = 10
# In nats, and steps: a move needs only a rough verdict.
_TOLERANCE, _STEPS = 1.0, 6
# Single precision leaves about this much of a column that others explain in full.
_ROUNDING = 1e-4
# How many of the best additions are proposed, and how many exchanges for each term.
_ADDITIONS, _EXCHANGES = 12, 2


def approximations(
    likelihood: Likelihood,
    formulas: Sequence[Expression],
    problem: FitProblem,
    hidden_numbers: Mapping[str, int],
    settings: Settings,
    penalty: float,
) -> list[FittedEquation]:
    """Return ever longer equations, from the terms of these formulas and from standard shapes."""
    terms = [term for formula in formulas for term in split_terms(unsnap(formula))]
    inputs = dict.fromkeys(node.name for term in terms for node in walk(term) if isinstance(node, Variable))
    for name in list(inputs)[:_SHAPED_INPUTS]:
        terms += [shape for shape in standard_shapes(name, problem.rows) if allows(settings.operators, shape)]
    terms += [
        term for index in range(len(likelihood.parameters)) for term in problem.suggested_terms(index, terms)
    ]
    sample = problem.sample(MAX_ROWS)
    selection = RelinearisedSelection(constant_equation(likelihood, sample), terms, hidden_numbers, settings)
    penalty = max(_LEAST_PENALTY, penalty * len(sample.rows) / len(problem.rows))
    Stepwise(selection, settings.max_constants, penalty).run()
    best = [selection.best_by_size[count] for count in sorted(selection.best_by_size)]
    shown = best[: -3 : max(len(best) // _FRONT, 1)] + best[-3:]
    return [fitted.scored_on(problem) for fitted in shown if fitted.is_valid]


@dataclass(frozen=True)
class TermChange:
    """Drop the terms at some positions in one parameter's sum, and add others."""

    parameter: int
    dropped: tuple[int, ...] = ()
    added: tuple[Expression, ...] = ()

    def apply(self, trees: Trees) -> Trees:
        """Return the changed formulas. A new term starts with a coefficient of 0."""
        kept = [
            term for i, term in enumerate(operands(trees[self.parameter], "add")) if i not in self.dropped
        ]
        return with_tree(trees, self.parameter, add(*kept, *(Constant(0.0) * term for term in self.added)))

    def start(self, trees: Trees, rows: Rows, weights: Array) -> Trees:
        """Return the changed formulas, with the coefficients that change their values least."""
        changed = self.apply(trees)
        if not self.dropped:
            return changed
        tree, root = changed[self.parameter], np.sqrt(weights)
        values, derivatives = jacobian(tree, rows.columns)
        linear, numbers = coefficient_mask([tree]), constants(tree)
        design = derivatives[linear] * root
        lost = (evaluate(trees[self.parameter], rows.columns) - values) * root
        numbers[linear] += newton_step(-design @ lost, design @ design.T)
        return with_tree(changed, self.parameter, with_constants([tree], numbers)[0])


class TermValues:
    """Terms that could be added, each standardised at the rows: `values` has the shape (terms, rows)."""

    def __init__(self, trees: Sequence[Expression], rows: Rows) -> None:
        self.trees, self.values = trees, np.empty((len(trees), len(rows)), dtype=np.float32)
        for row, tree in zip(self.values, trees, strict=True):
            column = evaluate(tree, rows.columns)
            row[:] = (column - column.mean()) / (column.std() + 1e-300)
        self.squares = self.values**2
        self.lengths = np.array([term_length(tree, len(rows.names)) for tree in trees])


def predicted_gains(
    parameter: int,
    tree: Expression,
    rows: Rows,
    residual: Array,
    weights: Array,
    offers: Sequence[TermValues],
    penalty: float,
) -> Iterator[tuple[TermChange, float]]:
    """Yield the best additions, each removal, and the best exchanges for each term, by least squares.

    With P the weighted projection off the columns that stay, a term t gains (tᵀP r)² / (2 tᵀP t). That needs
    only the products of the offers with the present columns, and not the offers' own Gram matrix.

    Args:
        tree: An intercept plus terms with coefficients, at its best fit.
    """
    terms = operands(tree, "add")
    design = jacobian(tree, rows.columns)[1]
    owners = np.repeat(np.arange(len(terms)), [len(occurrences(term)) for term in terms])
    design[1:] -= np.average(design[1:], axis=1, weights=weights)[:, None]
    design /= np.sqrt(design**2 @ weights)[:, None] + 1e-300
    # What there is to explain as things stand, and then if each term goes.
    responses = np.array([residual, *(residual + evaluate(term, rows.columns) for term in terms[1:])])
    responses -= np.average(responses, axis=1, weights=weights)[:, None]
    weighted = np.vstack([design, responses]) * weights
    gram = weighted[: len(design)] @ design.T + 1e-9 * np.eye(len(design))
    products = np.vstack([offer.values @ weighted.T.astype(np.float32) for offer in offers]).astype(float)
    norms = np.concatenate([offer.squares @ weights.astype(np.float32) for offer in offers])
    offered = [term for offer in offers for term in offer.trees]
    lengths = np.concatenate([offer.lengths for offer in offers])
    for position, response in enumerate(responses):
        kept = np.flatnonzero((owners != position) | (owners == 0))
        inverse, moments = np.linalg.inv(gram[np.ix_(kept, kept)]), weighted[kept] @ response
        loss = (response**2 @ weights - moments @ inverse @ moments) / 2
        dropped = (position,) if position else ()
        if not dropped:
            present_loss = loss
        else:
            yield TermChange(parameter, dropped), present_loss - loss
        overlap = products[:, kept] @ inverse
        unexplained = norms - np.einsum("ij,ij->i", overlap, products[:, kept])
        squares = (products[:, len(design) + position] - overlap @ moments) ** 2
        gains = np.where(unexplained > _ROUNDING * norms, squares / (2 * np.abs(unexplained) + 1e-300), 0)
        gains = present_loss - loss + gains
        merit = gains - penalty * lengths if dropped else gains / lengths
        for best in np.argsort(-merit)[: _EXCHANGES if dropped else _ADDITIONS]:
            yield TermChange(parameter, dropped, (offered[best],)), float(gains[best])


class RelinearisedSelection(Selection[TermChange]):
    """An equation that is refitted and linearised anew after each move.

    Attributes:
        best_by_size: The best equation seen with each number of constants, up to the limit.
    """

    # A move costs a fit, and its prediction is rough.
    schedule = Schedule(penalty_share=0.5, exchange_margin=3.0, overshoot=0.15, fits_per_constant=3)

    def __init__(
        self,
        start: FittedEquation,
        terms: Sequence[Expression],
        hidden_numbers: Mapping[str, int],
        settings: Settings,
    ) -> None:
        self._problem, self._hidden_numbers, self._settings = start.problem, hidden_numbers, settings
        self._fitter = GuardedFitter(cache(partial(_is_allowed, start.problem)))
        self._rough = replace(self._fitter, steps=_STEPS)
        self._offers = TermValues(list(filter(self._fitter.allows, dict.fromkeys(terms))), start.problem.rows)
        self._products: dict[int, tuple[str, TermValues]] = {}
        self._refused: set[tuple[object, ...]] = set()
        self._visited: set[tuple[str, ...]] = set()
        self._penalty = math.inf
        self.best_by_size: dict[int, FittedEquation] = {}
        self._linearise(start)

    def _linearise(self, fitted: FittedEquation) -> None:
        self._fitted, self._irls = fitted, self._problem.irls(fitted.equation)
        vars(self).pop("_moves", None)

    @property
    def constants(self) -> int:
        return self._size(self._fitted.trees)[1]

    def additions(self, room: int) -> list[Move[TermChange]]:
        return [move for move in self._open_moves(room) if not move.change.dropped]

    def exchanges(self, room: int, penalty: float) -> list[Move[TermChange]]:
        self._penalty = penalty
        return [move for move in self._open_moves(room) if move.change.dropped]

    def take(self, move: Move[TermChange], least_gain: float) -> float:
        change, before = move.change, self._fitted
        # No addition or exchange may lead back to an earlier equation, so the moves cannot circle.
        circles = change.added and tuple(map(form_key, change.apply(before.trees))) in self._visited
        gain = -math.inf
        if not circles and all(map(self._fitter.allows, change.added)):
            start = change.start(before.trees, self._problem.rows, self._irls.weights[change.parameter])
            rough = self._rough.fit(before.likelihood, start, self._problem, _TOLERANCE)
            after = replace(rough, fitter=self._fitter)
            self.fits += 1
            gain = before.fit.loss - after.fit.loss
        if not gain > least_gain:
            self._refused.add(self._key(change))
            return gain
        self._linearise(after)
        self._visited.add(tuple(map(form_key, after.trees)))
        rival = self.best_by_size.get(count := self.constants)
        if count <= self._settings.max_constants and (rival is None or after.fit.loss < rival.fit.loss):
            self.best_by_size[count] = after
        return gain

    def _open_moves(self, room: int) -> Iterator[Move[TermChange]]:
        return (m for m in self._moves if m.constants <= room and self._key(m.change) not in self._refused)

    @cached_property
    def _moves(self) -> list[Move[TermChange]]:
        trees, rows, irls, moves = self._fitted.trees, self._problem.rows, self._irls, []
        length, count = self._size(trees)
        for index, parameter in enumerate(self._fitted.likelihood.parameters):
            if parameter.constant or not irls.weights[index].any():
                continue
            offers = self._offers, self._products_of(index)
            for change, gain in predicted_gains(
                index, trees[index], rows, irls.residuals[index], irls.weights[index], offers, self._penalty
            ):
                if math.isfinite(gain) and all(
                    self._problem.admits_term(index, term) for term in change.added
                ):
                    new_length, new_count = self._size(change.apply(trees))
                    moves.append(Move(change, gain, new_length - length, new_count - count))
        return moves

    def _products_of(self, index: int) -> TermValues:
        tree = self._fitted.trees[index]
        if index not in self._products or self._products[index][0] != form_key(tree):
            products = products_of(tree, self._settings.max_order)
            self._products[index] = form_key(tree), TermValues(products, self._problem.rows)
        return self._products[index][1]

    def _key(self, change: TermChange) -> tuple[object, ...]:
        """Return what tells a change from others, whatever the constants and the order of the terms."""
        terms = terms_of(self._fitted.trees[change.parameter])
        dropped = tuple(form_key(terms[position - 1]) for position in change.dropped)
        return change.parameter, dropped, tuple(map(form_key, change.added))

    def _size(self, trees: Trees) -> tuple[float, int]:
        """Return the description length, and the constants that count against the limit."""
        hidden = sum(self._hidden_numbers.get(name, 0) for name in variables(*trees))
        inputs = len(self._problem.rows.names)
        length = sum(term_length(term, inputs) for tree in trees for term in terms_of(tree))
        count = len(constants(*trees)) + max(hidden - _FREE_HIDDEN_NUMBERS, 0)
        return length + _NATS_PER_HIDDEN_NUMBER * hidden, count


def _is_allowed(problem: FitProblem, term: Expression) -> bool:
    table = problem.table
    # A tie to another parameter extrapolates as that parameter's own terms do.
    if not set(variables(term)) <= set(table.names):
        return True
    return table.is_safe(term) and (problem.is_known_wave(term) or extrapolates_safely(term, table))
