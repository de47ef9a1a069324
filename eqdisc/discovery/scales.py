"""Writing a parameter under a log link as a product, on its own scale."""

import math

from eqdisc.likelihoods.density import Parameter
from eqdisc.symbolic.algebra import split_coefficient
from eqdisc.symbolic.expression import Apply, Constant, Expression, add, call, multiply, operands, variables

# An intercept beyond this would overflow as a factor.
_MAX_EXPONENT = 300.0


def is_logarithm(parameter: Parameter) -> bool:
    """Tell whether the latent is the logarithm of something in the target's terms."""
    # The lognormal's mu has the identity link, but is the logarithm of the median.
    return (
        parameter.link.name.startswith("log") and parameter.link.name != "logit"
    ) or parameter.name == "mu"


def _split_logarithms(latent: Expression) -> tuple[list[Expression], list[Expression]]:
    """Return u^k for each term k·log(u), and the other terms."""
    powers, others = [], []
    for term in operands(latent, "add"):
        coefficient, rest = split_coefficient(term)
        if isinstance(rest, Apply) and rest.operator == "log":
            powers.append(rest.arguments[0] ** coefficient)
        else:
            others.append(term)
    return powers, others


def as_powers(latent: Expression) -> Expression:
    """Write a + b·log(x) + c·log(y) as a + log(x^b·y^c), so that b and c snap as exponents."""
    powers, others = _split_logarithms(latent)
    return add(*others, call("log", multiply(*powers))) if powers else latent


def as_product(latent: Expression) -> Expression:
    """Write a + log(u) as log(A·u), and a lone a as log(A), so that A is the constant that is reported."""
    powers, others = _split_logarithms(latent)
    offsets = [
        t for t in others if isinstance(t, Constant) and t.name is None and abs(t.value) < _MAX_EXPONENT
    ]
    if not offsets or (variables(latent) and not powers):
        return latent
    others.remove(offsets[0])
    return add(call("log", multiply(Constant(math.exp(offsets[0].value)), *powers)), *others)
