"""The immutable tree of a formula, and its text.

Build trees with Python's operators and `call`. A difference is a product with −1, a quotient is a
power of −1 and a root is a power of ½, so that there are few kinds of node to handle.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from eqdisc.formulas.operators import FUNCTIONS

_SUPERSCRIPTS = {"2": "²", "3": "³", "4": "⁴"}
# Simple values have small denominators; anything else prints as a decimal.
_MAX_DENOMINATOR = 12


class Expression:
    """Any node of a formula."""

    # Makes `numpy_number * expression` come to us, not to NumPy.
    __array_ufunc__ = None

    def __add__(self, other: Operand) -> Expression:
        return add(self, other)

    def __radd__(self, other: Operand) -> Expression:
        return add(other, self)

    def __sub__(self, other: Operand) -> Expression:
        return add(self, -other)

    def __rsub__(self, other: Operand) -> Expression:
        return add(other, -self)

    def __neg__(self) -> Expression:
        return multiply(-1, self)

    def __mul__(self, other: Operand) -> Expression:
        return multiply(self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return multiply(other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return multiply(self, power(other, -1))

    def __rtruediv__(self, other: Operand) -> Expression:
        return multiply(other, power(self, -1))

    def __pow__(self, other: Operand) -> Expression:
        return power(self, other)

    def __str__(self) -> str:
        return to_text(self)


Operand = Expression | float


@dataclass(frozen=True)
class Variable(Expression):
    """An input, by the user's name for it."""

    name: str


@dataclass(frozen=True)
class Level(Expression):
    """1 where the category `name` has the level `label`, which its column holds as `code`; else 0."""

    name: str
    code: int
    label: str


@dataclass(frozen=True)
class Number(Expression):
    """A fixed number, which no fit moves."""

    value: float


@dataclass(frozen=True)
class Constant(Expression):
    """A fitted number. Constants that share a name are one and the same; unnamed ones are all distinct."""

    value: float
    name: str | None = None


@dataclass(frozen=True)
class Apply(Expression):
    """`operator` is "add" or "mul" (two or more arguments), "pow" (two), or a key of FUNCTIONS (one)."""

    operator: str
    arguments: tuple[Expression, ...]

    @cached_property
    def occurrences(self) -> tuple[Constant, ...]:
        """Each occurrence of a fitted constant, from left to right."""
        return tuple([constant for argument in self.arguments for constant in occurrences(argument)])


def occurrences(expression: Expression) -> tuple[Constant, ...]:
    """Return each occurrence of a fitted constant, from left to right."""
    if isinstance(expression, Apply):
        return expression.occurrences
    return (expression,) if isinstance(expression, Constant) else ()


