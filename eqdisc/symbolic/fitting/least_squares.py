"""Fitting the constants of formulas to any loss, with standard errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.constants import coefficient_mask, constants, index_constants, with_constants
from eqdisc.formulas.evaluation import Columns, jacobian
from eqdisc.formulas.expression import Apply, Constant, Expression
from eqdisc.formulas.length import description_length
from eqdisc.symbolic.fitting.occam import occam_factor, unit_scale

# Relative errors below this are taken for rounding, so that no formula grows in order to explain them.
EXACT_ERROR = 1e-11
# Eigenvalues of the unit-diagonal curvature below this are rounding error.
_MIN_EIGENVALUE = 1e-14
_MAX_DAMPING = 1e6
# So many steps in a row that each gain under the tolerance: a kink, or a valley with no end.
_MAX_SLOW_STEPS = 3
# Coefficients are solved alone at most this often at the start, until they have fewer nats than this to gain.
_MAX_PROJECTIONS = 6
_MIN_PROJECTION_GAIN = 5.0


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A loss in nats, with its gradient and its Fisher or Gauss–Newton curvature in the constants."""

    loss: float
    gradient: Array
    curvature: Array

    @property
    def finite(self) -> bool:
        """Whether the formulas were inside their domain."""
        return math.isfinite(self.loss + self.gradient.sum() + self.curvature.sum())

    def improves_on(self, other: "Quadratic") -> bool:
        """Tell whether this point is usable and lower."""
        return self.loss < other.loss and self.finite

    def restrict(self, moving: Array) -> "Quadratic":
        """Return it with gradient and curvature only in the constants that are marked."""
        return Quadratic(self.loss, self.gradient * moving, self.curvature * np.outer(moving, moving))


# Takes formulas, and differentiates in `constants(*formulas)`. A parameter that belongs to no formula
# joins the fit as one more formula, a bare `Constant`.
Objective = Callable[[Sequence[Expression]], Quadratic]


@dataclass(frozen=True, eq=False)
class Fit:
    """Formulas with their best constants, and the loss there: infinite if there was no finite start."""

    expressions: tuple[Expression, ...]
    loss: float
    curvature: Array

    @property
    def degrees_of_freedom(self) -> int:
        """How many of the constants can move independently."""
        return len(self.curvature)

    @property
    def covariance_root(self) -> Array:
        """R, where R·Rᵀ is the inverse curvature. Constants that the data leaves open get huge variances."""
        scale = unit_scale(self.curvature)
        eigenvalues, vectors = np.linalg.eigh(self.curvature / np.outer(scale, scale))
        return vectors / np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE)) / scale[:, None]

    @property
    def covariance(self) -> Array:
        root = self.covariance_root
        return root @ root.T

    @property
    def standard_errors(self) -> Array:
        """One for each of `constants(*expressions)`."""
        return np.sqrt(np.diag(self.covariance))

    @cached_property
    def cost(self) -> float:
        """The description length of the formulas and of the data given them, in nats."""
        if not math.isfinite(self.loss):
            return math.inf
        return self.loss + description_length(*self.expressions) + self.digits()

    def digits(self, logarithmic: Sequence[bool] = ()) -> float:
        """Return the nats that state the constants, which is their `occam_factor`."""
        return occam_factor(self.expressions, self.curvature, logarithmic)


def newton_step(gradient: Array, curvature: Array, damping: Array | float = 0.0) -> Array:
    """Return −(H + damping · diag H)⁻¹ g, the damped step to the minimum of a quadratic."""
    scale = unit_scale(curvature)
    system = curvature / scale / scale[:, None]
    system.flat[:: len(scale) + 1] += damping + 100 * _MIN_EIGENVALUE
    return -np.linalg.solve(system, gradient / scale) / scale


def _rate_mask(expressions: Sequence[Expression]) -> Array:
    """Mark the constants that scale the argument of a function, as a does in exp(a·x + b)."""

    def mark(node: Expression, inside: bool) -> Iterator[bool]:
        if isinstance(node, Apply) and node.occurrences:
            for argument in node.arguments:
                if isinstance(argument, Constant):
                    yield inside and node.operator == "mul"
                else:
                    yield from mark(argument, inside or len(node.arguments) == 1)
        elif isinstance(node, Constant):
            yield False

    indices, distinct = index_constants(expressions)
    marks = [is_rate for expression in expressions for is_rate in mark(expression, False)]
    rates = np.zeros(len(distinct), dtype=bool)
    rates[np.array(indices, dtype=int)[marks]] = True
    return rates


def _bounded_step(quadratic: Quadratic, damping: float, step: Array, radius: Array) -> Array:
    """Return a step in which each constant that would exceed its trust radius moves half that far.

    A rate that more than doubles or changes sign leaves the quadratic model, and can end where its term is
    flat, from which there is no way back.
    """
    exceeds = np.abs(step) > radius
    bounded = np.where(exceeds, np.sign(step) * np.where(exceeds, radius, 0) / 2, 0.0)
    gradient = (quadratic.gradient + quadratic.curvature @ bounded)[~exceeds]
    bounded[~exceeds] = newton_step(gradient, quadratic.curvature[~exceeds][:, ~exceeds], damping)
    return np.clip(bounded, -radius, radius)


