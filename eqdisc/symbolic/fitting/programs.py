"""Formulas as programs for the compiled fitter. In Python a program is bytes, so that `+` joins two."""

from collections.abc import Sequence
from struct import Struct

import numpy as np
from numba import config

from eqdisc.arrays import Array
from eqdisc.formulas.expression import Apply, Constant, Expression, Number, Variable
from eqdisc.formulas.operators import FUNCTIONS
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.compiled import FITTED, FIXED, INSTRUCTION, TIED, LeastSquaresData
from eqdisc.symbolic.fitting.least_squares import EXACT_ERROR

# The cores that this process may use, unless NUMBA_NUM_THREADS says fewer.
THREADS: int = config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
OPERATIONS: dict[str, int] = {name: getattr(compiled, name.upper()) for name in (*FUNCTIONS, "expm1")}
# Stands for log 0, so that any positive power of it is 0.
LOG_ZERO = -1e6

Code = bytes
instruction = Struct("<iid").pack
ADD, MULTIPLY, POWER = (instruction(op, 0, 0) for op in (compiled.ADD, compiled.MULTIPLY, compiled.POWER))
CALLS = {name: instruction(operation, 0, 0) for name, operation in OPERATIONS.items()}


def load(index: int) -> Code:
    return instruction(compiled.INPUT, index, 0)


def fitted_power(index: int, exponent: float) -> Code:
    return instruction(compiled.INPUT_POWER, index, exponent)


def constant(value: float) -> Code:
    return instruction(compiled.VALUE, FITTED, value)


def scale(value: float) -> Code:
    return instruction(compiled.SCALE, FITTED, value)


def raise_to(exponent: float) -> Code:
    return instruction(compiled.RAISE, FIXED, exponent)


def as_array(code: Code) -> Array:
    return np.frombuffer(bytearray(code), INSTRUCTION)


def with_logarithms(columns: Array) -> Array:
    """Return inputs, shape (inputs, rows), as `LeastSquaresData` hold them."""
    with np.errstate(divide="ignore"):
        return np.ascontiguousarray(np.vstack([columns, np.maximum(np.log(np.abs(columns)), LOG_ZERO)]))


def raw_data(columns: Array, values: Array, weights: Array, knee: float = 0.0) -> LeastSquaresData:
    """Return independent values whose noise is known only up to a factor, on the scale that `knee` sets."""
    floor = np.mean((EXACT_ERROR * weights * (1.0 if knee else values)) ** 2) + 1e-300
    response, rows = np.arcsinh(values / knee) if knee else values, len(values)
    return LeastSquaresData(
        columns, response, weights, knee, np.zeros((0, rows)), float(rows), float(floor), True
    )


def compile_tree(tree: Expression, inputs: Sequence[str]) -> tuple[Code, list[int]]:
    """Return a formula's program, and the instruction that holds each of its `constants`."""
    code: list[Code] = []
    holders: dict[str | int, int] = {}

    def with_value(operation: int, leaf: Number | Constant) -> None:
        argument = FIXED
        if isinstance(leaf, Constant):
            holder = holders.setdefault(leaf.name or len(code), len(code))
            argument = FITTED if holder == len(code) else TIED + holder
        code.append(instruction(operation, argument, leaf.value))

    def emit(node: Expression) -> None:
        match node:
            case Variable(name):
                code.append(load(inputs.index(name)))
            case Number() | Constant():
                with_value(compiled.VALUE, node)
            case Apply("pow", (base, Number() | Constant() as exponent)):
                emit(base)
                with_value(compiled.RAISE, exponent)
            case Apply(operator, (first, *others)):
                emit(first)
                for other in others:
                    emit(other)
                    code.append({"add": ADD, "mul": MULTIPLY, "pow": POWER}[operator])
                if not others:
                    code.append(CALLS[operator])
            case _:
                raise TypeError(f"{node} is not a numeric formula.")

    emit(tree)
    return b"".join(code), list(holders.values())
