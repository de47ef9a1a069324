"""Equations with their constants fitted, their description length, and the fitters that make them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from eqdisc.discovery.equation import Equation, as_powers, centre_of, has_levels, tie
from eqdisc.discovery.fitting.dispersion import Dispersion, dispersion, is_exact
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.formulas.constants import coefficient_mask, constant_indices, constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import (
    Constant,
    Expression,
    call,
    complexity,
    operands,
    variables,
    walk,
    with_tree,
)
from eqdisc.formulas.length import NATS_PER_CONSTANT, form_length, naming_length
from eqdisc.formulas.simplification import ONE, Scalar, simplify, split_coefficient
from eqdisc.likelihoods import Likelihood
from eqdisc.likelihoods.families import could_be_counts
from eqdisc.likelihoods.links import IDENTITY
from eqdisc.symbolic.catalogue import ModelLabel
from eqdisc.symbolic.fitting.least_squares import Fit, Quadratic, refit
from eqdisc.symbolic.fitting.snapping import LOSS_TOLERANCE, FormulaCheck, Scope, snap, unsnap
from eqdisc.symbolic.library import terms_of

# Rows and steps that are enough to fit an equation that is only there for comparison.
_ROUGH_ROWS, _ROUGH_STEPS = 8000, 12
# In nats. A spread that follows the centre is one of a few usual kinds of noise, and no form from a search.
_RELATIVE_NOISE = 2.0
# The least value of a target that halves the prior odds of counts.
_HALVING_COUNT = 5.0


@dataclass(frozen=True)
class Fitter:
    """Fisher scoring with every constant free, for at most so many steps."""

    steps: int = field(default=25, kw_only=True)

    @property
    def guarded(self) -> bool:
        """Whether its terms had to pass a check, as an approximation's do, and must go on passing it."""
        return False

    def allows(self, term: Expression) -> bool:
        return True

    def fit(
        self,
        likelihood: Likelihood,
        trees: Sequence[Expression],
        problem: FitProblem,
        tolerance: float = LOSS_TOLERANCE,
    ) -> "FittedEquation":
        """Fit until a step would gain less than `tolerance` nats."""
        fit = refit(trees, problem.objective(likelihood), self.steps, tolerance)
        return FittedEquation(likelihood, fit, problem, self)


FREE = Fitter()


@dataclass(frozen=True)
class GuardedFitter(Fitter):
    """Holds the inner constants of any term that the fit would otherwise make fail the `check`."""

    check: FormulaCheck

    @property
    def guarded(self) -> bool:
        return True

    def allows(self, term: Expression) -> bool:
        return self.check(term)

    def fit(
        self,
        likelihood: Likelihood,
        trees: Sequence[Expression],
        problem: FitProblem,
        tolerance: float = LOSS_TOLERANCE,
    ) -> "FittedEquation":
        objective = problem.objective(likelihood)
        free, inner = np.ones(len(constants(*trees)), dtype=bool), ~coefficient_mask(trees)
        indices = constant_indices([term for tree in trees for term in operands(tree, "add")])
        # The whole curvature at the best point is still needed, to say how well each constant is known.
        best: list[Quadratic] = []

        def masked(trial: Sequence[Expression]) -> Quadratic:
            full = objective(trial)
            if not best or full.improves_on(best[0]):
                best[:] = [full]
            return full.restrict(free)

        while True:
            best.clear()
            fit = refit(trees, masked, self.steps, tolerance)
            terms = [split_coefficient(term)[1] for tree in fit.expressions for term in operands(tree, "add")]
            movable = [index[(free & inner)[index]] for index in indices]
            failing = [i for i, term in zip(movable, terms, strict=True) if len(i) and not self.check(term)]
            if not failing or not math.isfinite(fit.loss):
                return FittedEquation(likelihood, replace(fit, curvature=best[0].curvature), problem, self)
            free[np.concatenate(failing)] = False


