"""Checks that a formula has no pole and no undefined value near the data, and only allowed operators."""

from collections.abc import Iterator

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.evaluation import Columns, evaluate
from eqdisc.formulas.expression import (
    Apply,
    Expression,
    Number,
    is_call,
    occurrences,
    operands,
    variables,
    walk,
)
from eqdisc.formulas.operators import OPERATORS, with_implied
from eqdisc.formulas.simplification import split_power

# New rows often lie a little outside the old ones. This is a share of each input's range.
_MARGIN = 0.03
_GRID_POINTS = 1000
# A divisor that falls below this share of its least value at the rows makes a spike that they cannot show.
_DEEPEST_DIP = 0.2
# Below this share of its greatest value, the spike is too narrow even for the grid.
_SHARPEST_DIP = 1e-5
# The rows show a pole if the formula is so many times its usual size in the share of them nearest to it.
_POLE_HEIGHT, _NEAR_POLE = 2.0, 0.1


def stretch(column: Array) -> Array:
    """Return a column, then the same a little wider, keeping any sign that all of it has."""
    low, high = column.min(), column.max()
    wider = column + 2 * _MARGIN * (column - (low + high) / 2)
    if low >= 0:
        wider = np.maximum(wider, column * (1 - _MARGIN))
    elif high <= 0:
        wider = np.minimum(wider, column * (1 - _MARGIN))
    return np.concatenate([column, wider])


def _may_fail(node: Expression) -> bool:
    """Tell whether an operator has a limited domain, or can overflow."""
    match node:
        case Apply("pow", (_, Number(exponent))):
            return exponent < 0 or exponent % 1 > 0
        case Apply(operator):
            return operator in ("pow", "log", "asin", "exp")
    return False


def _has_finite_edge(node: Expression) -> bool:
    """Tell whether an operator's domain has an edge at which its value is finite."""
    match node:
        case Apply("pow", (_, Number(exponent))):
            return exponent > 0 and exponent % 1 > 0
    return is_call(node, "asin")


def may_be_undefined(expression: Expression) -> bool:
    """Tell whether a formula could be undefined, or overflow, at ordinary values of its inputs."""
    return any(_may_fail(node) and variables(node) for node in walk(expression))


def divisors(expression: Expression) -> Iterator[Expression]:
    """Yield the parts that have inputs and stand under a fixed negative power."""
    for node in walk(expression):
        match node:
            case Apply("pow", (base, Number(exponent))) if exponent < 0 and variables(base):
                yield base


def _is_clear_of_zero(divisor: Expression, rows: Columns) -> bool:
    """Tell whether a divisor has one sign at the rows, and no dip towards zero between them."""
    names = variables(divisor)
    values = evaluate(divisor, rows)
    values = values * np.sign(values[0])
    if len(names) == 1 and isinstance(divisor, Apply):
        # Between sparse rows it could dip to zero and come back.
        grid = {names[0]: np.linspace(rows[names[0]].min(), rows[names[0]].max(), _GRID_POINTS)}
        sizes = np.abs(evaluate(divisor, grid))
        floor = max(_DEEPEST_DIP * values.min(), _SHARPEST_DIP * sizes.max())
        if 0 < sizes.argmin() < _GRID_POINTS - 1 and not sizes.min() > floor:
            return False
    return bool(values.min() > 0)


def is_safe(expression: Expression, rows: Columns) -> bool:
    """Tell whether the formula is finite on these rows, and no divisor changes sign between them."""
    if not any(map(_may_fail, walk(expression))):
        return True
    if not all(_is_clear_of_zero(divisor, rows) for divisor in divisors(expression)):
        return False
    return bool(np.isfinite(evaluate(expression, rows)).all())


def _shows_pole(divisor: Expression, expression: Expression, rows: Columns) -> bool:
    """Tell whether the rows call for a divisor that comes to 0 among them or just beyond.

    They do if the formula as a whole soars there. A narrow spike does not, and it could fit any noise.
    """
    values = evaluate(divisor, rows)
    # Several inputs seldom leave their ranges together.
    if len(variables(divisor)) > 1 and (values.min() > 0 or values.max() < 0):
        return True
    if not occurrences(divisor) and divisor in (split_power(f)[0] for f in operands(expression, "mul")):
        return True
    heights = evaluate(expression, rows)
    heights = np.abs(heights - np.median(heights))[np.argsort(np.abs(values))]
    near = max(int(_NEAR_POLE * len(values)), 5)
    return len(values) > 2 * near and bool(np.median(heights[:near]) > _POLE_HEIGHT * np.median(heights))


def is_safe_nearby(expression: Expression, stretched: Columns, shown_poles: bool = False) -> bool:
    """Tell whether the formula is finite on the data, and has no pole a little beyond it.

    The edge of a root's or an arcsine's domain may lie at the edge of the data, as it does in some laws.

    Args:
        stretched: The data's columns, each as `stretch` returns it.
        shown_poles: Allow the poles that the rows show.
    """
    if is_safe(expression, stretched):
        return True
    rows = {name: column[: len(column) // 2] for name, column in stretched.items()}
    if not np.isfinite(evaluate(expression, rows)).all():
        return False
    suspects = [divisor for divisor in divisors(expression) if not _is_clear_of_zero(divisor, stretched)]
    if suspects and not (shown_poles and all(_shows_pole(divisor, expression, rows) for divisor in suspects)):
        return False
    singular = (node for node in walk(expression) if _may_fail(node) and not _has_finite_edge(node))
    return all(is_safe(node, stretched) for node in singular if set(divisors(node)).isdisjoint(suspects))


def _operators_needed(node: Apply) -> set[str]:
    if node.operator != "pow":
        return {node.operator} & OPERATORS
    exponent = node.arguments[1]
    if not isinstance(exponent, Number) or exponent.value % 0.5:
        return {"pow"}
    return {name for name, used in (("/", exponent.value < 0), ("sqrt", exponent.value % 1)) if used}


def allows(operators: frozenset[str], expression: Expression) -> bool:
    """Tell whether the formula can be written with these operators."""
    if operators == OPERATORS:
        return True
    allowed = with_implied(operators)
    return all(_operators_needed(node) <= allowed for node in walk(expression) if isinstance(node, Apply))
