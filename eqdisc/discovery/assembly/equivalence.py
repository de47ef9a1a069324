"""Whether two equations are one form in two spellings, which must not split its weight as rivals would."""

import numpy as np

from eqdisc.discovery.equation import has_levels
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.formulas.constants import constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import variables
from eqdisc.formulas.simplification import form_key
from eqdisc.symbolic.fitting.least_squares import least_squares, refit

_ROWS, _STEPS = 100, 6
# Relative errors: above the first, two centres are not one fit; below the second, they are one function.
_APART, _SAME = 0.1, 1e-7


def has_same_form(first: FittedEquation, second: FittedEquation) -> bool:
    """Tell whether two equations differ only in their spelling, their constants or their noise."""
    if _other_forms(first) != _other_forms(second):
        return False
    own, other = first.centre, second.centre
    if form_key(own) == form_key(other):
        return True
    is_alike = set(variables(own)) == set(variables(other)) and len(constants(own)) == len(constants(other))
    return is_alike and is_special_case(second, first)


def is_special_case(special: FittedEquation, general: FittedEquation) -> bool:
    """Tell whether some constants turn the general equation's centre into the special one's."""
    columns = special.problem.rows.sample(_ROWS).columns
    # Where the inputs take few values, any two forms can agree at the rows. So look between them too.
    if not has_levels(special.centre):
        shares = np.random.default_rng(0).random(min(len(special.problem.rows), _ROWS))
        order = shares.argsort()
        columns = {name: np.append(x, x + shares * (x[order] - x)) for name, x in columns.items()}
    defined = np.isfinite(evaluate(special.centre, columns) + evaluate(general.centre, columns))
    if not defined.any():
        return False
    columns = {name: x[defined] for name, x in columns.items()}
    values = evaluate(special.centre, columns)
    sizes = (np.abs(values) + np.abs(values).mean() + 1e-300) * np.sqrt(len(values) / 2)
    objective = least_squares(columns, values, lambda gaps: gaps / sizes)
    if not objective([general.centre]).loss < _APART**2:
        return False
    return refit([general.centre], objective, _STEPS, _SAME**2 / 100).loss < _SAME**2


def _other_forms(fitted: FittedEquation) -> list[str]:
    """Return the forms of the parameters that are neither the centre nor a spread, such as a chance of 0."""
    likelihood = fitted.likelihood
    pairs = enumerate(zip(likelihood.parameters, fitted.trees, strict=True))
    return [form_key(tree) for index, (_, tree) in pairs if index < likelihood.centre]
