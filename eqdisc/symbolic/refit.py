"""Fitting the constants of formulas to any loss, with standard errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.evaluation import Columns, jacobian
from eqdisc.symbolic.expression import Expression, constants, with_constants

# Eigenvalues of the unit-diagonal curvature below this are rounding error.
_FLAT = 1e-14
_MAX_DAMPING = 1e8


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
    def covariance(self) -> Array:
        """The inverse curvature. Constants that the data does not determine get huge variances."""
        scale, eigenvalues, vectors = _decompose(self.curvature)
        return (vectors / np.maximum(eigenvalues, _FLAT)) @ vectors.T / np.outer(scale, scale)

    @property
    def standard_errors(self) -> Array:
        """One for each of `constants(*expressions)`."""
        return np.sqrt(np.diag(self.covariance))


def _decompose(curvature: Array) -> tuple[Array, Array, Array]:
    """Scale to a unit diagonal, so that the constants' units do not matter, and diagonalise."""
    scale = np.sqrt(np.abs(np.diag(curvature)))
    scale[scale < 1e-150] = 1.0
    eigenvalues, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    return scale, np.maximum(eigenvalues, 0.0), vectors


def refit(
    expressions: Sequence[Expression], objective: Objective, steps: int = 60, tolerance: float = 1e-4
) -> Fit:
    """Minimise by Levenberg–Marquardt, until a full step would gain less than `tolerance` nats."""
    expressions = tuple(expressions)
    values = constants(*expressions)
    with np.errstate(all="ignore"):
        here = objective(expressions)
        if not here.finite:
            return Fit(expressions, math.inf, np.eye(len(values)))
        damping = 1e-9
        scale, eigenvalues, vectors = _decompose(here.curvature)
        for _ in range(steps):
            pull = vectors.T @ (here.gradient / scale)
            if pull**2 @ (0.5 / (eigenvalues + 100 * _FLAT)) < tolerance or damping > _MAX_DAMPING:
                break
            moved = values - vectors @ (pull / (eigenvalues + damping)) / scale
            trial = with_constants(expressions, moved)
            there = objective(trial)
            if there.finite and there.loss < here.loss:
                values, expressions, here, damping = moved, trial, there, max(damping / 10, _FLAT)
                scale, eigenvalues, vectors = _decompose(here.curvature)
            else:
                damping = max(10 * damping, float(eigenvalues[0]), 1e-10)
    return Fit(expressions, here.loss, here.curvature)


def least_squares(columns: Columns, values: Array, whiten: Callable[[Array], Array]) -> Objective:
    """Return the objective ½‖whiten(formula − values)‖² for one formula.

    Args:
        whiten: A linear map along the last axis, such as division by the standard deviations.
    """

    def objective(expressions: Sequence[Expression]) -> Quadratic:
        predicted, slopes = jacobian(expressions[0], columns)
        residual, slopes = whiten(predicted - values), whiten(slopes)
        return Quadratic(float(residual @ residual) / 2, slopes @ residual, slopes @ slopes.T)

    return objective
