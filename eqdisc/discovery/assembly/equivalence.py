"""Whether two equations are one form in two spellings, which must not split its weight as rivals would."""

import numpy as np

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
    if set(variables(own)) != set(variables(other)) or len(constants(own)) != len(constants(other)):
        return False
    columns = first.problem.rows.sample(_ROWS).columns
    values = evaluate(other, columns)
    sizes = (np.abs(values) + np.abs(values).mean() + 1e-300) * np.sqrt(len(values) / 2)
    objective = least_squares(columns, values, lambda gaps: gaps / sizes)
    if not objective([own]).loss < _APART**2:
        return False
    return refit([own], objective, _STEPS, _SAME**2 / 100).loss < _SAME**2


def _other_forms(fitted: FittedEquation) -> list[str]:
    """Return the forms of the parameters that are neither the centre nor a spread, such as a chance of 0."""
    likelihood = fitted.likelihood
    pairs = enumerate(zip(likelihood.parameters, fitted.trees, strict=True))
    return [form_key(tree) for index, (_, tree) in pairs if index < likelihood.centre]
