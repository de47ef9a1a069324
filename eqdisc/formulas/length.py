"""The prior over forms, as a description length: −log p(form), in nats.

It is a probabilistic grammar. A formula is a sum of terms, a term is a coefficient times a product of powers,
and the base of a power is an input, a bracketed sum, or a function of a sum. Every choice has a probability.
"""

import math
from fractions import Fraction
from typing import Literal

from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.dimensions import is_logarithm_of_unit
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Level,
    Number,
    Variable,
    add,
    is_shifted_input,
    operands,
    variables,
    walk,
)

Role = Literal["formula", "bracket", "argument"]


def _nats(probability: float) -> float:
    return -math.log(probability)


# The chances that a sum has a constant term, and that it has one more term with inputs.
_SUMS: dict[Role, tuple[float, float]] = {
    "formula": (0.35, 0.3),
    "bracket": (0.6, 0.3),
    "argument": (0.2, 0.15),
}
_ANOTHER_FACTOR = 0.45
_BASES = {
    "input": 0.68,
    "bracket": 0.14,
    "exp": 0.07,
    "log": 0.025,
    "sin": 0.022,
    "cos": 0.022,
    "tanh": 0.012,
    "logistic": 0.012,
    "hinge": 0.006,
    "abs": 0.005,
    "atan": 0.003,
    "asin": 0.003,
}
BASE_NATS = {base: _nats(probability) for base, probability in _BASES.items()}
_FITTED_EXPONENT = 0.06
# Of the positive exponents. A negative one is a third as likely.
_EXPONENTS = {
    **{float(k): 0.001 for k in range(5, 21)},
    **{float(Fraction(k, 3)): 0.003 for k in (1, 2, 4, 5)},
    0.25: 0.002,
    0.75: 0.002,
    2.5: 0.002,
    3.5: 0.001,
    1.0: 0.46,
    2.0: 0.11,
    0.5: 0.055,
    3.0: 0.025,
    1.5: 0.01,
    4.0: 0.01,
}
SIMPLE_EXPONENTS = {size: _nats(probability) for size, probability in _EXPONENTS.items()}
# A function is seldom raised to a power: this is the chance that its exponent is drawn at all.
_RAISED_FUNCTION = 0.3
# A fitted constant is log-uniform over W = 5.6 e-folds, of either sign. So it costs log(2W / √2π), and
# log(size / standard error) for its digits.
NATS_PER_CONSTANT = 1.5
# Terms of like size are likelier than slight ones: the prior of a coefficient's logarithm falls with this
# power of its effect, relative to the largest in its formula.
SLIGHTNESS = 0.4
# What those digits typically cost, for ranking formulas before they are fitted.
TYPICAL_DIGITS = 3.0
# A fixed number that is not a simple one.
_ARBITRARY_NATS = 8.0
# A law from theory has simple numbers throughout, but for one overall factor. Beside several fitted
# constants a simple number is more likely chance, and costs this much more.
COINCIDENCE_NATS = 3.0
# The values that a pure number may have beside a fitted one, and the cost of each.
SIMPLE_FACTORS = {
    **{float(k): 4.0 for k in range(5, 11)},
    1.0: 0.0,
    2.0: 2.0,
    0.5: 2.0,
    3.0: 3.0,
    4.0: 3.0,
    1 / 3: 3.5,
    0.25: 3.5,
    1.5: 4.5,
    2 / 3: 5.0,
    math.pi: 3.5,
    2 * math.pi: 3.0,
    math.pi / 2: 5.0,
    4 * math.pi: 4.5,
    math.pi**2: 5.0,
    1 / math.pi: 5.0,
    1 / (2 * math.pi): 3.5,
    1 / (4 * math.pi): 4.5,
}
NATS_PER_FACTOR = _nats(_ANOTHER_FACTOR)
# About what one more input costs in a product, apart from saying which.
NATS_PER_INPUT = 2.6
NATS_PER_TERM = _nats(_SUMS["formula"][1])
# Beside `NATS_PER_FACTOR` for each factor: the first needs no such choice, and the last is followed by none.
NATS_PER_PRODUCT = _nats(1 - _ANOTHER_FACTOR) - NATS_PER_FACTOR


