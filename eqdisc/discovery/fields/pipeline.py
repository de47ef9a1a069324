"""`discover_field`: from a table to a vector field without divergence or without curl."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eqdisc import progress
from eqdisc.data import RegressionData, Schema, read_table, split_target
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.constrained.problem import EquationConstraints
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fields.potential import SMOOTH_OPERATORS, distil_potential, potential_constraints
from eqdisc.discovery.fields.result import Field
from eqdisc.discovery.fitting.dispersion import dispersion
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.pipeline import discover
from eqdisc.discovery.result.discovery import Discovery
from eqdisc.discovery.search.components import searcher
from eqdisc.discovery.validation.status import Diagnostics
from eqdisc.errors import InputError
from eqdisc.formulas.constants import index_constants, name_constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Expression, Level, Number, call, map_leaves
from eqdisc.gp.field import FieldGP, fit_field
from eqdisc.likelihoods import FAMILIES
from eqdisc.names import find_column
from eqdisc.priors import Prior
from eqdisc.priors.fields import PART, FieldPrior
from eqdisc.priors.text import as_priors
from eqdisc.priors.verdicts import Verdict
from eqdisc.symbolic.effort import checked_effort
from eqdisc.symbolic.fitting.least_squares import Fit
from eqdisc.symbolic.front import Front
from eqdisc.symbolic.search import open_engines

# The rows of a field are held in memory several times over.
MAX_ROWS = 500_000


def discover_field(
    table: Any,
    priors: Iterable[Prior | str],
    inputs: Iterable[str] = (),
    *,
    max_order: int = 2,
    engine: str = "auto",
    seed: int = 0,
    max_constants: int = 30,
    effort: str = "normal",
) -> Field:
    """Find equations for several targets that derive from one stream function or potential.

    Args:
        priors: One `DivergenceFree` or `CurlFree`, which names the targets and the coordinates. Any
            others bind the potential.
        inputs: Columns beside the coordinates on which the field may depend, such as time.
        max_order, engine, seed, max_constants, effort: As in `discover`.
    """
    checked_effort(effort)
    frame, field, others = _read(table, as_priors(priors))
    columns = [*field.components.values(), *([inputs] if isinstance(inputs, str) else inputs)]
    data = [split_target(frame, target, columns, weights=None) for target in field.components]
    # Each target by itself says what inputs act together, and what forms they take.
    options: dict[str, Any] = {"max_order": max_order, "seed": seed, "max_constants": max_constants}
    options |= {"likelihood": "gaussian", "engine": "builtin", "profiles": None}
    options |= {"effort": effort, "catalogue": False}
    separate = [
        discover(frame, y, columns, validation=None, weights=None, **options) for y in field.components
    ]
    frame = _shuffle(frame[[*data[0].inputs, *field.components]])
    schema = Schema.learn(frame[list(data[0].inputs)])
    with open_engines(engine) as engines, fitting_numerics():
        models = [result.model for result in separate if result.model]
        elbo = sum(gp.elbo(rows.inputs, rows.y) for gp, rows in zip(models, data, strict=True))
        with progress.step("Fitting the GP for the potential"):
            model = fit_field(frame, schema, field, others, models, elbo, max_order)
        with progress.step("Searching for the potential"):
            constraints = potential_constraints(model)
            search = searcher(engines, SMOOTH_OPERATORS, seed, effort)
            fit = distil_potential(
                model, constraints, list(map(_best_means, separate)), search, max_constants
            )
        used = tuple(engine.name for engine in engines if not engine.failed)
        return _result(model, constraints, fit, schema, data, used, effort)


def _read(table: Any, priors: Sequence[Prior]) -> tuple[pd.DataFrame, FieldPrior, list[Prior]]:
    """Return the table, the field's prior with its columns as the table spells them, and the other priors."""
    fields = [prior for prior in priors if isinstance(prior, FieldPrior)]
    if len(fields) != 1:
        raise InputError(
            "Give exactly one of DivergenceFree and CurlFree among the priors. It names the targets."
        )
    field = fields[0]
    frame = read_table(table, field.components)
    if len(frame) > MAX_ROWS:
        raise InputError(f"The field has {len(frame):,} rows; the limit is {MAX_ROWS:,}. Thin it out.")
    components = {
        find_column(frame.columns, target): find_column(frame.columns, coordinate)
        for target, coordinate in field.components.items()
    }
    return frame, replace(field, components=components), [prior for prior in priors if prior is not field]


