"""From a fitted GP to a front of whole equations, and the choice of one."""

from dataclasses import dataclass
from typing import Any

from eqdisc import progress
from eqdisc.discovery import additive, whole
from eqdisc.discovery.components import Distilled, Searcher, distil_components
from eqdisc.discovery.dispersion import dispersion
from eqdisc.discovery.front import Fitted, pareto
from eqdisc.discovery.noise import centre_place
from eqdisc.discovery.rows import Rows, Working
from eqdisc.symbolic.expression import Constant, constants


@dataclass(frozen=True)
class Settings:
    """What the user chose. `any_family` lets the equation leave the GP's family."""

    max_order: int
    max_constants: int
    any_family: bool


@dataclass(frozen=True)
class Distillation:
    """The formulas of each component, the front of equations, and the one chosen from it."""

    components: list[Distilled]
    front: list[Fitted]
    chosen: Fitted
    dispersion: float


def constant_equation(likelihood: Any, rows: Rows) -> Fitted:
    """Return the equation in which no parameter depends on any input."""
    return Fitted.roughly(likelihood, [Constant(float(value)) for value in likelihood.start(rows.y)], rows)


def _additive(
    model: Any, distilled: list[Distilled], rows: Rows, working: Working, settings: Settings
) -> list[Fitted]:
    likelihood = model.likelihood_
    formulas = additive.suggestions(likelihood, model.components_, distilled, model.schema_)
    limits = settings.max_constants, settings.max_order
    return [
        constant_equation(likelihood, rows),
        *additive.additive_equations(likelihood, formulas, rows, working, *limits),
    ]


def choose(equations: list[Fitted], max_constants: int) -> tuple[Fitted, float]:
    """Return the equation with the shortest description, and the dispersion at which it has it."""
    closest = min(equations, key=lambda one: one.cost(1.0))
    discount = dispersion(closest.equation, closest.rows)
    allowed = [one for one in equations if len(constants(*one.trees)) <= max_constants] or equations[:1]
    ranked = sorted(allowed, key=lambda one: one.cost(discount))
    # Snapping saves a few nats a constant, which can change the order of near rivals.
    rivals = [one for one in ranked[:3] if one.cost(discount) < ranked[0].cost(discount) + 15]
    finalists = [one.tidied().snapped(discount) for one in rivals]
    return min(finalists, key=lambda one: one.cost(discount)), discount


def distil(model: Any, rows: Rows, working: Working, search: Searcher, settings: Settings) -> Distillation:
    """Distil a fitted AdditiveGP, given its training rows and the likelihood about its fit."""
    likelihood = model.likelihood_
    names = [parameter.name for parameter in likelihood.parameters]
    numeric = [column.name for column in model.schema_.columns if column.categories is None]
    components = [
        one for one in model.components_ if set(one.inputs) <= set(numeric) and len(one.inputs) <= 3
    ]
    distilled = distil_components(components, names, rows, working, search)
    with progress.step("Joining the terms"):
        equations = _additive(model, distilled, rows, working, settings)
    inputs = whole.active_inputs(model.components_, names[centre_place(likelihood)], numeric)
    if inputs and whole.is_promising(likelihood, working):
        with progress.step("Searching for one formula of all the inputs"):
            best = min(equations, key=lambda one: one.cost(1.0))
            equations += whole.whole_equations(best, working, inputs, search, settings.any_family)
    with progress.step("Refitting"):
        chosen, discount = choose(equations, settings.max_constants)
    return Distillation(distilled, pareto(equations, chosen, discount), chosen, discount)
