"""The functions of one argument that a formula may hold, beside sums, products and powers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError


@dataclass(frozen=True)
class Primitives:
    """What the derivatives need beside arithmetic, so that one table of them serves arrays and trees.

    `sign` and `step` are the derivatives of |x| and max(x, 0). At the kink they are 0 for arrays, so that a
    fit can pass through it, and undefined for trees, which write them as x/|x| and max(x, 0)/x.
    """

    sin: Callable[[Any], Any]
    cos: Callable[[Any], Any]
    sqrt: Callable[[Any], Any]
    square: Callable[[Any], Any]
    sign: Callable[[Any], Any]
    step: Callable[[Any], Any]


@dataclass(frozen=True)
class Function:
    """A function f on arrays, and its derivative f′(x) in terms of x, f(x) and the primitives."""

    value: Callable[[Array], Array]
    derivative: Callable[[Any, Any, Primitives], Any]


FUNCTIONS = {
    "exp": Function(np.exp, lambda x, f, ops: f),
    "log": Function(np.log, lambda x, f, ops: 1 / x),
    "sin": Function(np.sin, lambda x, f, ops: ops.cos(x)),
    "cos": Function(np.cos, lambda x, f, ops: -ops.sin(x)),
    "tanh": Function(np.tanh, lambda x, f, ops: 1 - ops.square(f)),
    "logistic": Function(lambda x: 1 / (1 + np.exp(-x)), lambda x, f, ops: f * (1 - f)),
    "asin": Function(np.arcsin, lambda x, f, ops: 1 / ops.sqrt(1 - ops.square(x))),
    "atan": Function(np.arctan, lambda x, f, ops: 1 / (1 + ops.square(x))),
    "abs": Function(np.abs, lambda x, f, ops: ops.sign(x)),
    "hinge": Function(lambda x: np.maximum(x, 0.0), lambda x, f, ops: ops.step(x)),
}

# Sums, differences and products are always allowed, and with them whole positive powers.
OPERATORS = frozenset({"/", "sqrt", "pow", *FUNCTIONS})
_ALWAYS_ALLOWED = frozenset("+-*")


def choose_operators(names: Iterable[str] | None) -> frozenset[str]:
    """Check the user's choice of operators. None stands for all of them."""
    if names is None:
        return OPERATORS
    chosen = frozenset([names] if isinstance(names, str) else names) - _ALWAYS_ALLOWED
    if unknown := sorted(chosen - OPERATORS):
        raise InputError(f"There is no operator {unknown[0]!r}. Choose from {', '.join(sorted(OPERATORS))}.")
    return chosen


def with_implied(operators: frozenset[str]) -> frozenset[str]:
    """Return the operators with those that they cover: any power is also a root and a quotient."""
    return operators | {"/", "sqrt"} if "pow" in operators else operators
