"""The prior over forms, and what a search may use, as tables for the compiled code."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas import length
from eqdisc.formulas.operators import with_implied
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.programs import OPERATIONS

# A bracket is a factor whose operation is that of the sum in it.
BRACKET = compiled.ADD
# The bits of a form's kinds: one for each operation of a factor, these, and above them one for each input.
DIVIDES, ROOT, ANY_POWER, INVALID = (1 << bit for bit in range(20, 24))
INPUT_SHIFT = 24
# The roles of a sum.
FORMULA, IN_BRACKET, ARGUMENT = range(3)
MAX_TERMS = 12
# A fixed exponent is a multiple of 1/STEPS, and at most this large.
STEPS, MAX_EXPONENT = 12, 20
# The odds of each function in a mutation.
_ODDS = {"exp": 6, "log": 3, "sin": 3, "cos": 3, "tanh": 2, "expm1": 2}
_BRACKET_ODDS = 14


class Grammar(NamedTuple):
    """What forms may be made of, and the length of each choice in nats.

    Attributes:
        positive: Marks the inputs that have no negative value.
        divides: Marks those that may stand under a negative power.
        barred: The kinds that a form may not have.
        functions: The operations that a mutation draws from.
        bases: By a factor's operation.
        exponents: Shape (2, steps): of a plain base and of a function, by exponent. The last is a fitted one.
        sums: By role, by the terms with inputs, and by whether there is a constant term.
        per_product, per_constant: For each term with inputs, and each free constant.
    """

    positive: Array
    divides: Array
    barred: int
    functions: Array
    bases: Array
    exponents: Array
    sums: Array
    per_product: float
    per_constant: float


@cache
def _exponent_lengths() -> Array:
    steps = np.arange(-STEPS * MAX_EXPONENT, STEPS * MAX_EXPONENT + 1)
    exponents = [*(steps / STEPS).tolist(), None]
    return np.array(
        [[length.exponent_length(p, of_function) for p in exponents] for of_function in (False, True)]
    )


@cache
def _sum_lengths() -> Array:
    roles: Sequence[length.Role] = "formula", "bracket", "argument"
    terms = range(MAX_TERMS + 1)
    return np.array([[[length.sum_length(r, t, c) for c in (False, True)] for t in terms] for r in roles])


def grammar_for(positive: Array, divides: Array, operators: frozenset[str]) -> Grammar:
    """Return the grammar for inputs with these marks, under the user's choice of operators."""
    allowed = with_implied(operators)
    allowed |= {"expm1"} if "exp" in operators else set()
    bits = {"/": DIVIDES, "sqrt": ROOT, "pow": ANY_POWER} | {name: 1 << op for name, op in OPERATIONS.items()}
    barred = INVALID + sum(bit for name, bit in bits.items() if name not in allowed)
    functions = [op for name, op in OPERATIONS.items() if name in allowed for _ in range(_ODDS.get(name, 1))]
    nats, bases = length.BASE_NATS, np.zeros(compiled.HINGE + 1)
    for name, operation in OPERATIONS.items():
        bases[operation] = nats.get(name, 0.0)
    bases[compiled.INPUT], bases[BRACKET] = nats["input"] + math.log(len(positive)), nats["bracket"]
    # This one is written as the bracket (exp(u) − 1).
    bases[compiled.EXPM1] = nats["bracket"] + length.sum_length("bracket", 1, True) + length.NATS_PER_PRODUCT
    bases[compiled.EXPM1] += length.NATS_PER_FACTOR + nats["exp"] + length.exponent_length(1.0, True)
    return Grammar(
        positive,
        divides,
        barred,
        np.array([*functions, *[BRACKET] * _BRACKET_ODDS]),
        bases + length.NATS_PER_FACTOR,
        _exponent_lengths(),
        _sum_lengths(),
        length.NATS_PER_PRODUCT,
        length.NATS_PER_CONSTANT,
    )