def sum_length(role: Role, terms: int, has_constant: bool) -> float:
    """Return the nats that say how many terms with inputs a sum has, and whether it has a constant one."""
    constant, another = _SUMS[role]
    if not terms:
        return 0.0
    # A bracket holds two terms at least, of which the constant may be one.
    further = max(terms - 1 - (role == "bracket" and not has_constant), 0)
    return _nats((constant if has_constant else 1 - constant) * (1 - another)) + further * _nats(another)


def exponent_length(exponent: float | None, of_function: bool = False) -> float:
    """Return the nats that state a fixed exponent, or with None that it is a fitted one."""
    if of_function and exponent == 1:
        return _nats(1 - _RAISED_FUNCTION + _RAISED_FUNCTION * _EXPONENTS[1.0])
    if exponent is None:
        nats = _nats(_FITTED_EXPONENT)
    else:
        nats = SIMPLE_EXPONENTS.get(abs(exponent), _ARBITRARY_NATS) + (math.log(3) if exponent < 0 else 0.0)
    return nats + (_nats(_RAISED_FUNCTION) if of_function else 0.0)


def _as_logarithm(node: Expression) -> Expression:
    """Return a + b·log(u) as b·log(u), since a is no term of its own but the unit of u."""
    terms = operands(node, "add")
    if not any(is_logarithm_of_unit(term) for term in terms):
        return node
    return add(*filter(variables, terms))


def _sum(node: Expression, role: Role, coincidence: float) -> float:
    terms = operands(_as_logarithm(node), "add")
    varying = sum(bool(variables(term)) for term in terms)
    return sum_length(role, varying, varying < len(terms)) + sum(_term(term, coincidence) for term in terms)


def _term(term: Expression, coincidence: float) -> float:
    nats, has_inputs = 0.0, False
    for factor in operands(term, "mul"):
        if variables(factor):
            nats, has_inputs = nats + NATS_PER_FACTOR + _power(factor, coincidence), True
        elif isinstance(factor, Number) and abs(factor.value) not in (0, 1):
            nats += SIMPLE_FACTORS.get(abs(factor.value), _ARBITRARY_NATS) + coincidence
    return nats + (NATS_PER_PRODUCT if has_inputs else 0.0)


def _power(factor: Expression, coincidence: float) -> float:
    base, exponent = factor, Number(1.0)
    if isinstance(factor, Apply) and factor.operator == "pow":
        base, exponent = factor.arguments  # type: ignore[assignment]
    if variables(exponent):
        # u^v is exp(v·log u).
        logarithm = Apply("log", (base,)) if variables(base) else Constant(1.0)
        return _power(Apply("exp", (exponent * logarithm,)), coincidence)
    if len(terms := operands(_as_logarithm(base), "add")) < len(operands(base, "add")) and len(terms) == 1:
        (base,) = filter(variables, operands(terms[0], "mul"))
    is_function = isinstance(base, Apply) and len(base.arguments) == 1
    nats = exponent_length(exponent.value if isinstance(exponent, Number) else None, is_function)
    if not isinstance(base, Apply) or is_shifted_input(base):
        return nats + BASE_NATS["input"]
    if is_function:
        return nats + BASE_NATS[base.operator] + _sum(base.arguments[0], "argument", coincidence)
    return nats + BASE_NATS["bracket"] + _sum(base, "bracket", coincidence)


def _count_constants(*expressions: Expression) -> int:
    return len(index_constants(expressions)[1])


def form_length(expression: Expression) -> float:
    """Return −log p of a form, apart from its fitted constants and from which inputs it names."""
    return _sum(expression, "formula", COINCIDENCE_NATS if _count_constants(expression) > 1 else 0.0)


def description_length(*expressions: Expression) -> float:
    """Return the length of the forms and of their fitted constants, apart from the digits of those."""
    return sum(map(form_length, expressions)) + NATS_PER_CONSTANT * _count_constants(*expressions)


def naming_length(inputs: int, *expressions: Expression) -> float:
    """Return the nats that say which of so many inputs stands in each place."""
    places = sum(isinstance(node, Variable | Level) for tree in expressions for node in walk(tree))
    return math.log(max(inputs, 1)) * places


def approximate_length(expression: Expression) -> float:
    """Return the description length with typical digits for each fitted constant."""
    return description_length(expression) + TYPICAL_DIGITS * _count_constants(expression)