class _Iterate(NamedTuple):
    """Values of the constants, the formulas that hold them, and the objective there."""

    values: Array
    expressions: tuple[Expression, ...]
    quadratic: Quadratic


class _LevenbergMarquardt:
    """The minimisation of one objective in the constants of some formulas."""

    def __init__(self, start: _Iterate, objective: Objective) -> None:
        self._expressions = start.expressions
        self._objective = objective
        self._linear = coefficient_mask(start.expressions)
        self._rates = _rate_mask(start.expressions) & (start.values != 0)
        self._separable = self._linear.any() and not self._linear.all()

    def solve_coefficients(self, current: _Iterate) -> _Iterate:
        """Move only the coefficients. The other constants would go astray in making up for poor ones."""
        for _ in range(_MAX_PROJECTIONS if self._separable else 0):
            step = self._linear_step(current.quadratic)
            if -step @ current.quadratic.gradient[self._linear] / 2 < _MIN_PROJECTION_GAIN:
                break
            trial = self._project(current)
            if not trial.quadratic.improves_on(current.quadratic):
                break
            current = trial
        return current

    def minimise(self, current: _Iterate, steps: int, tolerance: float) -> _Iterate:
        """Take damped steps in all the constants."""
        damping = 0.0
        slow_steps = 0
        for _ in range(steps):
            values, _, quadratic = current
            step = newton_step(quadratic.gradient, quadratic.curvature)
            predicted_gain = -step @ quadratic.gradient / 2
            if predicted_gain < tolerance or damping > _MAX_DAMPING or slow_steps == _MAX_SLOW_STEPS:
                break
            if damping:
                step = newton_step(quadratic.gradient, quadratic.curvature, damping)
            if (np.abs(step[self._rates]) > np.abs(values[self._rates])).any():
                step = _bounded_step(quadratic, damping, step, np.where(self._rates, np.abs(values), np.inf))
            trial = self._evaluate(values + step)
            if self._separable and trial.quadratic.finite and not trial.quadratic.improves_on(quadratic):
                trial = self._project(trial)
            if trial.quadratic.improves_on(quadratic):
                slow_steps = slow_steps + 1 if quadratic.loss - trial.quadratic.loss < tolerance else 0
                current = trial
                damping /= 10
            else:
                # Less damping than the curvature along the failed step would only repeat that step.
                along = step @ quadratic.curvature @ step / (step**2 @ np.diag(quadratic.curvature) + 1e-300)
                damping = max(8 * damping, along, 1e-10)
        return current

    def _evaluate(self, values: Array) -> _Iterate:
        expressions = with_constants(self._expressions, values)
        return _Iterate(values, expressions, self._objective(expressions))

    def _linear_step(self, quadratic: Quadratic) -> Array:
        return newton_step(
            quadratic.gradient[self._linear], quadratic.curvature[self._linear][:, self._linear]
        )

    def _project(self, iterate: _Iterate) -> _Iterate:
        values = iterate.values.copy()
        values[self._linear] += self._linear_step(iterate.quadratic)
        return self._evaluate(values)


def refit(
    expressions: Sequence[Expression], objective: Objective, steps: int = 60, tolerance: float = 1e-4
) -> Fit:
    """Minimise by Levenberg–Marquardt, until a full step would gain less than `tolerance` nats.

    A step that fails is tried again with the terms' coefficients solved afresh (variable projection),
    which follows the curved valley of a form such as a·exp(b·x).
    """
    expressions = tuple(expressions)
    with np.errstate(all="ignore"):
        start = _Iterate(constants(*expressions), expressions, objective(expressions))
        if not start.quadratic.finite:
            return Fit(expressions, math.inf, np.eye(len(start.values)))
        optimiser = _LevenbergMarquardt(start, objective)
        if tolerance < math.inf:
            start = optimiser.solve_coefficients(start)
        best = optimiser.minimise(start, steps, tolerance)
    return Fit(best.expressions, best.quadratic.loss, best.quadratic.curvature)


def least_squares(columns: Columns, values: Array, whiten: Callable[[Array], Array]) -> Objective:
    """Return the objective ½‖whiten(formula − values)‖² for one formula.

    Args:
        whiten: A linear map along the last axis, such as division by the standard deviations.
    """

    def objective(expressions: Sequence[Expression]) -> Quadratic:
        predicted, derivatives = jacobian(expressions[0], columns)
        residual = whiten(predicted - values)
        design = whiten(derivatives)
        return Quadratic(float(residual @ residual) / 2, design @ residual, design @ design.T)

    return objective
