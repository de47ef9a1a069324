"""Derivatives of formulas, as formulas."""

from collections.abc import Callable

from eqdisc.formulas.expression import Apply, Expression, Number, Variable, add, call, multiply, variables

# Each function's slope, given its argument and its value. A kink's is undefined at the kink.
_SLOPES: dict[str, Callable[[Expression, Expression], Expression]] = {
    "exp": lambda x, f: f,
    "log": lambda x, f: 1 / x,
    "sin": lambda x, f: call("cos", x),
    "cos": lambda x, f: -call("sin", x),
    "tanh": lambda x, f: 1 - f**2,
    "logistic": lambda x, f: f * (1 - f),
    "asin": lambda x, f: (1 - x**2) ** -0.5,
    "atan": lambda x, f: 1 / (1 + x**2),
    "abs": lambda x, f: x / f,
    "hinge": lambda x, f: f / x,
}


def derivative(tree: Expression, name: str) -> Expression:
    """Return ∂tree/∂name. Its constants should be named, since they may occur in it several times."""
    if name not in variables(tree) or not isinstance(tree, Apply):
        return Number(float(tree == Variable(name)))
    parts, slopes = tree.arguments, [derivative(one, name) for one in tree.arguments]
    if tree.operator == "add":
        return add(*slopes)
    if tree.operator == "mul":
        return add(*(multiply(*parts[:i], slope, *parts[i + 1 :]) for i, slope in enumerate(slopes)))
    if tree.operator != "pow":
        return slopes[0] * _SLOPES[tree.operator](parts[0], tree)
    base, exponent = parts
    through_base = exponent * slopes[0] * base ** (exponent - 1)
    return through_base if slopes[1] == Number(0.0) else through_base + slopes[1] * call("log", base) * tree
