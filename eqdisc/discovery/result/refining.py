"""Steering a result: one change to its equation, and a refit of the constants. The GP stays as it is."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from eqdisc.discovery.assembly.additive import plain_terms
from eqdisc.discovery.assembly.final_fit import FrontEntry, final_fit
from eqdisc.discovery.constrained.problem import ConstrainedFitter, ConstrainedProblem, constrain
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.fitted import FittedEquation, GuardedFitter, rough_fit
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.result import editing
from eqdisc.discovery.result.findings import Findings
from eqdisc.discovery.search.components import Distilled
from eqdisc.discovery.search.targets import component_target
from eqdisc.discovery.validation.baseline import Baseline
from eqdisc.discovery.validation.status import Diagnostics
from eqdisc.errors import InputError
from eqdisc.formulas.constants import index_constants, name_constants, replace_constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Expression, Level, add, substitute, variables, walk
from eqdisc.formulas.parsing import parse
from eqdisc.formulas.simplification import form_key
from eqdisc.names import find_column, listed
from eqdisc.symbolic.catalogue import ModelLabel
from eqdisc.symbolic.effort import EFFORTS
from eqdisc.symbolic.engine import Candidate, rank_candidates
from eqdisc.symbolic.evidence import shortlist
from eqdisc.symbolic.front import (
    Step,
    action_of,
    checked_candidate,
    checked_seconds,
    checked_values,
    fix_constants,
    posterior_weights,
)
from eqdisc.symbolic.library import terms_of
from eqdisc.symbolic.search import open_engines, search

Result = TypeVar("Result", bound=Findings)

# A longer search asks this many times more of a formula's fit, and so admits longer formulas.
_CLOSER = 4.0
# The formulas of a component that `keep` and `search` try on the rows.
_TRIED = 4
# A change may leave the spread far too small, from where only many steps recover. A sample makes them cheap.
_ROUGH_ROWS, _ROUGH_STEPS = 4000, 100
_ACTIONS = ("keep", "drop", "candidate", "form", "fix", "search")
_OPTIONS = ("component", "parameter", "seconds", "engine")


def refine(result: Result, step: Step) -> Result:
    """Return the result in which the changed equation joins the front, with no weight, and is chosen."""
    action, refiner = action_of(step, _ACTIONS, _OPTIONS), _Refiner(result, step)
    # An earlier step's equation gives way to this one.
    others = result.front[:-1] if result.front.steps else result.front
    with fitting_numerics():
        fitted: FittedEquation = getattr(refiner, action)(step[action])
        score = refiner.test.mean_nll(fitted.predictor)
        at_hand = refiner.at_hand
        full = at_hand.on(result.training_rows().full_rows(at_hand.rows, fitted.equation.inputs))
        entry = FrontEntry.of(final_fit(fitted, full), result.dispersion, score, 0.0)
        diagnostics = refiner.diagnostics(fitted, others)
        model = refiner.model_of(entry.equation)
    entry = replace(entry, guarded=diagnostics.guarded, model=model).with_status(diagnostics)
    return replace(
        result,
        rows=len(full.rows),
        front=result.front.after(refiner.step, [*others, entry], chosen=len(others)),
        held_out=result.held_out and replace(result.held_out, equation=score),
        distilled=refiner.distilled,
        scores=None,
    )


def gp_parameter(result: Findings, index: int) -> str:
    """Return the GP's name for a parameter of the equation, whose family may be another."""
    parameters = result.model.likelihood_.parameters if result.model else ()
    return parameters[index].name if index < len(parameters) else ""


