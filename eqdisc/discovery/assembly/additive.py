"""Joining the components' formulas into equations that are sums of terms on the links' scales."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import Schema
from eqdisc.discovery.assembly.approximation import MAX_ROWS, approximations
from eqdisc.discovery.assembly.noise import with_fresh_spreads
from eqdisc.discovery.equation import Equation, Settings, has_levels
from eqdisc.discovery.fitting.dispersion import Dispersion
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, GuardedFitter, rough_fit
from eqdisc.discovery.fitting.problem import FitProblem, IRLSProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.search.components import Distilled
from eqdisc.discovery.search.targets import binned_target
from eqdisc.formulas.constants import constants
from eqdisc.formulas.evaluation import evaluate, jacobian
from eqdisc.formulas.expression import Expression, Level, Trees, Variable, add, multiply, operands, variables
from eqdisc.formulas.simplification import form_key
from eqdisc.likelihoods import Likelihood
from eqdisc.symbolic.engine import Searcher
from eqdisc.symbolic.evidence import shortlist
from eqdisc.symbolic.fitting.snapping import FormulaCheck
from eqdisc.symbolic.library import (
    LibrarySelection,
    TermLibrary,
    bundles_of,
    products_of,
    split_terms,
    terms_of,
)

# For each parameter, the formulas from which its terms are taken.
Suggestions = Sequence[Sequence[Expression]]

# Interactions with a category of more levels would crowd out everything else.
_MAX_LEVELS_IN_PRODUCTS = 40
# The front shows about this many of the shorter equations.
_FRONT = 10
_ROUNDS = 3
# About what fifteen components offer.
_MANY_FORMULAS = 120
# In nats a row, and the rows that are enough to tell.
_HOPELESS, _START_ROWS = 1.0, 4000
# Where more of the error than this is systematic, the rows may follow an exact law that is not a sum.
_MOSTLY_NOISE = 0.5
# In nats. The chosen equation is fitted more closely later.
_TOLERANCE = 0.2


def plain_terms(input_sets: Iterable[Sequence[str]], schema: Schema) -> Iterator[Expression]:
    """Yield the terms that need no search: each input or level alone, and their products in each set."""
    for inputs in input_sets:
        factors = [_plain_factors(name, schema) for name in inputs]
        yield from (factor for options in factors for factor in options)
        if len(inputs) > 1 and math.prod(map(len, factors)) <= _MAX_LEVELS_IN_PRODUCTS:
            yield from (multiply(*chosen) for chosen in product(*factors))


def _plain_factors(name: str, schema: Schema) -> list[Expression]:
    if (labels := schema[name].categories) is None:
        return [Variable(name)]
    return [Level(name, code, label) for code, label in enumerate(labels)]


def suggest(
    likelihood: Likelihood,
    interactions: Sequence[tuple[str, tuple[str, ...]]],
    distilled: Sequence[Distilled],
    schema: Schema,
) -> Suggestions:
    """Return the searched formulas and the plain terms of each parameter.

    Args:
        interactions: A parameter's name, and inputs that act on it together.
    """
    suggestions = []
    for name in (parameter.name for parameter in likelihood.parameters):
        searched = [f for component in distilled if component.parameter == name for f in component.formulas]
        input_sets = [inputs for parameter, inputs in interactions if parameter == name]
        suggestions.append([*searched, *plain_terms(input_sets, schema)])
    return suggestions


def with_present_terms(suggestions: Suggestions, trees: Trees, max_order: int) -> list[list[Expression]]:
    """Return the suggestions together with an equation's own terms, and with their products."""
    return [
        [*terms_of(tree), *formulas, *products_of(tree, max_order)]
        for tree, formulas in zip(trees, suggestions, strict=True)
    ]


def term_selection(
    suggestions: Suggestions, problem: FitProblem, irls: IRLSProblem, safe: FormulaCheck
) -> LibrarySelection:
    """Return the choice among each parameter's suggested terms, in the IRLS problem."""

    def library(index: int, formulas: Sequence[Expression]) -> TermLibrary:
        def allowed(term: Expression) -> bool:
            return safe(term) and problem.admits_term(index, term)

        terms = (term for formula in formulas for term in split_terms(formula))
        formulas = [*formulas, *problem.suggested_terms(index, terms)]
        bundles = (bundle for formula in formulas for bundle in bundles_of(formula))
        design = partial(irls_design, problem.rows, irls.responses[index], irls.weights[index])
        if problem.serial:
            design = partial(_whitened_design, problem.rows, irls, index)
        return TermLibrary(bundles, design, len(problem.rows.names), allowed)

    return LibrarySelection([library(index, formulas) for index, formulas in enumerate(suggestions)])


