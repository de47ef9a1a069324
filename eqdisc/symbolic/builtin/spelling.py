"""Between the search's programs, in which each column has a size near 1, and formulas in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.formulas.constants import untie_constants
from eqdisc.formulas.expression import Constant, Expression, Number, Variable, add, call, substitute
from eqdisc.formulas.simplification import ONE, simplify
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.programs import OPERATIONS, Code, as_array, compile_tree, scale

# A term in the user's units: its coefficient, and the product of its factors.
_Term = tuple[float, Expression]
_NAMES = {operation: name for name, operation in OPERATIONS.items()}


@dataclass(frozen=True)
class Normalisation:
    """The size by which each input was divided, whether it is then never negative, and the target's size."""

    names: Sequence[str]
    sizes: Sequence[float]
    positive: Sequence[bool]
    target_size: float

    def program(self, formula: Expression) -> Code:
        """Return a program with a formula's values."""
        scaled = {name: size * Variable(name) for name, size in zip(self.names, self.sizes, strict=True)}
        return compile_tree(substitute(untie_constants(formula), scaled), self.names)[0] + scale(
            1 / self.target_size
        )

    def formula(self, code: Code) -> Expression:
        """Return a normal form in the user's units, with no spare constant."""
        stack: list[list[_Term]] = []
        for operation, argument, value in as_array(code).tolist():
            if operation <= compiled.VALUE:
                stack.append([self._leaf(operation, argument, value)])
            elif operation == compiled.ADD:
                stack[-2:] = [stack[-2] + stack[-1]]
            elif operation == compiled.MULTIPLY:
                (a, u), (b, v) = (_without_scale(terms, either_sign=True) for terms in stack[-2:])
                stack[-2:] = [[(a * b, u * v)]]
            elif operation == compiled.SCALE:
                stack[-1] = [(value * size, shape) for size, shape in stack[-1]]
            elif operation == compiled.RAISE:
                stack[-1] = [_power(stack[-1], (Constant if argument == compiled.FITTED else Number)(value))]
            else:
                stack[-1] = [_call(_NAMES[operation], stack[-1])]
        return simplify(_fitted_sum([(self.target_size * size, shape) for size, shape in stack[0]]))

    def _leaf(self, operation: int, index: int, value: float) -> _Term:
        if operation == compiled.VALUE:
            return value, ONE
        term = 1 / self.sizes[index], Variable(self.names[index])
        if operation == compiled.INPUT:
            return term
        return _power([term if self.positive[index] else _call("abs", [term])], Constant(value))


def _fitted_sum(terms: Sequence[_Term]) -> Expression:
    return add(*(Constant(float(coefficient)) * shape for coefficient, shape in terms))


def _power(terms: Sequence[_Term], exponent: Number | Constant) -> _Term:
    size, base = _without_scale(terms, either_sign=isinstance(exponent, Number) and exponent.value % 1 == 0)
    return np.power(size, exponent.value), base**exponent


def _call(function: str, terms: Sequence[_Term]) -> _Term:
    if function in ("abs", "hinge"):
        size, argument = _without_scale(terms, either_sign=function == "abs")
        return abs(size), call(function, argument)
    if function != "expm1":
        return 1.0, call(function, _fitted_sum(terms))
    growth = call("exp", _fitted_sum(terms))
    return (-1.0, 1 - growth) if max(size for size, _ in terms) < 0 else (1.0, growth - 1)


def _without_scale(terms: Sequence[_Term], either_sign: bool) -> _Term:
    """Return a sum as a number times a bracket in which one coefficient is ±1: K + x, but 1 + c·x²."""
    is_shift = len(terms) == 2 and terms[0][1] == ONE and isinstance(terms[1][1], Variable)
    pivot = int(is_shift)
    size = abs(terms[pivot][0])
    # It reads best with few minus signs, and with none in front.
    if either_sign and (sum(np.sign(coefficient) for coefficient, _ in terms), terms[0][0]) < (0, 0):
        size = -size
    scaled = [Constant(float(np.divide(coefficient, size))) * shape for coefficient, shape in terms]
    scaled[pivot] = float(np.sign(terms[pivot][0]) * np.sign(size)) * terms[pivot][1]
    return size, add(*scaled)