def component_formulas(result: Findings, index: int, inputs: Sequence[str]) -> tuple[Expression, ...]:
    """Return the formulas on offer for one component, best first."""
    searched = [
        formula
        for component in result.distilled
        if component.parameter == gp_parameter(result, index) and set(component.inputs) == set(inputs)
        for formula in component.formulas
        if set(variables(formula)) == set(inputs)
    ]
    # Categories, and components too small for a search, are offered their plainest terms. A category's first
    # level is left to the terms of lower order.
    plain = [
        Constant(0.0) * term
        for term in plain_terms([inputs], result.schema)
        if len(variables(term)) == len(inputs)
        and not any(isinstance(node, Level) and node.code == 0 for node in walk(term))
    ]
    if not searched and not plain:
        raise InputError(f"{' × '.join(inputs)} has too many combinations of categories for an equation.")
    return tuple(searched or [add(*plain)])


def locate(result: Findings, component: Any, parameter: str | None) -> tuple[int, tuple[str, ...]]:
    """Return the index of a component's parameter, and its inputs as the result spells them."""
    typed = list(component) if isinstance(component, list | tuple) else [component]
    inputs = tuple(dict.fromkeys(find_column(result.schema.names, name) for name in typed))
    likelihood = result.equation.likelihood
    names = [parameter.name for parameter in likelihood.parameters]
    if not inputs or parameter not in (None, *names):
        raise InputError(f"Name a component by its inputs, and its parameter as one of {listed(names)}.")
    components = result.model.components_ if result.model else []
    gp_parameters = {c.parameter for c in components if set(c.inputs) == set(inputs)}
    in_equation = [
        name for index, name in enumerate(names) if editing.has_part(result.equation, index, inputs)
    ]
    in_gp = [name for index, name in enumerate(names) if gp_parameter(result, index) in gp_parameters]
    options = [parameter] if parameter else in_equation or in_gp or [names[likelihood.centre]]
    if len(options) > 1:
        raise InputError(f"{' × '.join(inputs)} acts on {listed(options)}. Say which, with parameter=.")
    return names.index(options[0]), inputs


def _constrained_again(result: Findings, problem: FitProblem) -> FitProblem:
    """Return the problem under the result's priors, which rows that were loaded or given again lack."""
    if problem.constrained or not result.verdicts or not result.model:
        return problem
    if any(verdict.prior.measured_columns() for verdict in result.verdicts):
        raise InputError(
            "A saved result holds no measured derivatives, so it cannot be refined. Fit it again."
        )
    return constrain(problem, result.model, pd.DataFrame())


def _term_forms(equation: Equation) -> set[str]:
    return {form_key(term) for tree in equation.trees for term in terms_of(tree)}