def _lift(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else Number(float(operand))


def operands(expression: Expression, operator: str) -> tuple[Expression, ...]:
    """Return the terms ("add") or the factors ("mul") of an expression: itself alone, if it has no more."""
    if isinstance(expression, Apply) and expression.operator == operator:
        return expression.arguments
    return (expression,)


def is_call(expression: Expression, operator: str) -> bool:
    """Tell whether the expression's outermost operator is this one."""
    return isinstance(expression, Apply) and expression.operator == operator


def is_shifted_input(expression: Expression) -> bool:
    """Tell whether it is x − x₀ for a fixed origin x₀, which counts as the input itself."""
    match expression:
        case Apply("add", (Variable(), Number(origin)) | (Number(origin), Variable())):
            # A 1 is what is left of a fitted constant when a bracket's scale moves outside.
            return abs(origin) != 1
    return False


def _join(operator: str, arguments: list[Expression], identity: float) -> Expression:
    if len(arguments) > 1:
        return Apply(operator, tuple(arguments))
    return arguments[0] if arguments else Number(identity)


def add(*terms: Operand) -> Expression:
    """Return the flat sum, with its fixed numbers gathered."""
    flat = [node for term in terms for node in operands(_lift(term), "add")]
    total = sum(node.value for node in flat if isinstance(node, Number))
    arguments: list[Expression] = [node for node in flat if not isinstance(node, Number)]
    if total:
        arguments.insert(0 if isinstance(flat[0], Number) else len(arguments), Number(total))
    return _join("add", arguments, 0.0)


def multiply(*factors: Operand) -> Expression:
    """Return the flat product, with its fixed numbers gathered in front."""
    flat = [node for factor in factors for node in operands(_lift(factor), "mul")]
    product = math.prod(node.value for node in flat if isinstance(node, Number))
    arguments: list[Expression] = [node for node in flat if not isinstance(node, Number)]
    if product == 0:
        return Number(0.0)
    return _join("mul", arguments if product == 1 else [Number(product), *arguments], 1.0)


def power(base: Operand, exponent: Operand) -> Expression:
    """Return base ** exponent."""
    base, exponent = _lift(base), _lift(exponent)
    if isinstance(exponent, Number):
        if exponent.value in (0, 1):
            return base if exponent.value else Number(1.0)
        if isinstance(base, Number):
            with np.errstate(all="ignore"):
                return Number(float(np.power(base.value, exponent.value)))
        if isinstance(base, Apply) and base.operator == "pow" and float(exponent.value).is_integer():
            return power(base.arguments[0], base.arguments[1] * exponent)
    return Apply("pow", (base, exponent))


def call(function: str, argument: Operand) -> Expression:
    """Return function(argument), for a key of FUNCTIONS or "sqrt"."""
    if function == "sqrt":
        return power(argument, 0.5)
    argument = _lift(argument)
    if isinstance(argument, Number):
        with np.errstate(all="ignore"):
            return Number(float(FUNCTIONS[function].value(np.asarray(argument.value))))
    return Apply(function, (argument,))


def build(operator: str, arguments: Sequence[Operand]) -> Expression:
    """Return the node for any operator."""
    if operator == "add":
        return add(*arguments)
    if operator == "mul":
        return multiply(*arguments)
    return power(*arguments) if operator == "pow" else call(operator, *arguments)


def walk(expression: Expression) -> Iterator[Expression]:
    """Yield every node, parents first and from left to right."""
    yield expression
    if isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from walk(argument)


def map_leaves(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Return the tree with `change` applied to each leaf, from left to right."""
    if isinstance(expression, Apply):
        return build(expression.operator, [map_leaves(argument, change) for argument in expression.arguments])
    return change(expression)


def substitute(expression: Expression, definitions: dict[str, Expression]) -> Expression:
    """Return the tree with the named variables replaced."""
    return map_leaves(
        expression, lambda leaf: definitions.get(leaf.name, leaf) if isinstance(leaf, Variable) else leaf
    )


def variables(*expressions: Expression) -> tuple[str, ...]:
    """Return the names of the inputs that occur, in order of first use."""
    nodes = (node for expression in expressions for node in walk(expression))
    return tuple(dict.fromkeys(node.name for node in nodes if isinstance(node, Variable | Level)))


def complexity(expression: Expression) -> int:
    """Count the leaves and operators as written on paper, where a minus or a division is one sign."""
    if not isinstance(expression, Apply):
        return 1
    arguments = expression.arguments
    if expression.operator == "mul" and arguments[0] == Number(-1.0):
        arguments = arguments[1:]
    if expression.operator == "pow" and arguments[1] == Number(-1.0):
        return complexity(arguments[0])
    if expression.operator == "pow" and arguments[1] == Number(0.5):
        return complexity(arguments[0]) + 1
    signs = len(arguments) - 1 if expression.operator in ("add", "mul") else 1
    return signs + sum(map(complexity, arguments))


def split_sign(term: Expression) -> tuple[bool, Expression]:
    """Return whether a term is written with a minus, and the term without it."""
    negative = False
    factors = []
    for factor in operands(term, "mul"):
        if isinstance(factor, Number | Constant) and factor.value < 0:
            negative = not negative
            factor = replace(factor, value=-factor.value)
        factors.append(factor)
    return negative, multiply(*factors)


def split_quotient(term: Expression) -> tuple[list[Expression], list[Expression]]:
    """Return the factors of a term's numerator, and those of its denominator."""
    numerator, denominator = [], []
    for factor in operands(term, "mul"):
        match factor:
            case Apply("pow", (base, Number(exponent))) if exponent < 0:
                denominator.append(power(base, -exponent))
            case _:
                numerator.append(factor)
    return numerator, denominator


def _under_one_root(factors: list[Expression]) -> list[Expression]:
    """Return the factors with all their square roots as one, which comes last."""
    roots = [
        f for f in factors if isinstance(f, Apply) and f.operator == "pow" and f.arguments[1] == Number(0.5)
    ]
    if len(roots) < 2:
        return factors
    return [
        *(f for f in factors if f not in roots),
        power(multiply(*(root.arguments[0] for root in roots)), 0.5),
    ]


def exact_form(value: float) -> tuple[Fraction, int] | None:
    """Write a fixed number as fraction × π^k, if it is one."""
    for k in (0, 1, -1, 2):
        ratio = value / math.pi**k
        if abs(ratio) <= 1e6:
            fraction = Fraction(ratio).limit_denominator(_MAX_DENOMINATOR)
            if math.isclose(fraction, ratio, rel_tol=1e-14):
                return fraction, k
    return None


def _number_text(value: float) -> str:
    match exact_form(value):
        case (fraction, 0) if 100 % fraction.denominator:
            return str(fraction)
        case (fraction, 1 | 2 as k):
            pi = "π" if k == 1 else "π²"
            top = pi if fraction.numerator == 1 else f"{fraction.numerator}{pi}"
            return top if fraction.denominator == 1 else f"{top}/{fraction.denominator}"
        case (fraction, -1):
            bottom = "π" if fraction.denominator == 1 else f"({fraction.denominator}π)"
            return f"{fraction.numerator}/{bottom}"
    return f"{value:.12g}"


# Says how many significant digits to print of a constant.
Digits = Callable[[Constant], int]


def four_digits(constant: Constant) -> int:
    """Return the digits of a constant whose precision is not known."""
    return 4


def to_text(expression: Expression, digits: Digits = four_digits) -> str:
    """Return text such as `-7.1 + 0.083·rh - 12·omega²`, with `digits` significant digits a constant."""

    def sum_text(node: Expression) -> str:
        signed = [split_sign(term) for term in operands(node, "add")]
        joined = "".join((" - " if negative else " + ") + term_text(term) for negative, term in signed)
        return ("-" if signed[0][0] else "") + joined[3:]

    def term_text(node: Expression) -> str:
        numerator, denominator = map(_under_one_root, split_quotient(node))
        alone = len(numerator) == 1 and not denominator
        top = "·".join(factor_text(factor, alone) for factor in numerator) or "1"
        if not denominator:
            return top
        bottom = "·".join(map(factor_text, denominator))
        return f"{top}/({bottom})" if len(denominator) > 1 else f"{top}/{bottom}"

    def factor_text(node: Expression, alone: bool = False) -> str:
        match node:
            case Variable(name):
                return name if name.isidentifier() else f"`{name}`"
            case Level(name, _, label):
                return f"[{name} = {label}]"
            case Constant(value) if not value < 0:
                text = f"{value:.{digits(node)}g}"
                # A run of zeros is hard to count, but a few read better than an exponent.
                return text if value >= 1e6 else f"{float(text):.15g}"
            case Number(value) if not value < 0:
                number = _number_text(value)
                return f"({number})" if "/" in number and not alone else number
            case Apply("pow", (base, Number(0.5))):
                return f"sqrt({sum_text(base)})"
            case Apply("pow", (base, exponent)):
                raised = power_operand_text(exponent)
                if isinstance(exponent, Number) and raised in _SUPERSCRIPTS:
                    return power_operand_text(base) + _SUPERSCRIPTS[raised]
                return f"{power_operand_text(base)}^{raised}"
            case Apply("hinge", (argument,)):
                return f"max({sum_text(argument)}, 0)"
            case Apply(function, (argument,)):
                return f"{function}({sum_text(argument)})"
        return f"({sum_text(node)})"

    def power_operand_text(node: Expression) -> str:
        return f"({sum_text(node)})" if is_call(node, "pow") else factor_text(node)

    return sum_text(expression)


# Formulas that are fitted together, such as one for each parameter of a likelihood.
Trees = tuple[Expression, ...]


def with_tree(trees: Sequence[Expression], index: int, tree: Expression) -> Trees:
    """Return the formulas with a new one at this index."""
    return (*trees[:index], tree, *trees[index + 1 :])
