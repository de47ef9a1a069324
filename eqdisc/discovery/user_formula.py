"""`fit_formula`: the constants of a form that the user gives."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, Schema, as_numbers, split_target
from eqdisc.discovery.assembly.final_fit import FrontEntry, final_fit
from eqdisc.discovery.assembly.noise import best_noise, with_fresh_spreads
from eqdisc.discovery.equation import Equation, tie
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, constant_equation
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.result.discovery import Discovery
from eqdisc.discovery.validation.baseline import Baseline
from eqdisc.discovery.validation.scores import HeldOut
from eqdisc.discovery.validation.splits import Split, choose_split
from eqdisc.discovery.validation.status import Diagnostics
from eqdisc.errors import InputError
from eqdisc.formulas.constants import constants, index_constants, with_constants
from eqdisc.formulas.expression import Expression, Trees, call, substitute, variables, with_tree
from eqdisc.formulas.parsing import parse
from eqdisc.likelihoods import Likelihood, family_for_target, suitable_families
from eqdisc.likelihoods.links import LOG, LOGIT
from eqdisc.names import match_column
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.front import Front
from eqdisc.symbolic.multistart import local_minima

log = logging.getLogger(__name__)

_START_ROWS = 3000
# In nats. Small enough for the constants to agree with certified ones to six digits or so.
_TOLERANCE = 1e-11

# The formulas that the user gave, each on its parameter's own scale, by the parameter's index.
Forms = dict[int, Expression]


def fit_formula(
    formula: str | Mapping[str, str],
    table: Any,
    target: str,
    likelihood: str = "gaussian",
    seed: int = 0,
    *,
    validation: str | None = "auto",
) -> Discovery:
    """Fit the named constants of a formula such as "a*(1 - exp(-b*x))". No starting values are needed.

    Args:
        formula: The centre of the target, or {parameter: formula}. A name that is no column is a constant.
            Parameters without a formula are constant.
        likelihood: A family's name, or "auto" to choose one for a lone formula.
        validation: As for `discover`. With the same table and seed, the held-out scores are comparable.
    """
    data = split_target(table, target)
    family = family_for_target(
        suitable_families(data.y, data.inputs)[0] if likelihood == "auto" else likelihood, data.y, data.target
    )
    forms = _parse(formula, family, data)
    problem, complete = _complete_rows(data, forms)
    notes = _notes(data, complete)
    with fitting_numerics():
        fitted = _fit(forms, family, problem, seed)
        if likelihood == "auto" and isinstance(formula, str):
            fitted = best_noise(fitted, fitted.centre, any_family=True) or fitted
        held_out, gain = _held_out(fitted, choose_split(data, validation, seed), complete)
        final = final_fit(fitted, problem, _TOLERANCE)
        design_effect = final.dispersion.design_effect
    entry = FrontEntry.of(final, design_effect, held_out.equation if held_out else None, 1.0)
    front = Front([entry.with_status(Diagnostics(design_effect, gain=gain, exact=final.is_exact))])
    schema = _schema(data, problem.rows.names, complete)
    return Discovery(data.target, len(problem.rows), schema, front, held_out, design_effect, notes=notes)


def _parse(formula: str | Mapping[str, str], likelihood: Likelihood, data: RegressionData) -> Forms:
    names = [parameter.name for parameter in likelihood.parameters]
    columns = {*data.inputs.columns, data.target}
    if isinstance(formula, str):
        tree, centre = parse(formula, columns), likelihood.centre
        # A lone formula is in the target's units, which for the lognormal makes it the median.
        forms = {centre: call("log", tree) if likelihood.parameters[centre].locates_log else tree}
    elif unknown := [name for name in formula if name not in names]:
        raise InputError(f"{likelihood.name!r} has no parameter {unknown[0]!r}. It has {', '.join(names)}.")
    else:
        forms = {}
        for index in sorted(names.index(name) for name in formula):
            ties: dict[str, Expression] = {name: tie(name) for name in names[:index] if name not in columns}
            forms[index] = substitute(parse(formula[names[index]], {*columns, *ties}), ties)
    if data.target in variables(*forms.values()):
        raise InputError(f"The formula holds the target {data.target!r}. Give the right-hand side alone.")
    for constant in index_constants(forms.values())[1]:
        # A slip of case would silently turn an input into a constant. One letter is taken as meant.
        if len(name := str(constant.name)) > 1 and (column := match_column(data.inputs.columns, name)):
            raise InputError(f"The formula has {name!r}, but the column is {column!r}. Spell it so.")
    return forms


def _complete_rows(data: RegressionData, forms: Forms) -> tuple[FitProblem, Array]:
    """Return the problem on the rows in which all the forms' inputs are known, and which rows those are."""
    inputs = tuple(name for name in variables(*forms.values()) if name in data.inputs)
    matrix = np.array([as_numbers(data.inputs[name]) for name in inputs]).reshape(len(inputs), len(data.y)).T
    complete = np.isfinite(matrix).all(axis=1)
    rows = Rows(inputs, matrix, data.y, data.weights).take(np.flatnonzero(complete))
    if len(rows) <= (count := len(constants(*forms.values()))):
        raise InputError(f"{len(rows)} complete rows are too few for {count} constants. Give more rows.")
    return FitProblem(rows, rows), complete


