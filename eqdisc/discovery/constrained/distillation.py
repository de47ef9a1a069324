"""Distilling under priors: search with them as a guide, and keep only equations that meet them exactly."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.discovery.assembly.additive import plain_terms
from eqdisc.discovery.assembly.dimensionless import DimensionlessDistiller
from eqdisc.discovery.assembly.distillation import Distillation, Distiller, front_of
from eqdisc.discovery.assembly.noise import with_fresh_spreads
from eqdisc.discovery.constrained.candidates import (
    polynomials,
    posterior_formulas,
    posterior_targets,
    symmetric_sums,
)
from eqdisc.discovery.constrained.problem import ConstrainedFitter, ConstrainedProblem
from eqdisc.discovery.constrained.symmetric_terms import periodic_search
from eqdisc.discovery.equation import Settings
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, Fitter
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.errors import InputError
from eqdisc.formulas.constants import (
    constants,
    freeze_constants,
    index_constants,
    name_constants,
    untie_constants,
)
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import (
    Constant,
    Expression,
    Number,
    Trees,
    add,
    operands,
    substitute,
    variables,
    with_tree,
)
from eqdisc.formulas.simplification import form_key, simplify
from eqdisc.gp import AdditiveGP
from eqdisc.gp.constrained.latent import StructuredLatent
from eqdisc.priors.constraints import FUNCTIONAL
from eqdisc.symbolic.engine import Searcher, SearchTarget
from eqdisc.symbolic.fitting.snapping import unsnap
from eqdisc.symbolic.front import Front
from eqdisc.symbolic.library import terms_of
from eqdisc.symbolic.stepwise import eliminate
from eqdisc.units.transform import UnitTransform

# From fewer rows than this, the priors may tell the GP of places that no row shows.
_FEW_ROWS = 500
# In nats: the most that straying from the GP there can count against an equation.
_MAX_HANDICAP = 200.0
# In nats: how closely rivals are fitted.
_TOLERANCE = 0.3
# In nats, and nats a row: how far the best may trail the GP before polynomials are tried.
_TRAILING, _TRAILING_PER_ROW = 12.0, 0.05
# So many equations are pruned, if they are within the nats that dropping a term or two could save.
_FINALISTS, _PRUNING_GAIN = 3, 10.0
# No refit could do without a term whose coefficient lies this many standard errors from zero.
_CLEAR = 10.0


def distil(
    model: AdditiveGP, problem: FitProblem, latents: Array, search: Searcher, settings: Settings
) -> Distillation:
    """Distil a GP, given its latents in the problem's rows, and hold the equations to any constraints."""
    if not isinstance(problem, ConstrainedProblem):
        return Distiller(model, problem, problem.irls_at(model.likelihood_, latents), search, settings).run()
    constraints = problem.constraints
    constraint_set, centre = constraints.constraint_set, constraints.likelihood.centre
    if constraint_set.by_transform:
        return _distiller(model, problem, latents, search, settings).run()
    search = partial(periodic_search, search, constraint_set.latents[centre].periods)
    remainder = problem
    if any(latent.has_known_part for latent in constraint_set.latents):
        remainder = replace(problem, known=tuple(map(freeze_constants, constraints.known)))
    guided = _distiller(model, remainder, latents, search, replace(settings, any_family=False)).run()
    problem = replace(problem, serial=guided.front.current.problem.serial)
    latent = model.fitted_.posterior.latents[centre]
    assert isinstance(latent, StructuredLatent)
    targets = posterior_targets(latent, constraints) if len(problem.rows) < _FEW_ROWS else []
    with progress.step("Holding the equations to the priors"):
        feasible = _FeasibleEquations(problem, guided, targets, settings.max_constants)
        for fitted in [*guided.front, *guided.unsnapped]:
            if fitted.model:
                feasible.offer_named_model(fitted)
            feasible.offer(
                tuple(map(untie_constants, fitted.trees)) if fitted.model else fitted.trees, fitted.fitter
            )
        for target in targets:
            feasible.offer_posterior_formulas(target, search, remainder)
        feasible.offer_polynomials(problem.loss_at(constraints.likelihood, latents))
        return replace(guided, front=feasible.front())


def _distiller(
    model: AdditiveGP, problem: ConstrainedProblem, latents: Array, search: Searcher, settings: Settings
) -> Distiller:
    irls, transform = problem.irls_at(model.likelihood_, latents), model.schema_.transform
    if isinstance(transform, UnitTransform):
        target = problem.constraints.constraint_set.setting.target
        return DimensionlessDistiller(model, problem, irls, search, settings, transform, target)
    return Distiller(model, problem, irls, search, settings)