def irls_design(
    rows: Rows, response: Array, weights: Array, terms: Sequence[Expression]
) -> Iterator[tuple[Array, Array]]:
    """Yield a library's `DesignChunks`, in the rows that have any weight."""
    if len(used := np.flatnonzero(weights > 0)) < len(rows):
        rows, response, weights = rows.take(used), response[used], weights[used]
    ends = np.cumsum([0, *(1 + len(constants(term)) for term in terms)])
    for index, chunk in rows.chunks():
        design = np.empty((ends[-1] + 1, len(chunk)))
        for term, start, stop in zip(terms, ends[:-1], ends[1:], strict=True):
            design[start], design[start + 1 : stop] = jacobian(term, chunk.columns)
        design[-1] = response[index]
        yield design, weights[index]


def _whitened_design(
    rows: Rows, irls: IRLSProblem, index: int, terms: Sequence[Expression]
) -> Iterator[tuple[Array, Array]]:
    """Yield the `irls_design` of generalised least squares, under the dependence of the present residuals."""
    order = rows.order[irls.weights[index, rows.order] > 0]
    residuals, weights = irls.residuals[index, order], irls.weights[index, order]
    process = rows.process(errors := residuals * np.sqrt(weights), order)
    variance = np.sum(process.whiten(errors) ** 2) / max(len(order), 1) + 1e-300
    rows = rows.take(order)
    chunks = irls_design(rows, irls.responses[index, order], weights, terms)
    for (chunk, _), (design, part) in zip(rows.chunks(), chunks, strict=True):
        # Over the intercept's own filtered column, the intercept is again a column of ones.
        intercept = process[chunk].whiten(np.sqrt(part))
        yield process[chunk].whiten(design * np.sqrt(part)) / intercept, intercept**2 / variance


@dataclass(frozen=True)
class _Path:
    """Ever longer sums, of which the last is the best, and the `rivals` that are about as good as that."""

    steps: list[Trees]
    rivals: list[Trees]


