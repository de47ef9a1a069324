"""`fit_formula`: the constants of a form that the user gives."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, SampledTable, Schema, split_target
from eqdisc.data.cells import as_numbers, holds_dates, holds_numbers
from eqdisc.data.omissions import Gaps, Omissions, is_kept, isolated_rows
from eqdisc.data.screening import screen
from eqdisc.discovery.assembly.final_fit import FrontEntry, final_fit
from eqdisc.discovery.assembly.noise import best_noise, with_fresh_spreads
from eqdisc.discovery.assembly.serial import has_serial_noise
from eqdisc.discovery.equation import Equation, tie
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, constant_equation
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.fitting.rows import encode
from eqdisc.discovery.fitting.sandwich import dependence_notes
from eqdisc.discovery.result.discovery import Discovery
from eqdisc.discovery.validation.baseline import Baseline
from eqdisc.discovery.validation.outliers import gross_errors
from eqdisc.discovery.validation.scores import HeldOut
from eqdisc.discovery.validation.splits import Split
from eqdisc.discovery.validation.status import Diagnostics
from eqdisc.discovery.validation.suspects import MAX_ROUNDS, UsedRows
from eqdisc.errors import InputError
from eqdisc.formulas.constants import constants, index_constants, with_constants
from eqdisc.formulas.expression import Expression, Trees, call, substitute, variables, with_tree
from eqdisc.formulas.parsing import parse
from eqdisc.likelihoods import Likelihood, family_for_target, suitable_families
from eqdisc.likelihoods.links import LOG, LOGIT
from eqdisc.names import listed, match_column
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
    rows, inputs = _read(formula, table, target, validation, seed)
    data = rows.table.sample
    family = family_for_target(
        suitable_families(data.y, data.inputs)[0] if likelihood == "auto" else likelihood, data.y, data.target
    )
    forms = _parse(formula, family, data)
    if len(data.y) <= (count := len(constants(*forms.values()))):
        raise InputError(f"{len(data.y)} complete rows are too few for {count} constants. Give more rows.")
    schema = _schema(data, inputs)
    with fitting_numerics():
        fit = partial(
            _fit_rows, forms, family, likelihood == "auto" and isinstance(formula, str), schema, inputs, seed
        )
        rows, fitted = _without_outliers(rows, fit, schema)
        problem = _problem(schema, inputs, rows)
        held_out, gain = _held_out(fitted, problem, rows.split)
        final = final_fit(fitted, problem, _TOLERANCE)
        # The constants stay those for independent rows, as other programs give them.
        is_noise = has_serial_noise(final)
        design_effect = 1.0 if is_noise else final.dispersion.design_effect
    entry = FrontEntry.of(final, design_effect, held_out.equation if held_out else None, 1.0)
    front = Front([entry.with_status(Diagnostics(design_effect, gain=gain, exact=final.is_exact))])
    for note in (notes := rows.table.sample.notes + dependence_notes(final, is_noise)):
        log.info(note)
    schema = rows.imputing(entry.equation, schema)
    return Discovery(data.target, len(problem.rows), schema, front, held_out, design_effect, notes=notes)


def _read(
    formula: str | Mapping[str, str], table: Any, target: str, validation: str | None, seed: int
) -> tuple[UsedRows, tuple[str, ...]]:
    """Return the rows that are complete in the formula's inputs and isolated in none, and those inputs."""
    data = split_target(table, target)
    texts = [formula] if isinstance(formula, str) else formula.values()
    inputs = tuple(
        n for n in variables(*(parse(text, set(data.inputs)) for text in texts)) if n in data.inputs
    )
    data = replace(data, inputs=data.inputs.assign(**_numeric_categories(data.inputs[list(inputs)])))
    # Only the formula's inputs need be readable. The others still decide which rows are held out.
    screened = screen(SampledTable.from_data(replace(data, inputs=data.inputs[list(inputs)])), inputs)
    sample = replace(screened.sample, inputs=data.inputs.iloc[np.isin(data.rows, screened.sample.rows)])
    gaps = [Gaps(name, sample.roles.gap_values.get(name, ())) for name in inputs]
    omissions = Omissions(tuple(rule for rule in gaps if rule.marks(sample).any()))
    if not is_kept(omissions.dropped, sample).any():
        raise InputError(f"No row has all of {listed(inputs)}. Fill the gaps, or use fewer inputs.")
    rows = UsedRows(SampledTable.from_data(sample), validation, seed, omissions)
    return rows.without(isolated_rows(screened)), inputs


def _numeric_categories(inputs: pd.DataFrame) -> dict[str, Array]:
    """Return the values of each pandas category whose labels are numbers, and refuse labels that are text."""
    categories = inputs.select_dtypes("category")
    for name, cells in inputs.items():
        values = cells.cat.categories.to_series() if name in categories else cells
        if not (holds_numbers(values) or holds_dates(values)):
            raise InputError(
                f"{name!r} holds text labels, and a formula needs numbers. Convert the column to numbers, "
                "or fit each category's rows apart."
            )
    return {name: as_numbers(cells) for name, cells in categories.items()}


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


def _problem(schema: Schema, inputs: Sequence[str], rows: UsedRows) -> FitProblem:
    encoded = encode(schema, inputs, rows.table.sample)
    return FitProblem(encoded, encoded)


def _fit_rows(
    forms: Forms,
    likelihood: Likelihood,
    any_family: bool,
    schema: Schema,
    inputs: Sequence[str],
    seed: int,
    rows: UsedRows,
) -> FittedEquation:
    fitted = _fit(forms, likelihood, _problem(schema, inputs, rows), seed)
    return (best_noise(fitted, fitted.centre, any_family=True) or fitted) if any_family else fitted


def _without_outliers(
    rows: UsedRows, fit: Callable[[UsedRows], FittedEquation], schema: Schema
) -> tuple[UsedRows, FittedEquation]:
    fitted = fit(rows)
    for _ in range(MAX_ROUNDS - 1):
        if (fewer := rows.without(gross_errors(fitted, schema, rows.table.sample))) is rows:
            break
        rows, fitted = fewer, fit(fewer)
    restored = rows.restore(fitted, schema, [fitted.likelihood])
    return restored, fitted if restored is rows else fit(restored)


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


def _held_out(fitted: FittedEquation, problem: FitProblem, split: Split) -> tuple[HeldOut | None, float]:
    """Return the held-out scores of a refit to the other rows, and its gain over a constant, if any."""
    if split.test.all() or not split.holds_out:
        return None, math.inf
    training, test = problem.split(split.test)
    equation, baseline = (
        FREE.fit(fitted.likelihood, fitted.trees, training).predictor,
        Baseline(training, test),
    )
    constant = test.mean_nll(baseline.constant(fitted.likelihood).equation)
    scores = HeldOut(len(test.rows), split.description, constant, None, test.mean_nll(equation))
    return scores, baseline.gain(equation)


def _schema(data: RegressionData, inputs: Sequence[str]) -> Schema:
    schema = Schema.learn(data.inputs[list(inputs or data.inputs.columns[:1])], data.roles)
    if unusable := set(inputs) - set(schema.names):
        raise InputError(f"{sorted(unusable)[0]!r} cannot be an input. {' '.join(schema.notes)}")
    return schema
