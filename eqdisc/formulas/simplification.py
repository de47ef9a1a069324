"""Rewrites that keep a formula's values, and remove the constants that it does not need.

Named constants stand for ties or for the user's own parameters, so they are never merged.
"""

import math
from collections.abc import Iterator, Sequence

from eqdisc.formulas.dimensions import is_logarithm_of_unit
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Number,
    Variable,
    add,
    build,
    call,
    is_call,
    multiply,
    occurrences,
    operands,
    power,
    split_sign,
)

Scalar = Number | Constant
# The position of a node: which argument to take at each level.
Path = tuple[int, ...]
ONE = Number(1.0)
_ODD = ("sin", "tanh", "asin", "atan")
_EVEN = ("cos", "abs")


def _is_scalar(node: Expression) -> bool:
    return isinstance(node, Number) or (isinstance(node, Constant) and node.name is None)


def _fold(node: Expression) -> Scalar:
    """Return the value of a tree without inputs: fitted if any part of it is."""
    if isinstance(node, Scalar):
        return node
    return (Constant if occurrences(node) else Number)(float(evaluate(node, {})))


def _split_scalars(nodes: Sequence[Expression]) -> tuple[list[Expression], list[Expression]]:
    """Return the nodes that may be merged into one number, and the others."""
    return [node for node in nodes if _is_scalar(node)], [node for node in nodes if not _is_scalar(node)]


def split_coefficient(term: Expression) -> tuple[Scalar, Expression]:
    """Return a term's numerical factor, and its shape: the product of its other factors."""
    scalars, factors = _split_scalars(operands(term, "mul"))
    return _fold(scalars[0] if len(scalars) == 1 else multiply(*scalars)), multiply(*factors)


def split_power(factor: Expression) -> tuple[Expression, Expression]:
    """Return a factor's base and exponent."""
    if isinstance(factor, Apply) and factor.operator == "pow":
        return factor.arguments[0], factor.arguments[1]
    return factor, ONE


def split_logarithms(total: Expression) -> tuple[list[Expression], list[Expression]]:
    """Return u^k for each term k·log(u) of a sum, and the other terms."""
    powers, others = [], []
    for term in operands(total, "add"):
        coefficient, shape = split_coefficient(term)
        if isinstance(shape, Apply) and shape.operator == "log":
            powers.append(shape.arguments[0] ** coefficient)
        else:
            others.append(term)
    return powers, others


def form_key(expression: Expression) -> str:
    """Return a text that is equal for formulas which differ only in their fitted constants."""
    if isinstance(expression, Apply):
        parts = [form_key(argument) for argument in expression.arguments]
        return f"{expression.operator}({','.join(parts if expression.operator == 'pow' else sorted(parts))})"
    return "c" if isinstance(expression, Constant) else repr(expression)


def _distribute(expression: Expression, factor: Scalar) -> Expression:
    """Multiply the coefficient of each term by a number."""
    pairs = map(split_coefficient, operands(expression, "add"))
    return add(*(_fold(factor * coefficient) * shape for coefficient, shape in pairs))


def _has_fitted_coefficients(expression: Expression) -> bool:
    return all(isinstance(split_coefficient(term)[0], Constant) for term in operands(expression, "add"))


def _simplify_sum(node: Expression) -> Expression:
    """Gather like terms: a·u + b·u = (a + b)·u."""
    by_shape: dict[Expression, list[Scalar]] = {}
    for coefficient, shape in map(split_coefficient, operands(node, "add")):
        by_shape.setdefault(shape, []).append(coefficient)
    return add(*(_fold(add(*coefficients)) * shape for shape, coefficients in by_shape.items()))


def _split_bracket(total: Expression) -> tuple[float, Expression]:
    """Write a sum of fitted terms as its size times one in which a coefficient is ±1: K + x, but 1 + c·x²."""
    pairs = [split_coefficient(term) for term in operands(total, "add")]
    shapes = [shape for _, shape in pairs]
    is_shift = len(shapes) == 2 and ONE in shapes

    def merit(index: int) -> tuple[bool, ...]:
        # A constant beside a logarithm takes up its unit, so it must stay fitted.
        shape = shapes[index]
        return is_logarithm_of_unit(shape), is_shift and isinstance(shape, Variable), shape == ONE

    pivot = max(range(len(pairs)), key=merit)
    if not 0 < (size := abs(pairs[pivot][0].value)) < math.inf:
        return 1.0, total
    terms = [Constant(coefficient.value / size) * shape for coefficient, shape in pairs]
    terms[pivot] = math.copysign(1, pairs[pivot][0].value) * shapes[pivot]
    return size, add(*terms)