def _notes(data: RegressionData, complete: Array) -> tuple[str, ...]:
    notes = list(data.notes)
    if not complete.all():
        notes.append(
            f"Set aside {np.count_nonzero(~complete):,} rows, where an input of the formula is missing."
        )
    for note in notes:
        log.info(note)
    return tuple(notes)


def _fit(forms: Forms, likelihood: Likelihood, problem: FitProblem, seed: int) -> FittedEquation:
    """Bring in one form at a time on a sample, and then fit them together to all the rows."""
    sample = problem.sample(_START_ROWS)
    trees = constant_equation(likelihood, sample).trees
    for index, form in forms.items():
        trees = _with_form(likelihood, trees, index, form, sample, seed)
    if not math.isfinite((fitted := FREE.fit(likelihood, trees, problem, _TOLERANCE)).fit.loss):
        raise _no_constants(likelihood)
    return fitted


def _with_form(
    likelihood: Likelihood, trees: Trees, index: int, form: Expression, problem: FitProblem, seed: int
) -> Trees:
    """Return the formulas with one parameter's form, fitted from the best start that is finite."""
    for start in local_minima(form, _start_target(likelihood, trees, index, variables(form), problem, seed)):
        trial = with_tree(trees, index, likelihood.parameters[index].link.forward_formula(start))
        # A constant that two formulas share must start from one value.
        trial = with_constants(trial, constants(*trial))
        if index == likelihood.centre:
            trial = with_fresh_spreads(likelihood, trial, problem)
        if math.isfinite((fitted := FREE.fit(likelihood, trial, problem)).fit.loss):
            return fitted.trees
    raise _no_constants(likelihood)


def _no_constants(likelihood: Likelihood) -> InputError:
    return InputError(
        f"No constants were found that make the formula finite, and valid for {likelihood.name!r}, in every "
        "row. Look for a logarithm or root of a negative number, or a division by zero."
    )


def _start_target(
    likelihood: Likelihood, trees: Trees, index: int, inputs: Sequence[str], problem: FitProblem, seed: int
) -> SearchTarget:
    """Return what the rows say of one parameter on its own scale, given the present formulas."""
    rows, latents = problem.rows, problem.latents(Equation(likelihood, trees))
    irls, values = problem.irls_at(likelihood, latents), likelihood.values(latents)
    parameter, used = likelihood.parameters[index], irls.weights[index] > 0
    value, residual, sd = values[parameter.name], irls.residuals[index], np.ones(len(rows))
    if parameter.link == LOGIT:
        response = value + value * (1 - value) * residual
    elif parameter.spread:
        response = value * (1 + residual) if parameter.logarithmic else value + residual
    else:
        response = np.log(rows.y) if parameter.locates_log else rows.y
        if parameter.link == LOG and likelihood.name != "log-link-gaussian":
            sd = np.sqrt(response + np.median(response[used]) + 1e-300)
    columns = {**rows.columns, **{tie(name).name: value for name, value in values.items()}}
    # A constant form has no input, but a target needs one.
    inputs = tuple(inputs or list(columns)[:1])
    points = np.column_stack([columns[name][used] for name in inputs])
    return SearchTarget(inputs, points, response[used], sd[used], seed=seed)


def _held_out(fitted: FittedEquation, split: Split, complete: Array) -> tuple[HeldOut | None, float]:
    """Return the held-out scores of a refit to the other rows, and its gain over a constant, if any."""
    if (marked := split.test[complete]).all() or not marked.any():
        return None, math.inf
    training, test = fitted.problem.split(marked)
    equation, baseline = (
        FREE.fit(fitted.likelihood, fitted.trees, training).predictor,
        Baseline(training, test),
    )
    constant = test.mean_nll(baseline.constant(fitted.likelihood).equation)
    scores = HeldOut(len(test.rows), split.description, constant, None, test.mean_nll(equation))
    return scores, baseline.gain(equation)


def _schema(data: RegressionData, inputs: Sequence[str], complete: Array) -> Schema:
    schema = Schema.learn(data.inputs[list(inputs or data.inputs.columns[:1])].iloc[np.flatnonzero(complete)])
    if unusable := set(inputs) - set(schema.names):
        raise InputError(f"{sorted(unusable)[0]!r} cannot be an input. {' '.join(schema.notes)}")
    return schema
