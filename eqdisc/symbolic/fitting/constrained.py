"""Fitting the constants of formulas so that constraints hold exactly.

A quadratic penalty brings them near, and projected Gauss–Newton steps then descend within the feasible set.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.constants import (
    coefficient_mask,
    constants,
    index_constants,
    replace_constants,
    with_constants,
)
from eqdisc.formulas.expression import Expression, Number, Trees
from eqdisc.priors import projection
from eqdisc.priors.constraints import Relation
from eqdisc.priors.projection import Cuts, project_onto_cuts
from eqdisc.symbolic.fitting.least_squares import Fit, Objective, Quadratic, refit
from eqdisc.symbolic.fitting.penalties import FormulaConstraints

# How many times a violation outweighs a like misfit to the data, in turn. A projection removes what is left.
_PENALTY_WEIGHTS = (1e1, 1e4)
# The most steps under each penalty, downhill within the feasible set, and in one projection onto it.
_STEPS = 15
_DESCENTS = 12
_PROJECTIONS = 30
# Each step of a projection looks for violations from this many random sites.
_SEARCHED_SITES = 600
# In nats. The margins of inequalities make smaller gains a matter of chance.
_LEAST_GAIN = 1e-3
# Relative to the function's scale: what is rounding in an equality, and in a constant's effect on one.
_EXACT = 1e-10
_NO_EFFECT = 1e-7
# Constraints are met by coefficients where they can be, since those have linear effects.
_STIFFNESS = 1e3
_SOFTEST = 1e-10


@dataclass(frozen=True, eq=False)
class ConstrainedFit(Fit):
    """A fit that keeps some constraints. The constants can move only along the columns of `free`."""

    free: Array

    @property
    def degrees_of_freedom(self) -> int:
        return self.free.shape[1]

    @property
    def covariance(self) -> Array:
        within = Fit((), self.loss, self.free.T @ self.curvature @ self.free)
        return self.free @ within.covariance @ self.free.T

    def digits(self, logarithmic: Sequence[bool] = ()) -> float:
        """Constants that the constraints tie together are stated once."""
        return super().digits(logarithmic) * self.free.shape[1] / max(len(self.free), 1)


def refit_under(
    expressions: Sequence[Expression],
    objective: Objective,
    constraints: FormulaConstraints,
    tolerance: float = 1e-4,
    held: Array | None = None,
) -> Fit:
    """Minimise under constraints. Constants that they decide become numbers, and a zero drops its term.

    Args:
        tolerance: In nats. If it is infinite, the constants move only as far as the constraints need.
        held: Marks constants that move only if the constraints leave no other way.

    Returns:
        A `ConstrainedFit`, or one with an infinite loss if no constants were found that keep the constraints.
    """
    moving = np.ones(len(index_constants(expressions)[1]), dtype=bool) if held is None else ~held
    with np.errstate(all="ignore"):
        trees = _approach(tuple(expressions), objective, constraints, tolerance, moving)
        if (point := _descend(trees, objective, constraints, tolerance, moving)) is None:
            return _failed(trees)
        if (decided := point.decided).any():
            fixed = _fix_constants(point.trees, decided, point.units)
            shorter = refit_under(fixed, objective, constraints, math.inf)
            # Under a derivative, even a tiny term can be needed.
            if shorter.loss < point.quadratic.loss + 1:
                return shorter
        return _checked_fit(point, constraints)


def minimise_under(
    expressions: Sequence[Expression],
    objective: Objective,
    constraints: FormulaConstraints,
    tolerance: float = 1e-4,
) -> Fit:
    """Do as `refit_under`, but keep every constant. Those that the constraints decide have no variance."""
    moving = np.ones(len(index_constants(expressions)[1]), dtype=bool)
    with np.errstate(all="ignore"):
        trees = _approach(tuple(expressions), objective, constraints, tolerance, moving)
        # Most formulas keep their inequalities unaided, and then need no search for cuts.
        for imposed in dict.fromkeys([constraints.without_inequalities, constraints]):
            point = _descend(trees, objective, imposed, tolerance, moving)
            if point and math.isfinite((fit := _checked_fit(point, constraints)).loss):
                return fit
    return _failed(trees)


class _FeasiblePoint(NamedTuple):
    """Formulas that keep the constraints, with the loss there.

    Attributes:
        free: The directions that the equalities leave free, in `units`, as columns.
        units: For each constant, the change that moves a formula by about its scale.
    """

    trees: Trees
    quadratic: Quadratic
    free: Array
    units: Array

    @property
    def decided(self) -> Array:
        """Marks the constants that cannot move, and the coefficients that have vanished."""
        vanished = coefficient_mask(self.trees) & (np.abs(constants(*self.trees)) < _NO_EFFECT * self.units)
        return vanished | (np.linalg.norm(self.free, axis=1) < _NO_EFFECT)


def _approach(
    trees: Trees, objective: Objective, constraints: FormulaConstraints, tolerance: float, moving: Array
) -> Trees:
    """Bring the formulas near to any equalities, by ever stiffer penalties."""

    def penalised(weight: float, trial: Sequence[Expression]) -> Quadratic:
        return constraints.penalised(objective, weight)(trial).restrict(moving)

    if tolerance < math.inf and len(constraints.residuals(trees, Relation.ZERO)[0]):
        for weight in _PENALTY_WEIGHTS:
            trees = refit(trees, partial(penalised, weight), _STEPS, tolerance).expressions
    return trees


def _descend(
    trees: Trees, objective: Objective, constraints: FormulaConstraints, tolerance: float, moving: Array
) -> _FeasiblePoint | None:
    """Project onto the feasible set, if that can be reached, and take damped steps downhill within it."""
    objective = constraints.penalised(objective, 0.0)
    if not (start := objective(trees)).finite:
        return None
    feasible = _FeasibleSet(objective, constraints, start, moving)
    point = feasible.project(trees, start)
    if point is None or tolerance == math.inf or not point.quadratic.finite:
        return point
    damping = 0.0
    for _ in range(_DESCENTS):
        trial = feasible.step_downhill(point, damping)
        gain = point.quadratic.loss - trial.quadratic.loss if trial else -math.inf
        if trial and trial.quadratic.improves_on(point.quadratic):
            point = trial
            damping /= 10
        else:
            damping = max(30 * damping, 1e-3)
        if abs(gain) < max(tolerance, _LEAST_GAIN):
            break
    return point


def _checked_fit(point: _FeasiblePoint, constraints: FormulaConstraints) -> Fit:
    trees, quadratic, free, units = point
    if not quadratic.finite or not constraints.are_met(trees):
        return _failed(trees)
    return ConstrainedFit(trees, quadratic.loss, quadratic.curvature, free * units[:, None])


class _FeasibleSet:
    """The constants that keep the constraints, and steps onto it.

    A step solves the linearised equalities, and passes the cuts at which inequalities have failed so far.
    Its length is measured by the loss's curvature.
    """

    def __init__(
        self, objective: Objective, constraints: FormulaConstraints, start: Quadratic, moving: Array
    ) -> None:
        self._objective, self._constraints = objective, constraints
        self._rng = np.random.default_rng(0)
        self._cuts = list(map(Cuts, constraints.inequalities))
        self._stiffness = np.where(moving, _SOFTEST, _SOFTEST + _STIFFNESS**2)
        self._strength = max(constraints.strength)
        curvature = np.diag(start.curvature)
        self._units = np.sqrt(self._strength / np.where(curvature > 1e-300, curvature, 1.0))

    def project(self, trees: Trees, quadratic: Quadratic, steps: int = _PROJECTIONS) -> _FeasiblePoint | None:
        """Return the nearest feasible formulas, if there are any."""
        for _ in range(steps):
            if (solution := _solve_equalities(trees, self._constraints, self._units)) is None:
                return None
            step, free = solution
            if self._add_cuts(trees) <= projection.TOLERANCE and np.abs(step).max(initial=0) < _EXACT:
                break
            metric = self._metric(quadratic, np.where(coefficient_mask(trees), 0.0, _STIFFNESS))
            if (moved := self._move(trees, step, free, metric, 0 * step)) is None:
                return None
            trees = moved
        return _FeasiblePoint(trees, self._objective(trees), free, self._units)

    def step_downhill(self, point: _FeasiblePoint, damping: float) -> _FeasiblePoint | None:
        """Take a Gauss–Newton step under the linearised constraints, and project its end."""
        if (solution := _solve_equalities(point.trees, self._constraints, self._units)) is None:
            return None
        gradient = point.quadratic.gradient * self._units / self._strength
        trees = self._move(point.trees, *solution, self._metric(point.quadratic, damping), gradient)
        return None if trees is None else self.project(trees, point.quadratic, _PROJECTIONS - 1)

    def _metric(self, quadratic: Quadratic, damping: Array | float) -> Array:
        curvature = quadratic.curvature * np.outer(self._units, self._units) / self._strength
        return curvature + np.diag(self._stiffness + damping)

    def _add_cuts(self, trees: Trees) -> float:
        """Note where the inequalities fail, and return the worst violation."""
        output_of = self._constraints.outputs(trees)
        violations = [
            cuts.extend(output_of(cuts.constraint), _SEARCHED_SITES, self._rng) for cuts in self._cuts
        ]
        return max(violations, default=0.0)

    def _move(self, trees: Trees, step: Array, free: Array, metric: Array, gradient: Array) -> Trees | None:
        """Minimise ½ sᵀ·metric·s + gradient·s over s = step + free·x, subject to the cuts, and take s."""
        if not np.isfinite(metric).all():
            return None
        spectrum, directions = np.linalg.eigh(free.T @ metric @ free)
        root = (free @ directions / np.sqrt(np.maximum(spectrum, _SOFTEST))).T
        step = step - (step @ metric + gradient) @ root.T @ root
        units = self._units
        move = project_onto_cuts(self._cuts, self._constraints.outputs(trees), root * units, step * units)
        if move is None:
            return None
        return with_constants(trees, constants(*trees) + (step + move @ root) * units)


def _failed(trees: Trees) -> Fit:
    return Fit(trees, math.inf, np.eye(len(index_constants(trees)[1])))


def _solve_equalities(
    trees: Sequence[Expression], constraints: FormulaConstraints, units: Array
) -> tuple[Array, Array] | None:
    """Return the least step, in these units, onto the linearised equalities, and a basis of what is free."""
    residuals, jacobian = constraints.residuals(trees, Relation.ZERO)
    size = np.sqrt(max(constraints.strength))
    residuals, jacobian = residuals / size, jacobian * units[:, None] / size
    if not np.isfinite(residuals.sum() + jacobian.sum()):
        return None
    left, singular, right = np.linalg.svd(np.pad(jacobian, [(0, 0), (0, len(jacobian))]), full_matrices=False)
    rank = np.count_nonzero(singular > _NO_EFFECT)
    return -left[:, :rank] @ (right[:rank, : len(residuals)] @ residuals / singular[:rank]), left[:, rank:]


def _fix_constants(trees: Sequence[Expression], decided: Array, units: Array) -> tuple[Expression, ...]:
    """Write decided constants as numbers, without the digits that are only rounding."""
    leaves: list[Expression] = []
    for constant, is_decided, unit in zip(index_constants(trees)[1], decided, units, strict=True):
        short = float(f"{constant.value:.6g}")
        if not is_decided:
            leaves.append(constant)
        elif abs(constant.value) < _NO_EFFECT * unit:
            leaves.append(Number(0.0))
        else:
            leaves.append(Number(short if abs(short - constant.value) < 1e-9 * unit else constant.value))
    return replace_constants(trees, leaves)