class AdditiveAssembler:
    """Chooses and fits sums of terms.

    Args:
        hidden_numbers: For each derived input, how many fitted numbers its definition holds.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        suggestions: Suggestions,
        hidden_numbers: Mapping[str, int],
        search: Searcher,
        settings: Settings,
        table: Rows,
    ) -> None:
        self._likelihood, self._suggestions, self._hidden_numbers = likelihood, suggestions, hidden_numbers
        self._search, self._settings = search, settings
        self._formula_count = sum(map(len, suggestions))
        self._is_safe = cache(table.is_safe)

    def equations(self, problem: FitProblem, irls: IRLSProblem) -> list[FittedEquation]:
        """Return sums from the shortest to the best, given the IRLS problem about the GP's fit."""
        crowded = self._formula_count > _MANY_FORMULAS
        if crowded and len(problem.rows) > 2 * MAX_ROWS:
            # So many formulas seldom hide a short law. A sample tells, at a fraction of the cost.
            sample, sample_irls = problem.sample(MAX_ROWS), irls.take(problem.rows.sample_index(MAX_ROWS))
            best = self._fit(self._select(self._suggestions, sample, sample_irls, 1.0).steps[-1], sample)
            if self._follows_no_law(best, sample_irls):
                return self._approximate(problem, best)
        path = self._select(self._suggestions, problem, irls, 1.0)
        best = self._fit(path.steps[-1], problem)
        if not best.is_valid or (crowded and self._follows_no_law(best, irls)):
            return self._approximate(problem, best)
        path, best, tried = self._relinearise(path, best)
        # Only now is it clear whether what the first choice left was a term of the wrong form.
        if self._follows_no_law(best, irls):
            return self._approximate(problem, best)
        rivals = [self._fit(trees, problem) for trees in path.rivals]
        shown = np.unique(np.linspace(0, len(path.steps) - 2, _FRONT).round().astype(int))
        shorter = [rough_fit(self._likelihood, path.steps[index], problem) for index in shown if index > 0]
        return [fitted for fitted in [*tried, *rivals, *shorter] if fitted.is_valid]

    def _select(
        self, suggestions: Suggestions, problem: FitProblem, irls: IRLSProblem, penalty: float
    ) -> _Path:
        selection = term_selection(suggestions, problem, irls, self._is_safe)
        steps = selection.path(self._settings.max_constants, penalty)
        return _Path(steps, selection.rivals(penalty))

    def _fit(self, trees: Trees, problem: FitProblem) -> FittedEquation:
        # Spreads that were chosen about a much closer fit of the centre can be a hopeless start.
        sample = problem.sample(_START_ROWS)
        fresh = with_fresh_spreads(self._likelihood, trees, sample)
        losses = [
            sample.loss(Equation(self._likelihood, start)) / len(sample.rows) for start in (trees, fresh)
        ]
        start = trees if losses[0] < losses[1] + _HOPELESS else fresh
        fitted = GuardedFitter(self._is_safe).fit(self._likelihood, start, problem, _TOLERANCE)
        return replace(fitted, fitter=FREE)

    def _relinearise(
        self, path: _Path, best: FittedEquation
    ) -> tuple[_Path, FittedEquation, list[FittedEquation]]:
        """Select again about the best equation, whose weights and residuals may differ from the GP's.

        Returns:
            The path to the best equation, that equation, and all that were fitted.
        """
        problem, dispersion, tried = best.problem, best.dispersion, [best]
        for turn in range(_ROUNDS):
            irls = problem.irls(best.equation)
            suggestions = with_present_terms(self._suggestions, best.trees, self._settings.max_order)
            if turn == 0 and dispersion.systematic < _MOSTLY_NOISE:
                for index, tree in enumerate(best.trees):
                    suggestions[index] += self._partial_residual_formulas(tree, problem.rows, irls, index)
            new_path = self._select(suggestions, problem, irls, dispersion.penalty)
            if list(map(form_key, new_path.steps[-1])) == list(map(form_key, best.trees)):
                return new_path, best, tried
            tried.append(fitted := self._fit(new_path.steps[-1], problem))
            if not fitted.is_valid or fitted.cost(dispersion.penalty) > best.cost(dispersion.penalty) - 1:
                break
            path, best = new_path, fitted
        return path, best, tried

    def _partial_residual_formulas(
        self, tree: Expression, rows: Rows, irls: IRLSProblem, index: int
    ) -> Iterator[Expression]:
        """Search again for each curve whose form is in doubt, in the rows with the other terms taken out.

        With correlated inputs, that curve is known far better than the GP's component was.
        """
        curves: dict[str, list[Expression]] = {}
        for term in operands(tree, "add"):
            if len(names := variables(term)) == 1 and not has_levels(term):
                curves.setdefault(names[0], []).append(term)
        for name, terms in curves.items():
            if len(constants(curve := add(*terms))) <= 1:
                continue
            if target := binned_target(rows, [name], irls.residuals[index], irls.weights[index]):
                target = replace(target, values=target.values + evaluate(curve, target.columns))
                yield from (candidate.expression for candidate in shortlist(self._search(target)))

    def _follows_no_law(self, best: FittedEquation, irls: IRLSProblem) -> bool:
        """Tell whether a choice of terms ran out of room, leaves a pattern, or trails the GP."""
        if not best.is_valid:
            return True
        full = best.constant_count >= self._settings.max_constants - 1
        # On its own rows the GP gains by chance too, but less than a nat for each formula that it offers.
        gp_loss = best.problem.loss_at(self._likelihood, irls.latents)
        trails = best.fit.loss - gp_loss > max(self._formula_count, _MANY_FORMULAS)
        leaves_pattern = best.dispersion.design_effect > 1
        return (full or trails or leaves_pattern) and best.dispersion.systematic < _MOSTLY_NOISE

    def _approximate(self, problem: FitProblem, best: FittedEquation) -> list[FittedEquation]:
        penalty = (best.dispersion if best.is_valid else Dispersion()).penalty
        formulas = [formula for formulas in self._suggestions for formula in formulas]
        return approximations(
            self._likelihood, formulas, problem, self._hidden_numbers, self._settings, penalty
        )