class _FeasibleEquations:
    """Completes formulas with their known and required parts, and keeps those that can meet the rest.

    Args:
        guided: The distillation that had the constraints only as a penalty.
        targets: The GP's centre across the priors' range, if equations are to be compared with it.
    """

    def __init__(
        self,
        problem: ConstrainedProblem,
        guided: Distillation,
        targets: Sequence[SearchTarget],
        max_constants: int,
    ) -> None:
        self._problem, self._constraints = problem, problem.constraints
        self._likelihood, self._centre = problem.constraints.likelihood, problem.constraints.likelihood.centre
        self._guided, self._targets, self._max_constants = guided, targets, max_constants
        self._seen: set[tuple[str, ...]] = set()
        self._equations: list[FittedEquation] = []

    def offer(self, trees: Trees, fitter: Fitter = FREE, spare: int = 0) -> None:
        """Try formulas that lack the known parts, as they are and in a few other shapes.

        Args:
            spare: So many constants are tried in any case.
        """
        # The priors may decide many of the constants, but seldom most.
        limit = max(min(2 * self._max_constants, len(self._problem.rows)), spare)
        for variant in dict.fromkeys([trees, _with_intercepts(trees), self._anchor(trees)]):
            if len(constants(*variant)) <= limit and (key := tuple(map(form_key, variant))) not in self._seen:
                self._seen.add(key)
                latents = tuple(
                    known + tree for known, tree in zip(self._constraints.known, variant, strict=True)
                )
                for option in self._with_required(latents):
                    self._equations += self._fit(option, fitter)

    def offer_named_model(self, named: FittedEquation) -> None:
        """Try a named model, which keeps its name unless the constraints decide one of its constants."""
        for fitted in self._fit(named.trees, FREE):
            if fitted.constant_count == named.constant_count:
                self._equations.append(
                    replace(fitted, model=named.model, handicap=fitted.handicap + named.handicap)
                )

    def offer_posterior_formulas(self, target: SearchTarget, search: Searcher, remainder: FitProblem) -> None:
        """Try formulas for the GP's centre, also after a fit to the rows, and sums of symmetric terms."""
        has_known_part = self._constraints.constraint_set.latents[self._centre].has_known_part
        for formula in posterior_formulas(target, self._constraints, search):
            self.offer(trees := self._with_centre(formula))
            start = trees if has_known_part else with_fresh_spreads(self._likelihood, trees, self._problem)
            if (fitted := FREE.fit(self._likelihood, start, remainder)).is_valid:
                self.offer(fitted.snap(self._guided.dispersion).trees)
        for formula in symmetric_sums(self._constraints):
            self.offer(self._with_centre(formula))

    def offer_polynomials(self, gp_loss: float) -> None:
        """Try ever longer polynomials, for as long as no equation comes near the GP."""
        enough = gp_loss + _TRAILING + _TRAILING_PER_ROW * len(self._problem.rows)
        tree = self._guided.front.current.trees[self._centre]
        for polynomial in polynomials(self._constraints, tree, self._max_constants):
            if any(fitted.fit.loss < enough for fitted in self._equations):
                return
            # It starts at 0, about which the spread of a close fit would be a hopeless start.
            trees = with_fresh_spreads(self._likelihood, self._with_centre(polynomial), self._problem)
            self.offer(trees, spare=4 * self._max_constants)

    def front(self) -> Front[FittedEquation]:
        """Return the front of those within the limit, after the best have lost their idle terms."""
        ranked = sorted(
            (f for f in self._equations if f.constant_count <= self._max_constants), key=self._cost
        )
        if not ranked:
            raise InputError(
                f"No formula of at most {self._max_constants} constants keeps {self._constraints}. Raise "
                "max_constants, state an Operator as a Residual, or use AdditiveGP, which does keep them."
            )
        reach = self._cost(ranked[0]) + _PRUNING_GAIN
        finalists = [f for f in ranked[:_FINALISTS] if not f.fitter.guarded and self._cost(f) < reach]
        pruned = [eliminate(fitted, self._without_a_term, self._cost) for fitted in finalists]
        return front_of([*ranked, *pruned], self._guided.dispersion.penalty)

    def _cost(self, fitted: FittedEquation) -> float:
        return fitted.cost(self._guided.dispersion.penalty)

    def _with_centre(self, formula: Expression) -> Trees:
        return with_tree(self._guided.front.current.trees, self._centre, formula)

    def _fit(self, trees: Trees, fitter: Fitter) -> list[FittedEquation]:
        """Return the equation with constants that meet the constraints, or none."""
        fitted = ConstrainedFitter(fitter).fit(self._likelihood, trees, self._problem, _TOLERANCE)
        if not fitted.is_valid or self._constraints.missing(fitted.trees):
            return []
        return [replace(fitted, handicap=sum(self._misfit(fitted, target) for target in self._targets))]

    def _misfit(self, fitted: FittedEquation, target: SearchTarget) -> float:
        """A few rows can barely pay for a formula, although with the priors they may leave no doubt of it."""
        remainder = fitted.equation.latents[self._centre] - self._constraints.known[self._centre]
        ranges = self._problem.rows.ranges(variables(remainder))
        medians = {name: np.full(len(target.sd), median) for name, (_, median, _) in ranges.items()}
        misfit = np.mean(
            ((evaluate(remainder, {**medians, **target.columns}) - target.values) / target.sd) ** 2
        )
        return float(np.nan_to_num(misfit, nan=np.inf).clip(0, _MAX_HANDICAP))

    def _without_a_term(self, fitted: FittedEquation) -> Iterator[FittedEquation]:
        """Yield the refits without each term that is neither known nor clearly needed."""
        for index, (tree, known) in enumerate(zip(fitted.trees, self._constraints.known, strict=True)):
            terms = operands(tree, "add")
            first = 0 if known == Number(0.0) else len(operands(known, "add"))
            for dropped in range(first, len(terms)):
                if len(terms) > 1 and not _is_clear(fitted, terms[dropped]):
                    shorter = add(*terms[:dropped], *terms[dropped + 1 :])
                    yield from self._fit(with_tree(fitted.trees, index, shorter), FREE)

    def _with_required(self, trees: Trees, tries: int = 3) -> Iterator[Trees]:
        """Yield the formulas with a term for each required component that they lack."""
        if not (missing := self._constraints.missing(trees)):
            yield trees
            return
        index, inputs = missing[0].output.index, missing[0].inputs
        setting, parameter = self._constraints.constraint_set.setting, self._likelihood.parameters[index].name
        terms = list(plain_terms([inputs], setting.schema))
        for component in self._guided.components:
            if component.parameter == parameter and set(component.inputs) == set(inputs):
                terms += [term for formula in component.formulas for term in terms_of(formula)]
        suggested = self._problem.suggested_terms(index, terms)
        terms = [term for term in suggested if set(variables(term)) >= set(inputs)]
        for term in terms[:tries]:
            size = 0.01 * setting.scales[index] / (evaluate(term, self._problem.rows.columns).std() or 1.0)
            longer = with_tree(trees, index, trees[index] + Constant(size) * term)
            if len(self._constraints.missing(longer)) < len(missing):
                yield from self._with_required(longer, 1)

    def _anchor(self, trees: Trees) -> Trees:
        """Write f as f(x₀) + Σ (t(x) − t(x₀)) where one value f(x₀) is known, so that any term t can stay."""
        anchored: dict[int, Expression] = {}
        for constraint in self._constraints.constraint_set.constraints:
            index, one_site = constraint.output.index, all(len(x) == 1 for x in constraint.table.values())
            if constraint.fixes_value and constraint.output.is_latent and one_site and index not in anchored:
                site: dict[str, Expression] = {
                    name: Number(float(x[0])) for name, x in constraint.table.items()
                }
                value = -substitute(constraint.formula, {**site, FUNCTIONAL.name: Number(0.0)})
                terms = operands(name_constants(trees)[index], "add")
                terms = tuple(term for term in terms if site.keys() & set(variables(term)))
                anchored[index] = add(value, *(term - substitute(term, site) for term in terms))
        return tuple(anchored.get(index, tree) for index, tree in enumerate(trees))


def _is_clear(fitted: FittedEquation, term: Expression) -> bool:
    if not isinstance(coefficient := operands(term, "mul")[0], Constant):
        return False
    error = fitted.fit.standard_errors[index_constants(fitted.trees)[1].index(coefficient)]
    return bool(abs(coefficient.value) > _CLEAR * error)


def _with_intercepts(trees: Trees) -> Trees:
    """Return the formulas with their round numbers free again, since those may leave the priors no room."""
    freed = [simplify(unsnap(tree)) for tree in trees]
    return tuple(
        tree if any(isinstance(term, Constant) for term in operands(tree, "add")) else Constant(0.0) + tree
        for tree in freed
    )
