"""From a fitted GP to a front of whole equations, and the choice of one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from eqdisc import progress
from eqdisc.discovery.assembly.additive import AdditiveAssembler, suggest
from eqdisc.discovery.assembly.equivalence import has_same_form
from eqdisc.discovery.assembly.joint import JointSearch, can_search_jointly, joint_inputs
from eqdisc.discovery.assembly.noise import best_noise, is_replaceable, with_plainest_family
from eqdisc.discovery.assembly.reparameterisation import reparameterisations
from eqdisc.discovery.assembly.serial import SerialContest
from eqdisc.discovery.equation import Settings, has_levels
from eqdisc.discovery.fitting.dispersion import Dispersion
from eqdisc.discovery.fitting.fitted import FittedEquation, cheapest, constant_equation
from eqdisc.discovery.fitting.problem import FitProblem, IRLSProblem
from eqdisc.discovery.search.components import Distilled, numeric_inputs, search_components, strong_triples
from eqdisc.discovery.search.origins import search_from_origins
from eqdisc.discovery.search.targets import MAX_JOINT_INPUTS
from eqdisc.formulas.constants import constants
from eqdisc.formulas.expression import variables
from eqdisc.symbolic.engine import Searcher
from eqdisc.symbolic.front import Front, pareto_front
from eqdisc.symbolic.library import terms_of

if TYPE_CHECKING:
    from eqdisc.gp import AdditiveGP

_FINALISTS = 4
# Terms that are enough for one Gram matrix.
_PLAIN_INPUTS = 100
# In nats.
_SHORTER = 4.0
_COUNTED_ROWS = 1000
# In nats. Snapping can shorten an equation by about this much, and so change the order of near rivals.
_SNAP_GAIN = 12.0
# In nats. A rival that the best beats by less than this is listed even if it is no shorter.
_CLOSE = 6.0


@dataclass(frozen=True)
class Distillation:
    """The formulas of each component, and the front of equations.

    Attributes:
        unsnapped: The best equations before any constant snapped, which a prior may not allow.
    """

    components: list[Distilled]
    front: Front[FittedEquation]
    dispersion: Dispersion
    unsnapped: Sequence[FittedEquation]


@dataclass(frozen=True)
class Distiller:
    """The stages from a GP to an equation, on the GP's training rows.

    Attributes:
        irls: The problem about the GP's fit.
    """

    model: "AdditiveGP"
    problem: FitProblem
    irls: IRLSProblem
    search: Searcher
    settings: Settings

    def run(self) -> Distillation:
        components = self._search_components()
        with progress.step("Joining the terms"):
            equations = self._sums(components)
            additive = cheapest(equations)
            equations += self._reparameterisations(additive)
        equations += self._joint_equations(additive)
        equations += self._other_noise(additive)
        with progress.step("Refitting"):
            return self._choose(components, self._serial_equations(components, equations) or equations)

    def _serial_equations(
        self, components: list[Distilled], equations: list[FittedEquation]
    ) -> list[FittedEquation]:
        model = self.model
        # An input that the errors' drift hid from the GP may show in their innovations.
        inputs = [(name,) for name in numeric_inputs(model.schema_)[:_PLAIN_INPUTS]]
        centre = model.likelihood_.parameters[model.likelihood_.centre].name
        sets = [*interactions(model), *((centre, names) for names in inputs)]
        suggestions = suggest(model.likelihood_, sets, components, model.schema_)
        return SerialContest(equations, model.likelihood_, suggestions, self.settings).equations()

    def _search_components(self) -> list[Distilled]:
        model, irls = self.model, in_groups(self.model, self.problem, self.irls)
        return search_components(
            model.components_, model.schema_, model.likelihood_, self.problem.rows, irls, self.search
        )

    def _sums(self, components: list[Distilled]) -> list[FittedEquation]:
        likelihood, schema, problem = self.model.likelihood_, self.model.schema_, self.problem
        suggestions = suggest(likelihood, [*interactions(self.model), *self._triples()], components, schema)
        hidden = {column.name: column.vertical.fitted_numbers for column in schema.columns if column.vertical}
        assembler = AdditiveAssembler(
            likelihood, suggestions, hidden, self.search, self.settings, problem.table
        )
        return [constant_equation(likelihood, problem), *assembler.equations(problem, self.irls)]

    def _triples(self) -> list[tuple[str, tuple[str, ...]]]:
        """Return the triples of inputs that the GP left in each parameter, other than a spread."""
        triples = []
        gradients = self.irls.residuals * self.irls.weights
        for parameter, gradient in zip(self.model.likelihood_.parameters, gradients, strict=True):
            if self.settings.max_order > 1 and not parameter.spread:
                shares = self._shares(parameter.name)
                inputs = sorted(numeric_inputs(self.model.schema_), key=lambda name: -shares.get(name, 0))
                triples += [
                    (parameter.name, names) for names in strong_triples(self.problem.rows, inputs, gradient)
                ]
        return triples

    def _shares(self, parameter: str) -> dict[str, float]:
        """Return the summed Sobol indices of the components that each input is in."""
        shares: dict[str, float] = defaultdict(float)
        for component in self.model.components_:
            for name in component.inputs if component.parameter == parameter else ():
                shares[name] += component.share.own
        return dict(shares)

    def _can_rewrite(self, additive: FittedEquation) -> bool:
        """Tell whether the best sum may be written anew, about a centre in the target's units.

        That would have to find any known part again. An approximation would lose its checked terms, and the
        spreads that were chosen with them.
        """
        return not self.problem.known and not additive.fitter.guarded

    def _reparameterisations(self, additive: FittedEquation) -> list[FittedEquation]:
        return reparameterisations(additive, self.search) if self._can_rewrite(additive) else []

    def _joint_equations(self, additive: FittedEquation) -> list[FittedEquation]:
        any_family = self.settings.any_family
        if self.problem.known or not can_search_jointly(additive.likelihood, any_family):
            return []
        if not (inputs := self._joint_inputs(additive)):
            return []
        with progress.step("Searching for one formula of all the inputs"):
            equations = self._joint_search(additive, inputs).equations(self.irls)
        # A sum keeps its terms, which match the GP's components, unless another spelling is clearly shorter.
        equations = [
            f
            for f in equations
            if f.model or f.cost() < additive.cost() - _SHORTER or not has_same_form(f, additive)
        ]
        fitter = additive.fitter
        # They are held to the standard of an approximation, unless one of them explains all.
        if not equations or not fitter.guarded or cheapest(equations).dispersion.design_effect == 1:
            return equations
        allowed = (fitted for fitted in equations if all(map(fitter.allows, terms_of(fitted.centre))))
        return [replace(fitted, fitter=fitter) for fitted in allowed]

    def _joint_inputs(self, additive: FittedEquation) -> tuple[str, ...]:
        likelihood = additive.likelihood
        shares = self._shares(likelihood.parameters[likelihood.centre].name)
        for name in variables(additive.centre):
            # An input that the GP missed counts as one of middling importance.
            shares.setdefault(name, 1 / MAX_JOINT_INPUTS)
        if not variables(additive.centre):
            # What a sum cannot say of the centre, as of a product of signed inputs, passes for a spread.
            spreads = (self._shares(p.name) for p in likelihood.parameters if p.spread)
            shares = shares | {name: share for spread in spreads for name, share in spread.items()}
        inputs = joint_inputs(additive, self.irls, shares, numeric_inputs(self.model.schema_))
        must_be_additive = self.settings.max_order == 1 and len(inputs) > 1
        return () if must_be_additive else inputs

    def _joint_search(self, additive: FittedEquation, inputs: tuple[str, ...]) -> JointSearch:
        return JointSearch(additive, inputs, partial(search_from_origins, self.search), self.settings)

    def _snap(self, fitted: FittedEquation, dispersion: Dispersion) -> FittedEquation:
        return fitted.snap(dispersion)

    def _other_noise(self, additive: FittedEquation) -> list[FittedEquation]:
        likelihood, any_family = additive.likelihood, self.settings.any_family
        has_choice = likelihood.is_plain_density or (any_family and is_replaceable(likelihood))
        if not self._can_rewrite(additive) or not has_choice:
            return []
        best = best_noise(additive, additive.centre, any_family)
        return [best] if best else []

    @cached_property
    def _distinct_rows(self) -> int:
        rows = self.problem.rows.sample(_COUNTED_ROWS)
        return len(np.unique(np.column_stack([rows.matrix, rows.y]), axis=0))

    def _cannot_interpolate(self, fitted: FittedEquation) -> bool:
        """A density has no bound at a centre that passes through the rows, so a constant needs two."""
        if not fitted.likelihood.is_plain_density or has_levels(fitted.centre) or self.problem.constrained:
            return True
        return 2 * len(constants(fitted.centre)) <= self._distinct_rows

    def _choose(self, components: list[Distilled], equations: list[FittedEquation]) -> Distillation:
        """Rank the equations within the limit, at the penalty that the closest implies, and snap the best."""
        if self.settings.any_family:
            equations = list(map(with_plainest_family, equations))
        equations = [equations[0], *filter(self._cannot_interpolate, equations[1:])]
        dispersion, limit = cheapest(equations).dispersion, self.settings.max_constants

        def cost(fitted: FittedEquation) -> float:
            return fitted.cost(dispersion.penalty)

        ranked = sorted(
            [fitted for fitted in equations if fitted.constant_count <= limit] or equations[:1], key=cost
        )
        reach = cost(ranked[0]) + _SNAP_GAIN
        for index, fitted in enumerate(ranked[:_FINALISTS]):
            # An approximation has no round numbers to find, and a named model has its own constants.
            if not fitted.fitter.guarded and not fitted.model and cost(fitted) < reach:
                snapped = self._snap(fitted, dispersion)
                ranked[index] = snapped if snapped.constant_count <= limit else fitted
        front = front_of(ranked, dispersion.penalty)
        return Distillation(components, front, dispersion, sorted(equations, key=cost)[:_FINALISTS])


def interactions(model: "AdditiveGP") -> list[tuple[str, tuple[str, ...]]]:
    """Return the parameter and the inputs of each component."""
    return [(component.parameter, component.inputs) for component in model.components_]


def in_groups(model: "AdditiveGP", problem: FitProblem, irls: IRLSProblem) -> IRLSProblem:
    """Return an IRLS problem in the latents as one in the functions that the GP's components add up to."""
    arrays = irls.latents, irls.residuals, irls.weights
    return IRLSProblem(
        *model.schema_.transform.irls_in_groups(model.likelihood_, problem.rows.columns, *arrays)
    )


def front_of(equations: Iterable[FittedEquation], penalty: float) -> Front[FittedEquation]:
    """Return, simplest first, the Pareto front and the near rivals of the cheapest, which is chosen."""
    costs = {fitted: fitted.cost(penalty) for fitted in equations}
    distinct: list[FittedEquation] = []
    for fitted in sorted(costs, key=costs.__getitem__):
        if not any(has_same_form(fitted, other) for other in distinct):
            distinct.append(fitted)
    chosen = distinct[0]
    ranked = sorted(distinct, key=lambda fitted: (fitted.complexity, fitted.fit.loss))
    optimal, reach = pareto_front(ranked, lambda fitted: fitted.fit.loss), costs[chosen] + _CLOSE
    shown = [fitted for fitted in ranked if fitted in optimal or costs[fitted] < reach]
    return Front(shown, shown.index(chosen))
