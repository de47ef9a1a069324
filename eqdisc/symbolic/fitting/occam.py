"""The prior over a formula's constants, and what integrating over it costs, by Laplace's method."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.constants import coefficient_mask, constant_indices, constants, index_constants
from eqdisc.formulas.dimensions import is_logarithm_of_unit
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Apply, Constant, Expression, multiply, operands, variables
from eqdisc.formulas.length import SLIGHTNESS

# The kinds of constant, in order. A coefficient under n exponentials is of the kind COEFFICIENT + n.
OFFSET, COEFFICIENT, EXPONENT = 0, 1, 1000


def unit_scale(curvature: Array) -> Array:
    """Return what scales the curvature to a unit diagonal, so that the constants' units do not matter."""
    scale = np.sqrt(np.abs(curvature.diagonal()))
    scale[scale < 1e-150] = 1.0
    return scale


def occam_factor(
    expressions: Sequence[Expression], curvature: Array, logarithmic: Sequence[bool] = ()
) -> float:
    """Return the nats that state the constants as finely as the data allows: ½ log det(I + WHW).

    H is the curvature, and W the width of each constant's prior: its own size for a coefficient, and about 1
    for an exponent. A change of units shifts an offset by a multiple of a coefficient, and a coefficient by a
    power of an exponent, as a change of origin does by the exponential of a rate.
    So each kind is taken given the later kinds, which no such shift alters.
    A coefficient pays more the slighter its effect is beside the formula's largest.

    Args:
        logarithmic: Marks the formulas that are the logarithms of what they describe.
    """
    kinds, widths = prior_widths(expressions, logarithmic)
    sharpness = _sharpness(kinds, widths, curvature)
    if not np.isfinite(sharpness).all():
        return math.inf
    nats, effects = np.log(np.hypot(1, sharpness)).sum(), np.hypot(1, widths * unit_scale(curvature))
    is_outer = coefficient_mask(expressions) | (kinds == OFFSET)
    for tree, own in zip(expressions, constant_indices(expressions), strict=True):
        if not len(own):
            continue
        largest = max(effects[own[0]], effects[own][is_outer[own]].max(initial=1))
        terms = effects[own][(kinds[own] > OFFSET) & (kinds[own] < EXPONENT)]
        terms = np.append(terms, _fixed_terms_effect(tree, curvature[np.ix_(own, own)]))
        nats += SLIGHTNESS * np.log(largest / terms).clip(0).sum()
    return float(nats)


def _fixed_terms_effect(tree: Expression, curvature: Array) -> list[float]:
    """Return the effect of the 1 in c + log(1 + k·u), which is how a log link spells a sum."""
    match tree:
        case Apply("add", (Constant(), Apply("log", (Apply("add") as bracket,)))) if len(
            curvature
        ) == 1 + len(values := constants(bracket)):
            direction = np.append(1.0, -values * coefficient_mask([bracket]))
            return [math.sqrt(1 + abs(direction @ curvature @ direction))]
    return []


def is_determined(expressions: Sequence[Expression], curvature: Array) -> bool:
    """Tell whether the data says more than the prior of each combination of the constants.

    It does not where two of them cancel, or one has run off so far that it no longer matters.
    """
    return bool((_sharpness(*prior_widths(expressions), curvature) > 1).all())


@np.errstate(all="ignore")
def _sharpness(kinds: Array, widths: Array, curvature: Array) -> Array:
    """Return the prior's width over the posterior's, along each of their common axes."""
    order, scale = np.argsort(kinds, kind="stable"), unit_scale(curvature)
    unit = (curvature / scale / scale[:, None])[np.ix_(order, order)]
    if not len(unit) or not np.isfinite(unit.sum() + scale @ widths):
        return np.full(len(unit), np.nan)
    eigenvalues, vectors = np.linalg.eigh(unit)
    # The triangle of a QR is the Cholesky factor, also where rounding has left no curvature.
    root = np.linalg.qr((vectors * np.sqrt(np.maximum(eigenvalues, 1e-18))).T, mode="r")
    return np.linalg.svd(
        root * (kinds[order] == kinds[order, None]) * (scale * widths)[order], compute_uv=False
    )


def prior_widths(expressions: Sequence[Expression], logarithmic: Sequence[bool] = ()) -> tuple[Array, Array]:
    """Return the kind of each constant, and the width of its prior.

    An offset is a constant term beside a logarithm. Its value depends on the unit under that logarithm, so
    its width is the logarithm's coefficient.
    """

    def exponent(value: float) -> tuple[int, float]:
        # The reciprocal of a Cauchy density, in the same measure as a coefficient's size.
        return EXPONENT, (1 + value**2 / 2) / 2

    def visit(node: Expression, depth: int, context: str = "") -> Iterator[tuple[int, float]]:
        """`context` is the function of which the node is the argument."""
        terms = operands(node, "add")
        logarithms = list(filter(is_logarithm_of_unit, terms))
        slopes = (multiply(*(f for f in operands(term, "mul") if not variables(f))) for term in logarithms)
        slope = max((abs(float(evaluate(tree, {}))) for tree in slopes), default=0.0)
        for term in terms:
            for factor in operands(term, "mul"):
                match factor:
                    case Constant() if factor is term and (context == "exp" or logarithms):
                        yield OFFSET, 1.0 if context == "exp" else slope
                    case Constant(value) if context == "exp" and term in logarithms:
                        yield exponent(value)
                    case Constant(value):
                        is_phase = context in ("sin", "cos") and factor is term
                        yield (COEFFICIENT, 1.0) if is_phase else (COEFFICIENT + depth, abs(value))
                    case Apply("pow", (base, Constant(value))):
                        yield from (*visit(base, depth), exponent(value))
                    case Apply("add"):
                        yield from visit(factor, depth)
                    case Apply(operator, arguments):
                        # A logarithm undoes an exponential. A wave is one, whose phase follows its rate.
                        inner = (
                            depth
                            + (operator in ("exp", "sin", "cos"))
                            - (operator == "log" and context == "exp")
                        )
                        for argument in arguments:
                            yield from visit(argument, inner, operator)

    indices, distinct = index_constants(expressions)
    flags = logarithmic or [False] * len(expressions)
    priors = [
        prior
        for tree, flag in zip(expressions, flags, strict=True)
        for prior in visit(tree, int(flag), "exp" if flag else "")
    ]
    kinds, widths = np.zeros(len(distinct), dtype=int), np.zeros(len(distinct))
    for index, (kind, width) in zip(indices, priors, strict=True):
        kinds[index], widths[index] = kind, width
    return kinds, widths
