"""Shortening a fitted formula: dropping idle terms, and snapping constants to simple values."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.constants import (
    coefficient_mask,
    constant_indices,
    constants,
    index_constants,
    replace_constants,
)
from eqdisc.formulas.dimensions import constant_dimensions, is_logarithm_of_unit
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Number,
    add,
    build,
    is_call,
    is_shifted_input,
    multiply,
    operands,
    variables,
    with_tree,
)
from eqdisc.formulas.length import (
    COINCIDENCE_NATS,
    NATS_PER_CONSTANT,
    NATS_PER_TERM,
    SIMPLE_EXPONENTS,
    SIMPLE_FACTORS,
    exponent_length,
)
from eqdisc.formulas.simplification import replace_at, simplify, subtrees
from eqdisc.symbolic.fitting.least_squares import Fit, Objective, refit
from eqdisc.symbolic.fitting.occam import OFFSET, prior_widths
from eqdisc.symbolic.stepwise import eliminate

# However short it makes the formula, a value that loses more than this (3.3 standard errors) is refused.
_MAX_SNAP_LOSS = 5.5
# Among fitted constants a round factor is no law, so it may lose only this much (1.7 standard errors).
_MAX_CHANCE_LOSS = 1.5
# The quadratic model of the loss can be this much too gloomy, on few rows or for a curved form.
_OPTIMISM = 2.0
# Description lengths need no finer fit than this, in nats.
LOSS_TOLERANCE = 0.02
_REFIT_STEPS = 15
# The relative standard error beyond which a constant is too vague to be recognised.
_MAX_RELATIVE_ERROR = 0.08
# The relative standard errors below which ±1, and any simple value, is no accident of the units.
_RATIO_ERROR, _EXACT_ERROR = 0.05, 1e-5

FormulaCheck = Callable[[Expression], bool]
# Which constants may snap to a simple value, beside exponents. Any may snap to 0, which takes a part away.
#   exponents: none.
#   pure: those that have no unit, and a ratio of like terms to ±1. Forms are compared in this state.
#   plain: also any that is known too closely to be simple by chance.
#   all: any, as the formula is in consistent units.
Scope = Literal["exponents", "pure", "plain", "all"]
_Role = Literal["exponent", "factor", "term"]


@dataclass(frozen=True)
class _Snap:
    """A value for the constant at `index`, with the gain and the loss in nats that are predicted for it."""

    index: int
    value: float
    gain: float
    loss: float


@cache
def _simple_values(role: _Role, coincidence: float) -> tuple[Array, Array]:
    """Return the values to which a constant in this role may snap, and the nats that each saves."""
    if role == "exponent":
        exponents = [sign * size for size in SIMPLE_EXPONENTS for sign in (1, -1)]
        savings = {value: exponent_length(None) - exponent_length(value) for value in exponents}
    else:
        savings = {
            sign * size: -cost - (0.0 if size == 1 else coincidence)
            for size, cost in SIMPLE_FACTORS.items()
            for sign in (1, -1)
        }
    # With 0 a part of the formula goes too.
    savings[0.0] = NATS_PER_TERM * (1 if role == "term" else 3)
    return np.array(list(savings)), NATS_PER_CONSTANT + np.array(list(savings.values()))


def _roles(expressions: Sequence[Expression]) -> dict[int, _Role]:
    """Return the role of each constant that may snap. Those of a formula without inputs may not."""
    indices = iter(index_constants(expressions)[0])
    roles: dict[int, _Role] = {}
    for expression in expressions:
        for path, node, parent in subtrees(expression):
            if not isinstance(node, Constant):
                continue
            index = next(indices)
            if parent is None or not variables(expression):
                continue
            if parent.operator == "pow" and path[-1] == 1:
                roles[index] = "exponent"
            else:
                roles[index] = "factor" if parent.operator == "mul" else "term"
    return roles


def _beside_ratios(expressions: Sequence[Expression]) -> set[int]:
    """Return the constants that stand beside the logarithm of a ratio of inputs, as in c + log(x/y)."""

    def is_ratio(term: Expression) -> bool:
        once, twice = (evaluate(term, dict.fromkeys(variables(term), np.array(size))) for size in (1.0, 2.0))
        return is_logarithm_of_unit(term) and bool(np.isclose(once, twice, rtol=1e-12, atol=0))

    leaves = (pair for tree in expressions for _, *pair in subtrees(tree) if isinstance(pair[0], Constant))
    return {
        index
        for index, (_, parent) in zip(index_constants(expressions)[0], leaves, strict=True)
        if parent is not None and is_call(parent, "add") and any(map(is_ratio, operands(parent, "add")))
    }


class _SnapPlanner:
    """Chooses snaps one after another on the quadratic model of a fit's loss.

    Attributes:
        snaps: Those chosen so far.
        values: The mean of the constants, conditioned on the snaps.
    """

    def __init__(
        self,
        fit: Fit,
        refused: set[tuple[int, float]],
        scope: Scope,
        logarithmic: Sequence[bool],
        coincidence: float,
    ) -> None:
        self.snaps: list[_Snap] = []
        self.values = constants(*fit.expressions)
        self._covariance = fit.covariance
        self._roles = _roles(fit.expressions)
        self._linear = coefficient_mask(fit.expressions)
        self._refused = refused
        self._scope = scope
        self._dimensions = constant_dimensions(fit.expressions)
        kinds, self._widths = prior_widths(fit.expressions, logarithmic)
        self._is_offset, self._beside_ratios = kinds == OFFSET, _beside_ratios(fit.expressions)
        self._coincidence = coincidence

    def plan(self, limit: int) -> tuple[list[_Snap], Array]:
        """Return at most `limit` snaps, and the values of the constants that suit them."""
        while len(self.snaps) < limit:
            options = [option for option in map(self._best_snap, self._roles) if option.gain > 0]
            if not options:
                break
            best = max(options, key=lambda option: option.gain)
            self._condition(best)
            role = self._roles.pop(best.index)
            # A factor of 0 takes other constants with it, and a doubtful snap must pass on its own.
            if (role == "factor" and best.value == 0) or best.loss > _MAX_SNAP_LOSS:
                break
        return self.snaps, self.values

    def _variance(self, index: int) -> float:
        return max(self._covariance[index, index], 1e-300)

    def _in_scope(self, index: int, targets: Array) -> Array:
        """Mark the simple values that a constant may take."""
        scope, error, dimensions = self._scope, math.sqrt(self._variance(index)), self._dimensions
        marks = np.full(len(targets), scope == "all")
        if scope == "plain":
            marks |= error < _EXACT_ERROR * np.abs(targets).clip(1)
        if scope != "exponents" and not self._is_offset[index]:
            is_ratio = dimensions.ratios[index] and error < _RATIO_ERROR
            marks |= dimensions.pure[index] | (is_ratio & (np.abs(targets) == 1))
        if scope != "exponents" and index in self._beside_ratios:
            marks |= (targets == 0) & (error < _RATIO_ERROR * self._widths[index])
        return marks

    def _best_snap(self, index: int) -> _Snap:
        """Return the simple value that saves most: the constant and its digits, less (Δvalue)²/2σ²."""
        role, value, variance = self._roles[index], self.values[index], self._variance(index)
        targets, savings = _simple_values(role, self._coincidence)
        losses = (targets - value) ** 2 / (2 * variance)
        hoped_losses = losses if self.snaps else losses / _OPTIMISM
        gains = savings + math.log1p(value**2 / variance) / 2 - hoped_losses
        if self._coincidence and role != "exponent":
            barred = losses > _MAX_CHANCE_LOSS
        else:
            barred = hoped_losses > _MAX_SNAP_LOSS
        if role != "exponent":
            barred |= ~self._in_scope(index, targets)
        # A vague constant is near some simple value whatever it is, so only 0 and 1 mean anything.
        if role != "exponent" and variance > (_MAX_RELATIVE_ERROR * value) ** 2:
            barred |= targets != math.copysign(1, value)
            # A term's size is a finding whose error a 1 would hide, unless it is not determined at all.
            if self._linear[index] and variance < value**2:
                barred[:] = True
        # An offset of 0 is one choice of the unit under its logarithm.
        is_offset = self._is_offset[index] and not self._in_scope(index, np.zeros(1)).all()
        gains[(barred & (targets != 0)) | is_offset] = -np.inf
        for refused_index, refused_value in self._refused:
            if refused_index == index:
                gains[targets == refused_value] = -np.inf
        best = int(np.argmax(gains))
        return _Snap(index, float(targets[best]), gains[best], losses[best])

    def _condition(self, chosen: _Snap) -> None:
        self.snaps.append(chosen)
        regression = self._covariance[chosen.index] / self._variance(chosen.index)
        self.values = self.values + regression * (chosen.value - self.values[chosen.index])
        self._covariance = self._covariance - np.outer(regression, self._covariance[chosen.index])


def _may_be_coincidence(fit: Fit, plan: list[_Snap]) -> bool:
    """Tell whether a plan gives some formula round numbers beside several constants that are still fitted."""
    snapped = {step.index for step in plan}
    nonzero = {step.index for step in plan if step.value}
    return any(
        indices & nonzero and len(indices - snapped) > 1
        for indices in map(set, constant_indices(fit.expressions))
    )


def _apply_plan(fit: Fit, plan: list[_Snap], values: Array) -> tuple[Expression, ...]:
    old = index_constants(fit.expressions)[1]
    new: list[Expression] = [
        Constant(float(value), constant.name) for constant, value in zip(old, values, strict=True)
    ]
    for step in plan:
        new[step.index] = Number(step.value)
    return replace_constants(fit.expressions, new)


def _try_refit(expressions: Sequence[Expression], objective: Objective, allowed: FormulaCheck) -> Fit | None:
    fit = refit([simplify(expression) for expression in expressions], objective, _REFIT_STEPS, LOSS_TOLERANCE)
    return fit if math.isfinite(fit.loss) and all(map(allowed, fit.expressions)) else None


def snap(
    fit: Fit,
    objective: Objective,
    allowed: FormulaCheck = lambda _: True,
    failures: int = 6,
    scope: Scope = "pure",
    logarithmic: Sequence[bool] = (),
) -> Fit:
    """Fix constants at simple values, 0 among them, wherever that shortens the description.

    Args:
        allowed: A check, such as for poles, that each new formula must pass.
        failures: How many snaps may look good and turn out bad before the search ends.
        logarithmic: Marks the formulas that are the logarithms of what they describe.
    """
    refused: set[tuple[int, float]] = set()
    limit = len(fit.curvature)
    while math.isfinite(fit.loss) and failures > 0:
        with np.errstate(all="ignore"):
            plan, values = _SnapPlanner(fit, refused, scope, logarithmic, coincidence=0.0).plan(limit)
            if _may_be_coincidence(fit, plan):
                plan, values = _SnapPlanner(fit, refused, scope, logarithmic, COINCIDENCE_NATS).plan(limit)
        if not plan:
            break
        trial = _try_refit(_apply_plan(fit, plan, values), objective, allowed)
        if trial is None and len(plan) == 1:
            trial = _try_refit(_apply_plan(fit, plan, constants(*fit.expressions)), objective, allowed)
        max_loss = sum(_MAX_SNAP_LOSS if step.value else math.inf for step in plan)
        if trial and trial.cost < fit.cost and trial.loss - fit.loss < max_loss:
            fit = trial
            refused.clear()
            limit = len(fit.curvature)
        elif len(plan) > 1:
            limit = len(plan) // 2
        else:
            refused.add((plan[0].index, plan[0].value))
            failures -= 1
    return fit


def without_a_term(expression: Expression) -> Iterator[Expression]:
    """Yield the formula with each term of each of its sums left out in turn."""
    for path, _, parent in subtrees(expression):
        if parent is not None and parent.operator == "add":
            yield replace_at(expression, path, Number(0.0))


def prune(fit: Fit, objective: Objective, allowed: FormulaCheck = lambda _: True) -> Fit:
    """Drop terms, one at a time and refitting the rest, while that shortens the description."""

    def shorter_fits(fit: Fit) -> Iterator[Fit]:
        for index, expression in enumerate(fit.expressions):
            for shorter in without_a_term(expression):
                if trial := _try_refit(with_tree(fit.expressions, index, shorter), objective, allowed):
                    yield trial

    return eliminate(fit, shorter_fits, lambda fit: fit.cost)


def unsnap(expression: Expression, keep_ones: bool = False) -> Expression:
    """Return the formula with its fixed numbers free again, apart from exponents, signs and origins."""
    match expression:
        case _ if is_shifted_input(expression):
            return expression
        case Number(value) if not (keep_ones and abs(value) == 1):
            return Constant(value)
        case Apply("pow", (base, exponent)):
            return unsnap(base, keep_ones) ** exponent
        case Apply("mul", (Number(-1.0), *factors)):
            return -multiply(*(unsnap(factor, keep_ones) for factor in factors))
        case Apply(operator, arguments):
            return build(operator, [unsnap(argument, keep_ones) for argument in arguments])
    return expression


def with_coefficients(expression: Expression) -> Expression:
    """Give each term of each sum and argument a fitted coefficient, so that the form holds in any units."""

    def factor(node: Expression) -> Expression:
        match node:
            case Apply("pow", (Apply("add") as base, exponent)):
                return with_coefficients(base) ** exponent
            case Apply("pow", (base, exponent)):
                return multiply(*map(factor, operands(base, "mul"))) ** exponent
            case Apply("add"):
                return with_coefficients(node)
            case Apply(function, (argument,)):
                return build(function, [with_coefficients(argument)])
        return node

    terms = operands(expression, "add")
    return add(*(multiply(Constant(1.0), *map(factor, operands(term, "mul"))) for term in terms))
