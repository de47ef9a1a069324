"""The functions of one argument that a formula may hold, beside sums, products and powers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError


@dataclass(frozen=True)
class Function:
    """A function f, and its slope as a function of x and f(x)."""

    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]


FUNCTIONS = {
    "exp": Function(np.exp, lambda x, f: f),
    "log": Function(np.log, lambda x, f: 1 / x),
    "sin": Function(np.sin, lambda x, f: np.cos(x)),
    "cos": Function(np.cos, lambda x, f: -np.sin(x)),
    "tanh": Function(np.tanh, lambda x, f: 1 - f * f),
    "logistic": Function(lambda x: 1 / (1 + np.exp(-x)), lambda x, f: f * (1 - f)),
    "asin": Function(np.arcsin, lambda x, f: 1 / np.sqrt(1 - x * x)),
    "atan": Function(np.arctan, lambda x, f: 1 / (1 + x * x)),
    "abs": Function(np.abs, lambda x, f: np.sign(x)),
    # hinge(x) = max(x, 0)
    "hinge": Function(lambda x: np.maximum(x, 0.0), lambda x, f: (x > 0) * 1.0),
}

# Sums, differences and products are always allowed, and with them whole positive powers.
OPERATORS = frozenset({"/", "sqrt", "pow", *FUNCTIONS})
_ALWAYS = frozenset("+-*")


def choose_operators(names: Iterable[str] | None) -> frozenset[str]:
    """Check the user's choice of operators. None stands for all of them."""
    if names is None:
        return OPERATORS
    chosen = frozenset([names] if isinstance(names, str) else names) - _ALWAYS
    if unknown := sorted(chosen - OPERATORS):
        raise InputError(f"There is no operator {unknown[0]!r}. Choose from {', '.join(sorted(OPERATORS))}.")
    return chosen