def _shuffle(frame: pd.DataFrame) -> pd.DataFrame:
    """Sort the rows by their hashes: a random order, and the same whatever order they came in."""
    return frame.iloc[np.argsort(pd.util.hash_pandas_object(frame[sorted(frame)], index=False).to_numpy())]


def _best_means(result: Discovery) -> list[Expression]:
    return [entry.equation.mean for entry in (*result.front[-3:], result.front.current)]


def _result(
    model: FieldGP,
    constraints: EquationConstraints,
    fit: Fit,
    schema: Schema,
    data: Sequence[RegressionData],
    engines: tuple[str, ...],
    effort: str,
) -> Field:
    """Differentiate the potential into an equation for each target."""
    (potential,) = name_constants(fit.expressions)
    names = (constant.name for constant in index_constants([potential])[1])
    errors = dict(zip(names, fit.standard_errors.tolist(), strict=True))
    parts = {name: _vector_part(potential, index) for index, name in enumerate(model.prior.potentials()[0])}
    means = model.prior.field_formulas(list(parts.values()))
    components = {}
    for component, mean in zip(data, means, strict=True):
        front, notes = Front((_entry(mean, errors, schema, component),)), (*component.notes, *schema.notes)
        components[component.target] = Discovery(
            component.target, len(component.y), schema, front, engines=engines, notes=notes, effort=effort
        )
    return Field(components, parts, _verdicts(model, constraints, potential, means), model)


def _vector_part(potential: Expression, index: int) -> Expression:
    """Return one part of a vector potential, in whose formula a level of `PART` marks each part's terms."""

    def select(leaf: Expression) -> Expression:
        return Number(float(leaf.code == index)) if isinstance(leaf, Level) and leaf.name == PART else leaf

    return map_leaves(potential, select)


def _entry(
    mean: Expression, errors: Mapping[str | None, float], schema: Schema, data: RegressionData
) -> FrontEntry:
    """Return one component as an equation with Gaussian noise."""
    rows = Rows(schema.names, schema.encode(data.inputs), data.y)
    sd = float(np.sqrt(np.mean((data.y - evaluate(mean, rows.columns)) ** 2))) or 1e-13 * float(data.y.std())
    equation = Equation(FAMILIES["gaussian"], (mean, call("log", Constant(sd, "noise"))))
    standard_errors = (*(errors[c.name] for c in index_constants([mean])[1]), sd / np.sqrt(2 * len(rows)))
    equation = equation.trained_on(rows.columns, rows.ranges(equation.inputs))
    # An input that the formula lacks can hold the pattern too.
    design_effect = dispersion(equation, FitProblem(rows, rows), schema.names).design_effect
    return FrontEntry(equation, standard_errors, None, 1.0).with_status(Diagnostics(design_effect))


def _verdicts(
    model: FieldGP, constraints: EquationConstraints, potential: Expression, means: Sequence[Expression]
) -> tuple[Verdict, ...]:
    """The field's own prior is checked on its components, and the others on the potential."""
    figures = constraints.violations(Equation(constraints.likelihood, (potential,)))
    first, *others = (
        replace(v, equation=figure) for v, figure in zip(constraints.verdicts, figures, strict=True)
    )
    box, weights = constraints.constraint_set.box, model.posterior.latents[0].mean[None]
    field = model.prior
    of_gp = field.check_field(lambda sites: model.at(sites, weights)[0].T, box)
    of_equation = field.check_field(lambda sites: np.array([evaluate(mean, sites) for mean in means]), box)
    return replace(first, check=of_gp.method, gp=of_gp.violation, equation=of_equation.violation), *others
