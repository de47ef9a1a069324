"""Between the search's programs, in which each column has a size near 1, and formulas in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass

from eqdisc.formulas.constants import untie_constants
from eqdisc.formulas.expression import (
    Constant,
    Expression,
    Number,
    Variable,
    add,
    call,
    multiply,
    operands,
    substitute,
)
from eqdisc.formulas.simplification import simplify
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.programs import OPERATIONS, Code, as_array, compile_tree, scale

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
        stack: list[Expression] = []
        for operation, argument, value in as_array(code).tolist():
            if operation <= compiled.VALUE:
                stack.append(self._leaf(operation, argument, value))
            elif operation in (compiled.ADD, compiled.MULTIPLY):
                stack[-2:] = [(add if operation == compiled.ADD else multiply)(*stack[-2:])]
            elif operation == compiled.SCALE:
                stack[-1] = Constant(value) * stack[-1]
            elif operation == compiled.RAISE:
                stack[-1] **= (Constant if argument == compiled.FITTED else Number)(value)
            elif operation == compiled.EXPM1:
                stack[-1] = call("exp", stack[-1]) - 1
            else:
                stack[-1] = call(_NAMES[operation], stack[-1])
        return simplify(add(*(Constant(self.target_size) * term for term in operands(stack[0], "add"))))

    def _leaf(self, operation: int, index: int, value: float) -> Expression:
        if operation == compiled.VALUE:
            return Constant(value)
        normalised = Constant(1 / self.sizes[index]) * Variable(self.names[index])
        if operation == compiled.INPUT:
            return normalised
        return (normalised if self.positive[index] else call("abs", normalised)) ** Constant(value)