@dataclass(frozen=True, eq=False)
class FittedEquation:
    """An equation whose constants solve a `problem`. `fit.loss` is its negative log-likelihood there.

    Attributes:
        fitter: How it is fitted again.
        handicap: Nats that count against it beside its description length.
        model: The named model that its centre is, if any.
    """

    likelihood: Likelihood
    fit: Fit
    problem: FitProblem
    fitter: Fitter = FREE
    handicap: float = 0.0
    model: ModelLabel = field(default_factory=ModelLabel)

    @property
    def trees(self) -> tuple[Expression, ...]:
        return self.fit.expressions

    @cached_property
    def equation(self) -> Equation:
        return Equation(self.likelihood, self.trees)

    @property
    def predictor(self) -> Equation:
        """The equation with the training ranges, which it needs to predict outside them."""
        rows = self.problem.rows
        equation = self.equation.trained_on(rows.columns, rows.ranges(self.equation.inputs))
        if self.likelihood.centre_link != IDENTITY or rows.y.all():
            return equation
        at_zero = rows.y[np.broadcast_to(evaluate(self.centre, rows.columns) == 0, rows.y.shape)]
        return replace(equation, exact_zeros=len(at_zero) > 1 and not at_zero.any())

    @property
    def centre(self) -> Expression:
        """The formula that locates the density, in the target's units."""
        is_tied = not set(variables(self.trees[self.likelihood.centre])) <= set(self.problem.rows.names)
        return centre_of(self.likelihood, self.equation.latents if is_tied else self.trees)

    @property
    def complexity(self) -> int:
        return sum(map(complexity, self.trees))

    @property
    def constant_count(self) -> int:
        return len(constants(*self.trees))

    @cached_property
    def is_valid(self) -> bool:
        """Whether the fit is finite, with no pole near the rows, and admitted by the problem."""
        # A factor that snaps to 0 inside a logarithm leaves −inf, at which a loss can still be finite.
        numbers = (node.value for tree in self.trees for node in walk(tree) if isinstance(node, Scalar))
        return (
            all(map(math.isfinite, [self.fit.loss, *numbers]))
            and self._is_safe()
            and self.problem.admits(self.equation)
        )

    def _is_safe(self) -> bool:
        """The centre may have the poles that the rows show, and so may a spread that is tied to it."""
        table, latents = self.problem.table, self.equation.latents
        if all(map(table.is_safe, latents)):
            return True
        others = [
            tree
            for tree in with_tree(self.trees, self.likelihood.centre, ONE)
            if set(variables(tree)) <= set(table.names)
        ]
        return (
            not table.is_safe(self.centre)
            and table.is_safe(self.centre, shown_poles=True)
            and all(map(table.is_safe, others))
            and all(np.isfinite(evaluate(tree, table.columns)).all() for tree in latents)
        )

    @cached_property
    def dispersion(self) -> Dispersion:
        """That of its errors, among rows that are near in its own inputs."""
        return dispersion(self.equation, self.problem, self.equation.inputs)

    @property
    def is_exact(self) -> bool:
        return is_exact(self.equation, self.problem)

    @property
    def is_saturated(self) -> bool:
        """Whether the centre has a constant for each distinct point, so that any form would fit as well."""
        if has_levels(self.centre) or not (inputs := variables(self.centre)):
            return False
        points = np.column_stack([self.problem.rows.sample(_ROUGH_ROWS).columns[name] for name in inputs])
        return len(constants(self.centre)) >= len(np.unique(points, axis=0))

    def discounted(self, discount: float) -> Fit:
        """Return the fit with `discount` rows counted as one."""
        return replace(self.fit, loss=self.fit.loss / discount, curvature=self.fit.curvature / discount)

    @property
    def _logarithmic(self) -> list[bool]:
        return [parameter.logarithmic for parameter in self.likelihood.parameters]

    def _form_length(self, tree: Expression) -> float:
        return form_length(tree) + naming_length(len(self.problem.rows.names), tree)

    @cached_property
    def centre_length(self) -> float:
        """−log p of the centre's form. It counts in the target's units, so that no family shortens it."""
        tree = self.trees[self.likelihood.centre]
        is_logarithm = self._logarithmic[self.likelihood.centre] and variables(tree)
        return self._form_length(simplify(Constant(1.0) * call("exp", tree)) if is_logarithm else tree)

    @cached_property
    def length(self) -> float:
        """−log of its prior, apart from the digits of its constants."""
        others = (tree for index, tree in enumerate(self.trees) if index != self.likelihood.centre)
        centre = (tie(self.likelihood.parameters[self.likelihood.centre].name).name,)
        lengths = (_RELATIVE_NOISE if variables(t) == centre else self._form_length(t) for t in others)
        return self.centre_length + sum(lengths) + NATS_PER_CONSTANT * self.constant_count

    def cost(self, penalty: float = 1.0) -> float:
        """Return its negative log posterior, with `penalty` rows counted as one."""
        if not math.isfinite(self.fit.loss):
            return math.inf
        fit = self.discounted(penalty)
        loss = fit.loss + self._rounding_loss / penalty + self._against_counts
        return loss + fit.digits(self._logarithmic) + self.length + self.handicap

    @cached_property
    def _against_counts(self) -> float:
        """Whole numbers that never come near 0 are more often rounded measurements, whose unit is chance."""
        is_discrete = self.likelihood.density.discrete
        return math.log1p(self.problem.table.y.min() / _HALVING_COUNT) if is_discrete else 0.0

    @cached_property
    def _rounding_loss(self) -> float:
        """What a density loses by giving whole numbers their probabilities, as its rivals for counts do."""
        likelihood, sample = self.likelihood, self.problem.sample(_ROUGH_ROWS)
        if likelihood.density.discrete or likelihood.resolution or not could_be_counts(sample.rows.y):
            return 0.0
        if self.is_exact:
            return 0.0
        latents = self.equation.evaluate(sample.rows.columns, len(sample.rows))
        loss = sample.loss_at(likelihood.rounded(1.0), latents) - sample.loss_at(likelihood, latents)
        return loss * len(self.problem.rows) / len(sample.rows) if math.isfinite(loss) else math.inf

    def scored_on(self, problem: FitProblem) -> "FittedEquation":
        """Return the same constants with their loss on more rows, of which the present ones are a sample."""
        if problem.rows is self.problem.rows:
            return self
        loss = problem.loss(self.equation) if math.isfinite(self.fit.loss) else math.inf
        curvature = self.fit.curvature * len(problem.rows) / len(self.problem.rows)
        fit = Fit(self.trees, loss if math.isfinite(loss) else math.inf, curvature)
        return replace(self, fit=fit, problem=problem)

    def refit(
        self, trees: Sequence[Expression], problem: FitProblem, tolerance: float = LOSS_TOLERANCE
    ) -> "FittedEquation":
        """Fit another spelling of this equation, or to other rows."""
        return self.fitter.fit(self.likelihood, trees, problem, tolerance)

    def snap(self, dispersion: Dispersion, scope: Scope = "pure") -> "FittedEquation":
        """Return the equation fitted in full, with its constants at simple values where the rows allow."""
        # In an equation that only approximates, a round coefficient would be a coincidence.
        exact, penalty = dispersion.design_effect == 1, dispersion.penalty
        trees = []
        for parameter, tree in zip(self.likelihood.parameters, self.trees, strict=True):
            tree = simplify(tree if exact else unsnap(tree))
            trees.append(as_powers(tree) if parameter.logarithmic else tree)
        start = self.refit(trees, self.problem)
        start = start if start.is_valid else self

        def allowed(tree: Expression) -> bool:
            return all(map(self.fitter.allows, terms_of(tree)))

        objective = self.problem.objective(self.likelihood, penalty)
        scope = scope if exact else "exponents"
        fit = snap(start.discounted(penalty), objective, allowed, 3, scope, self._logarithmic)
        snapped = replace(self, fit=Fit(fit.expressions, fit.loss * penalty, fit.curvature * penalty))
        return snapped if snapped.is_valid else start


def rough_fit(likelihood: Likelihood, trees: Sequence[Expression], problem: FitProblem) -> FittedEquation:
    """Fit loosely on a sample of the rows, and score on all."""
    sample = problem.sample(_ROUGH_ROWS)
    tolerance = max(LOSS_TOLERANCE, 1e-4 * len(sample.rows))
    fit = refit(trees, sample.objective(likelihood), _ROUGH_STEPS, tolerance)
    return FittedEquation(likelihood, fit, sample).scored_on(problem)


def constant_equation(likelihood: Likelihood, problem: FitProblem) -> FittedEquation:
    """Return the equation in which no parameter depends on any input."""
    starts = likelihood.start(problem.rows.y)
    return rough_fit(likelihood, [Constant(float(value)) for value in starts], problem)


def cheapest(equations: Sequence[FittedEquation]) -> FittedEquation:
    """Return the equation of least description length, with the rows counted as independent."""
    return min(equations, key=FittedEquation.cost)
