"""Formulas as a paper would print them, and as SymPy expressions."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Level,
    Number,
    Variable,
    is_call,
    multiply,
    operands,
    power,
)

_SUPERSCRIPTS = {"2": "²", "3": "³", "4": "⁴"}
_DIGITS = 4
# Simple values have small denominators; anything else prints as a decimal.
_MAX_DENOMINATOR = 12


def _fraction(value: float) -> Fraction | None:
    if not math.isfinite(value) or abs(value) > 1e6:
        return None
    fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return fraction if math.isclose(fraction, value, rel_tol=1e-14) else None


def _pi_power(value: float) -> tuple[Fraction, int] | None:
    """Write a fixed number as fraction × π^k, if it is one."""
    for k in (0, 1, -1, 2):
        if (fraction := _fraction(value / math.pi**k)) is not None:
            return fraction, k
    return None


def _number_text(value: float) -> str:
    match _pi_power(value):
        case (fraction, 0) if 100 % fraction.denominator:
            return str(fraction)
        case (fraction, 1 | 2 as k):
            top = ("π" if fraction.numerator == 1 else f"{fraction.numerator}π") + "²" * (k == 2)
            return top if fraction.denominator == 1 else f"{top}/{fraction.denominator}"
        case (fraction, -1):
            return f"{fraction.numerator}/" + (
                "π" if fraction.denominator == 1 else f"({fraction.denominator}π)"
            )
    return f"{value:.12g}"


def split_sign(expression: Expression) -> tuple[bool, Expression]:
    """Return whether a term is written with a minus, and the term without it."""
    negative, factors = False, []
    for factor in operands(expression, "mul"):
        if isinstance(factor, Number | Constant) and factor.value < 0:
            negative, factor = not negative, replace(factor, value=-factor.value)
        factors.append(factor)
    return negative, multiply(*factors)


def split_quotient(term: Expression) -> tuple[list[Expression], list[Expression]]:
    """Return the factors of a term that stand above the line, and those below it."""
    above, below = [], []
    for factor in operands(term, "mul"):
        match factor:
            case Apply("pow", (base, Number(exponent))) if exponent < 0:
                below.append(power(base, -exponent))
            case _:
                above.append(factor)
    return above, below


def to_text(expression: Expression, digits: Callable[[Constant], int] = lambda _: _DIGITS) -> str:
    """Return text such as `-7.1 + 0.083·rh - 12·omega²`, with `digits` significant digits a constant."""

    def text(node: Expression) -> str:
        signed = [split_sign(term) for term in operands(node, "add")]
        joined = "".join((" - " if negative else " + ") + product(term) for negative, term in signed)
        return ("-" if signed[0][0] else "") + joined[3:]

    def product(node: Expression) -> str:
        above, below = split_quotient(node)
        top = "·".join(factor_text(factor, alone=len(above) == 1 and not below) for factor in above) or "1"
        bottom = "·".join(factor_text(factor, alone=False) for factor in below)
        return top if not below else f"{top}/({bottom})" if len(below) > 1 else f"{top}/{bottom}"

    def factor_text(node: Expression, alone: bool) -> str:
        match node:
            case Variable(name):
                return name if name.isidentifier() else f"`{name}`"
            case Level(name, _, label):
                return f"[{name} = {label}]"
            case Constant(value) if not value < 0:
                return f"{float(f'{value:.{digits(node)}g}'):.15g}"
            case Number(value) if not value < 0:
                number = _number_text(value)
                return f"({number})" if "/" in number and not alone else number
            case Apply("pow", (base, Number(0.5))):
                return f"sqrt({text(base)})"
            case Apply("pow", (base, exponent)):
                raised = tight(exponent)
                return tight(base) + (
                    (isinstance(exponent, Number) and _SUPERSCRIPTS.get(raised)) or f"^{raised}"
                )
            case Apply("hinge", (argument,)):
                return f"max({text(argument)}, 0)"
            case Apply(function, (argument,)):
                return f"{function}({text(argument)})"
        return f"({text(node)})"

    def tight(node: Expression) -> str:
        return f"({text(node)})" if is_call(node, "pow") else factor_text(node, alone=False)

    return text(expression)


def to_sympy(expression: Expression) -> Any:
    """Return the SymPy expression. An input is `Symbol(name)`, a category's level `Symbol("name=label")`."""
    import sympy

    special = {
        "add": sympy.Add,
        "mul": sympy.Mul,
        "pow": sympy.Pow,
        "abs": sympy.Abs,
        "logistic": lambda x: 1 / (1 + sympy.exp(-x, evaluate=False)),
        # Left to itself, SymPy would pull the intercept out as a factor.
        "exp": lambda x: sympy.exp(x, evaluate=not x.is_Add),
        "hinge": lambda x: sympy.Max(x, 0, evaluate=False),
    }

    def convert(node: Expression) -> Any:
        match node:
            case Variable(name):
                return sympy.Symbol(name)
            case Level(name, _, label):
                return sympy.Symbol(f"{name}={label}")
            case Number(value) if exact := _pi_power(value):
                return sympy.Rational(exact[0].numerator, exact[0].denominator) * sympy.pi ** exact[1]
            case Number(value) | Constant(value):
                return sympy.Float(value)
        assert isinstance(node, Apply)
        return (special.get(node.operator) or getattr(sympy, node.operator))(*map(convert, node.arguments))

    return convert(expression)
