"""Checks that a formula has no pole and no undefined value near the data, and only allowed operators."""

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.evaluation import Columns, evaluate
from eqdisc.symbolic.expression import Apply, Expression, Number, variables, walk
from eqdisc.symbolic.operators import OPERATORS

# New rows often lie a little outside the old ones. This is a share of each input's range.
MARGIN = 0.03


def _stretch(column: Array) -> Array:
    """Spread a column a little about its middle, keeping any sign that all of it has."""
    low, high = column.min(), column.max()
    wider = column + 2 * MARGIN * (column - (low + high) / 2)
    if low >= 0:
        return np.maximum(wider, column * (1 - MARGIN))
    return np.minimum(wider, column * (1 - MARGIN)) if high <= 0 else wider


def probes(columns: Columns) -> Columns:
    """Return the rows on which to try a formula: the data's own, and the same spread a little wider."""
    return {name: np.concatenate([column, _stretch(column)]) for name, column in columns.items()}


def is_safe(expression: Expression, rows: Columns) -> bool:
    """Tell whether the formula is finite on these rows, and no divisor changes sign between them."""
    for node in walk(expression):
        if isinstance(node, Apply) and node.operator == "pow" and variables(node.arguments[0]):
            base, exponent = node.arguments
            if isinstance(exponent, Number) and exponent.value < 0:
                divisor = evaluate(base, rows)
                if not (divisor.min() > 0 or divisor.max() < 0):
                    return False
    return bool(np.isfinite(evaluate(expression, rows)).all())


def _needs(node: Apply) -> set[str]:
    if node.operator != "pow":
        return {node.operator} & OPERATORS
    exponent = node.arguments[1]
    if not isinstance(exponent, Number) or exponent.value % 0.5:
        return {"pow"}
    return {name for name, used in (("/", exponent.value < 0), ("sqrt", exponent.value % 1)) if used}


def allows(operators: frozenset[str], expression: Expression) -> bool:
    """Tell whether the formula can be written with these operators. "pow" covers roots and quotients."""
    if operators == OPERATORS:
        return True
    given = operators | {"/", "sqrt"} if "pow" in operators else operators
    return all(_needs(node) <= given for node in walk(expression) if isinstance(node, Apply))
