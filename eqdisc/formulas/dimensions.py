"""The dimensions that a formula's constants must have, if each input is measured in a unit of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Number,
    Variable,
    is_call,
    operands,
    variables,
)

_ROUNDING = 1e-9


@dataclass(frozen=True)
class ConstantDimensions:
    """Each constant's exponents, shape (constants, inputs + 2).

    After those of the `inputs` comes that of the formula's value, and that of any unit under a logarithm.
    """

    inputs: tuple[str, ...]
    exponents: Array

    @property
    def pure(self) -> Array:
        """Marks the constants that no change of units alters."""
        return (np.abs(self.exponents) < _ROUNDING).all(axis=1)

    @property
    def ratios(self) -> Array:
        """Marks those that would be pure if the inputs shared one unit, as c in x − c·y or exp(c·x/y)."""
        outer = np.abs(self.exponents[:, -2:]).sum(axis=1)
        return np.abs(self.exponents[:, :-2].sum(axis=1)) + outer < _ROUNDING


def constant_dimensions(expressions: Sequence[Expression]) -> ConstantDimensions:
    """Solve for the dimensions that make the terms of each sum alike, and each function's argument pure."""
    indices, distinct = index_constants(expressions)
    inputs, occurrences = variables(*expressions), iter(indices)
    # A node's dimension is a combination of those of the constants and of the base units.
    unit = np.eye(len(distinct) + len(inputs) + 2)
    pure: list[Array] = []

    def dimension(node: Expression) -> Array:
        match node:
            case Constant():
                return unit[next(occurrences)]
            case Variable(name):
                return unit[len(distinct) + inputs.index(name)]
            case Apply("mul", factors):
                return np.sum([dimension(factor) for factor in factors], axis=0)
            case Apply("add", terms):
                first, *others = map(dimension, terms)
                pure.extend(other - first for other in others)
                return first
            case Apply("pow", (base, exponent)) if not variables(exponent):
                of_base = dimension(base)
                pure.append(dimension(exponent))
                return of_base * np.nan_to_num(evaluate(exponent, {}), posinf=0, neginf=0)
            case Apply("abs" | "hinge", (argument,)):
                return dimension(argument)
            case Apply("log", (argument,)) if not is_call(argument, "add"):
                pure.append(dimension(argument) - unit[-1])
            case Apply("log", (argument,)):
                dimension(argument)
            case Apply(_, arguments):
                pure.extend([dimension(argument) for argument in arguments])
        return np.zeros(len(unit))

    for expression in expressions:
        pure.append(dimension(expression) - unit[-2])
    system = np.array(pure)
    exponents = np.linalg.lstsq(system[:, : len(distinct)], -system[:, len(distinct) :], rcond=None)[0]
    return ConstantDimensions(inputs, exponents)


def is_logarithm_of_unit(term: Expression) -> bool:
    """Tell whether a term is c times a quantity's logarithm, as log(K + x) is but log(1 + c·x) is not."""
    match [factor for factor in operands(term, "mul") if variables(factor)]:
        case [Apply("log", (argument,))]:
            return not any(isinstance(part, Number) for part in operands(argument, "add"))
    return False