def _split_scale(base: Expression, exponent: Expression) -> tuple[Scalar, Expression]:
    """Split base^exponent into a number and a factor with one fitted constant fewer, if one is spare."""
    if _is_scalar(exponent) and not isinstance(base, Scalar) and _has_fitted_coefficients(base):
        size, bracket = _split_bracket(base)
        return _fold(power(Constant(size), exponent)), power(bracket, exponent)
    if isinstance(base, Apply) and base.operator == "exp" and exponent == ONE:
        offsets, terms = _split_scalars(operands(base.arguments[0], "add"))
        if offsets:
            return _fold(call("exp", offsets[0])), call("exp", add(*terms))
    return ONE, power(base, exponent)


def _factor_order(factor: Expression) -> tuple[bool, bool]:
    """Sort constants first, and powers of inputs next."""
    return not isinstance(factor, Constant), not isinstance(split_power(factor)[0], Variable)


def _with_fewest_minuses(
    coefficient: Constant, factors: list[Expression]
) -> tuple[Constant, list[Expression]]:
    """Turn each bracket under a whole power so that it has few minus signs, and the product none in front."""
    value, turned = coefficient.value, []
    for base, exponent in map(split_power, factors):
        if is_call(base, "add") and isinstance(exponent, Number) and exponent.value % 1 == 0:
            excess = sum(1 if split_sign(term)[0] else -1 for term in operands(base, "add"))
            is_odd = exponent.value % 2 == 1
            if excess > 0 or (excess == 0 and is_odd and value < 0):
                base, value = _distribute(base, Number(-1.0)), -value if is_odd else value
            base = add(*sorted(operands(base, "add"), key=lambda term: split_sign(term)[0]))
        turned.append(power(base, exponent))
    return Constant(value), turned


def _simplify_product(node: Expression) -> Expression:
    """Gather like factors, u^a·u^b = u^(a + b), and let a fitted coefficient absorb their scales."""
    coefficient, shape = split_coefficient(node)
    exponents: dict[Expression, Expression] = {}
    for base, exponent in map(split_power, operands(shape, "mul")):
        exponents[base] = _simplify_sum(exponents[base] + exponent) if base in exponents else exponent
    factors = []
    for base, exponent in exponents.items():
        is_fitted = isinstance(coefficient, Constant)
        scale, factor = _split_scale(base, exponent) if is_fitted else (ONE, power(base, exponent))
        coefficient = coefficient if scale == ONE else _fold(coefficient * scale)
        factors.append(factor)
    if isinstance(coefficient, Constant):
        coefficient, factors = _with_fewest_minuses(coefficient, factors)
    if len(factors) == 1 and is_call(factors[0], "add"):
        fixed = [term for term in operands(factors[0], "add") if not _has_fitted_coefficients(term)]
        # One constant before several fixed terms is a tie, which multiplying out would undo.
        if len(fixed) <= 1 or (isinstance(coefficient, Number) and abs(coefficient.value) == 1):
            return _distribute(factors[0], coefficient)
    return multiply(coefficient, *sorted(factors, key=_factor_order))


def _simplify_power(base: Expression, exponent: Expression) -> Expression:
    """Apply exp(u)^k = exp(k·u) and (a·u)^k = a^k·u^k, where they hold."""
    if not _is_scalar(exponent):
        return power(base, exponent)
    if isinstance(base, Apply) and base.operator == "exp":
        return call("exp", _distribute(base.arguments[0], _fold(exponent)))
    if is_call(base, "mul") and isinstance(exponent, Number):
        coefficient, shape = split_coefficient(base)
        if float(exponent.value).is_integer():
            factors = [simplify(factor**exponent) for factor in operands(base, "mul")]
            return _simplify_product(multiply(*factors))
        if coefficient.value > 0:
            return _fold(coefficient**exponent) * shape**exponent
    return power(base, exponent)


def _leads_with_minus(argument: Expression) -> bool:
    """Tell whether the first term that is not a plain number has a minus."""
    terms = _split_scalars(operands(argument, "add"))[1]
    return bool(terms) and split_sign(terms[0])[0]