class _Refiner:
    """Each action returns the changed equation, fitted to the rows that were not held out.

    Attributes:
        step: The arguments as they are recorded, with the component and its parameter spelled out.
    """

    def __init__(self, result: Findings, step: Step) -> None:
        self.result, self.step, self.distilled = result, dict(step), result.distilled
        training = result.training_rows()
        self.at_hand = _constrained_again(result, training.problem)
        self.problem, self.test = self.at_hand.split(training.test)
        named = replace(result.equation, trees=name_constants(result.equation.trees))
        # Once there are steps, a fixed number is the user's own.
        self.equation = named if result.front.steps else editing.with_free_coefficients(named)

    def drop(self, component: Any) -> FittedEquation:
        index, inputs = self._locate("drop", component)
        if not editing.has_part(self.equation, index, inputs):
            scaling = self.result.schema.transform.scaling(self.equation.likelihood, index)
            inputs = scaling.columns_behind(*variables(scaling.gain), *inputs)
        if not editing.has_part(self.equation, index, inputs):
            parts = [" × ".join(names) for names in editing.part_inputs(self.equation, index)]
            raise InputError(
                f"The equation has no term in just {listed(inputs)}. It has: {listed(parts) or 'none'}."
            )
        return self._refit(editing.without_part(self.equation, index, inputs, self.problem.rows))

    def keep(self, component: Any) -> FittedEquation:
        index, inputs = self._locate("keep", component)
        if editing.has_part(self.equation, index, inputs):
            return self._refit(self.equation)
        return self._best_of(index, component_formulas(self.result, index, inputs)[:_TRIED])

    def candidate(self, number: Any) -> FittedEquation:
        if "component" not in self.step:
            raise InputError("Say whose candidate it is, as in refine(component='x', candidate=1).")
        index, inputs = self._locate("component", self.step["component"])
        formulas = component_formulas(self.result, index, inputs)
        self.step["candidate"] = number = checked_candidate(number, len(formulas))
        return self._best_of(index, [formulas[number]])

    def form(self, text: Any) -> FittedEquation:
        schema = self.result.schema
        tree = parse(str(text), {*schema.names, *schema.sources, self.result.target})
        for name in variables(tree):
            if name not in schema.names or schema[name].categories is not None:
                raise InputError(f"A form can use only the numeric inputs, and {name!r} is not one of them.")
        tree = substitute(tree, dict(schema.transform.groups))
        if not variables(tree):
            raise InputError(f"The form {text!r} names no input. The inputs are {listed(schema.names)}.")
        index, inputs = self._locate("component", self.step.get("component", variables(tree)))
        equation = self.equation
        if set(inputs) != set(variables(tree)):
            equation = editing.without_part(equation, index, inputs, self.problem.rows)
        return self._refit(editing.with_part(equation, index, tree, self.problem, multistart=True))

    def fix(self, values: Any) -> FittedEquation:
        self.step["fix"] = values = checked_values(values)
        return self._refit(replace(self.equation, trees=fix_constants(self.equation.trees, values)))

    def search(self, component: Any) -> FittedEquation:
        index, inputs = self._locate("search", component)
        seconds, result = checked_seconds(self.step.get("seconds", 10.0)), self.result
        parameter = gp_parameter(result, index)
        components = result.model.components_ if result.model else []
        matches = [c for c in components if c.parameter == parameter and set(c.inputs) == set(inputs)]
        if not matches or any(result.schema[name].categories for name in inputs):
            raise InputError(
                f"The GP has no numeric component in {listed(inputs)} to search. See `found.sobol`."
            )
        weights = self.problem.irls(self.equation).weights[index]
        target = component_target(matches[0], self.problem.rows, weights, weights.sum())
        target = replace(target, sample_size=_CLOSER * target.sample_size, operators=result.operators)
        target = replace(target, seconds=seconds, effort=EFFORTS[result.effort])
        candidates: list[Candidate] = []
        with open_engines(self.step.get("engine", "auto")) as engines:
            deadline, seed = time.monotonic() + seconds, 0
            while seed == 0 or time.monotonic() < deadline:
                seed += 1
                candidates += search(engines, replace(target, seed=seed), adaptive_budget=False)
        best = shortlist(
            rank_candidates({str(candidate.expression): candidate for candidate in candidates}.values())
        )
        formulas = tuple(c.expression for c in best if set(variables(c.expression)) == set(inputs))
        options = [self._refit(self.equation)]
        if formulas:
            self.distilled = (*self.distilled, Distilled(parameter, target.inputs, formulas, best[0].engine))
            options.append(self._best_of(index, formulas[:_TRIED]))
        return min(options, key=lambda fitted: fitted.cost(result.dispersion))

    def diagnostics(self, fitted: FittedEquation, others: Sequence[FrontEntry]) -> Diagnostics:
        """Return what the changed equation's status rests on. What keeps terms of a patchwork is one."""
        before, held_out, equation = self.result.front.current, self.result.held_out, fitted.predictor
        baseline = Baseline(self.problem, self.test)
        return Diagnostics(
            design_effect=fitted.dispersion.design_effect,
            guarded=before.guarded and bool(_term_forms(before.equation) & _term_forms(equation)),
            weight=self._weight(fitted, others),
            rivals=len(others),
            saturated=fitted.is_saturated,
            exact=fitted.is_exact,
            gain=baseline.gain(equation),
            lag=baseline.lag(equation, held_out.gp if held_out else None),
        )

    def _weight(self, fitted: FittedEquation, others: Sequence[FrontEntry]) -> float:
        """Return the weight that the equation would have on the front, by way of the best one there."""
        best = max(others, key=lambda entry: entry.weight)
        # With the same terms it is the same equation, and no rival.
        if _term_forms(best.equation) == _term_forms(fitted.equation):
            return best.weight
        rival, penalty = (
            rough_fit(best.equation.likelihood, best.equation.trees, self.problem),
            self.result.dispersion,
        )
        return float(
            posterior_weights(
                [fitted.cost(penalty), rival.cost(penalty) + best.handicap + math.log(best.weight)]
            )[0]
        )

    def model_of(self, equation: Equation) -> ModelLabel:
        """Return the label of the equation before the change, if its centre is still that function."""
        before = self.result.front.current
        old, new = (e.latents[e.likelihood.centre] for e in (before.equation, equation))
        names = [constant.name for constant in index_constants([old])[1]]
        refitted = {constant.name: constant for constant in index_constants([new])[1]}
        if not before.model or set(names) != set(refitted):
            return ModelLabel()
        (old,), columns = (
            replace_constants([old], [refitted[name] for name in names]),
            self.problem.rows.columns,
        )
        same = np.allclose(evaluate(old, columns), evaluate(new, columns), rtol=1e-9, atol=0)
        return before.model if same else ModelLabel()

    def _locate(self, key: str, component: Any) -> tuple[int, tuple[str, ...]]:
        index, inputs = locate(self.result, component, self.step.get("parameter"))
        if isinstance(self.problem, ConstrainedProblem) and key != "keep":
            known = self.problem.constraints.known[index]
            if set(inputs) <= set(variables(known)):
                raise InputError(
                    f"The known formula holds {listed(inputs)}, and this would replace it. Drop that prior."
                )
        self.step |= {key: list(inputs), "parameter": self.equation.likelihood.parameters[index].name}
        return index, inputs

    def _best_of(self, index: int, formulas: Sequence[Expression]) -> FittedEquation:
        transform, likelihood = self.result.schema.transform, self.equation.likelihood
        parts = [transform.inverse_term(likelihood, index, formula) for formula in formulas]
        options = [
            editing.with_part(self.equation, index, part, self.problem, multistart=False) for part in parts
        ]
        costs = [
            rough_fit(likelihood, option.trees, self.problem).cost(self.result.dispersion)
            for option in options
        ]
        return self._refit(options[int(np.argmin(np.nan_to_num(costs, nan=np.inf)))])

    def _refit(self, equation: Equation) -> FittedEquation:
        problem, likelihood = self.problem, equation.likelihood

        def is_safe(term: Expression) -> bool:
            """A refit must not carry a term's constants to where it has a pole. A tie has none of its own."""
            return not set(variables(term)) <= set(problem.rows.names) or problem.table.is_safe(term)

        trees = self.result.schema.transform.without_intercept(likelihood, equation.trees)
        rough = GuardedFitter(is_safe, steps=_ROUGH_STEPS).fit(likelihood, trees, problem.sample(_ROUGH_ROWS))
        fitted = GuardedFitter(is_safe).fit(likelihood, rough.trees, problem)
        if not math.isfinite(fitted.fit.loss):
            raise InputError(
                "After this change the equation is undefined, or outside its parameter's bounds, in some "
                "rows. Try another form or value."
            )
        if isinstance(problem, ConstrainedProblem):
            constraints = problem.constraints
            if not constraints.constraint_set.by_transform:
                fitted = ConstrainedFitter().fit(likelihood, fitted.trees, problem)
            if not fitted.is_valid:
                raise InputError(
                    f"After this change no constants keep {constraints}. Try another form or value."
                )
            if missing := constraints.missing(fitted.trees):
                parameter = likelihood.parameters[missing[0].output.index].name
                raise InputError(
                    f"This leaves {parameter} with no term in {listed(missing[0].inputs)}, which "
                    f"{missing[0].origin} asks for. Leave that term in, or first add it with keep=."
                )
        return fitted