def _reduce_phase(function: str, terms: list[Expression], phase: Scalar) -> Expression:
    """Write sin or cos of Σ terms + phase as ± sin or ± cos, with a phase of at most π/4."""
    quarters = phase.value / (math.pi / 2) if math.isfinite(phase.value) else 0.0
    quarters += 1 if function == "cos" else 0
    turns = round(quarters)
    remainder = (quarters - turns) * math.pi / 2
    reduced = Constant(remainder) if isinstance(phase, Constant) else Number(round(remainder, 12))
    return (-1 if turns % 4 > 1 else 1) * call("cos" if turns % 2 else "sin", add(*terms, reduced))


def _simplify_call(function: str, argument: Expression) -> Expression:
    """Use a function's parity and period, and cancel exp against log."""
    if function in _ODD + _EVEN and occurrences(argument) and _leads_with_minus(argument):
        negated = _distribute(argument, Number(-1.0))
        if not _leads_with_minus(negated):
            return (-1 if function in _ODD else 1) * _simplify_call(function, negated)
    if function in ("sin", "cos"):
        phases, terms = _split_scalars(operands(argument, "add"))
        if len(phases) == 1:
            return _reduce_phase(function, terms, _fold(phases[0]))
    if function == "exp":
        powers, others = split_logarithms(argument)
        if powers:
            offsets, terms = _split_scalars(others)
            scale = _fold(call("exp", add(*offsets)))
            return _simplify_product(multiply(scale, *powers, call("exp", add(*terms))))
    if function == "log" and isinstance(argument, Apply) and argument.operator == "exp":
        return argument.arguments[0]
    if function in ("log", "abs", "hinge") and _has_fitted_coefficients(argument):
        size, bracket = _split_bracket(argument)
        if bracket is argument:
            return call(function, argument)
        if function == "log":
            return Constant(math.log(size)) + call("log", bracket)
        return Constant(size) * call(function, bracket)
    return call(function, argument)


def simplify(expression: Expression) -> Expression:
    """Gather like terms and factors, and merge constants that do one job."""
    if not isinstance(expression, Apply):
        return expression
    node = build(expression.operator, [simplify(argument) for argument in expression.arguments])
    if not isinstance(node, Apply):
        return node
    if all(map(_is_scalar, node.arguments)):
        return _fold(node)
    if node.operator == "add":
        return _simplify_sum(node)
    if node.operator == "mul":
        return _simplify_product(node)
    if node.operator == "pow":
        return _simplify_power(*node.arguments)
    return _simplify_call(node.operator, node.arguments[0])


def factor_out(expression: Expression) -> Expression:
    """Take the first coefficient of a sum, and the factors that all its terms share, outside a bracket."""
    pairs = [split_coefficient(term) for term in operands(expression, "add")]
    lead = pairs[0][0].value
    if len(pairs) < 2 or lead == 0:
        return expression
    powers = [dict(map(split_power, operands(shape, "mul"))) for _, shape in pairs]
    common = []
    for base in powers[0]:
        exponents = [term_powers.get(base) for term_powers in powers]
        values = [exponent.value for exponent in exponents if isinstance(exponent, Number)]
        if len(values) == len(pairs) and min(values) * max(values) > 0:
            common.append(power(base, min(values, key=abs)))
    inverse = multiply(*(power(factor, -1) for factor in common))
    inside = [Constant(coefficient.value / lead) * shape for coefficient, shape in pairs[1:]]
    return multiply(
        Constant(lead), *common, add(*(simplify(term * inverse) for term in [pairs[0][1], *inside]))
    )


def subtrees(expression: Expression, path: Path = ()) -> Iterator[tuple[Path, Expression, Apply | None]]:
    """Yield the path, the node and the parent of every node."""
    if not path:
        yield path, expression, None
    if isinstance(expression, Apply):
        for index, argument in enumerate(expression.arguments):
            yield (*path, index), argument, expression
            yield from subtrees(argument, (*path, index))


def replace_at(expression: Expression, path: Path, new: Expression) -> Expression:
    """Return the tree with the node at `path` replaced."""
    if not path:
        return new
    assert isinstance(expression, Apply)
    arguments = list(expression.arguments)
    arguments[path[0]] = replace_at(arguments[path[0]], path[1:], new)
    return build(expression.operator, arguments)
