"""The covariance of an equation's constants, where its errors are alike along the rows' sequence."""

from dataclasses import replace
from functools import partial

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.copula import latent_jacobians
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.symbolic.fitting.least_squares import Fit
from eqdisc.symbolic.fitting.occam import unit_scale


def widen(fit: Fit, fitted: FittedEquation) -> Fit:
    """Return the equation's `fit` with a covariance that is in no direction below the sandwich H⁻¹MH⁻¹.

    A constant whose term is white along the rows loses nothing, and an intercept loses most.
    """
    problem = fitted.problem
    if problem.rows.sequence is None or not np.isfinite(fit.curvature).all() or fitted.is_exact:
        return fit
    bread, meat, orders = problem.rows.total(partial(_sums, fitted.equation, problem.serial))
    if not orders or not np.isfinite(meat).all():
        return fit
    # The fit's own curvature knows of any priors that hold a constant.
    bread, scale = bread if problem.serial else fitted.fit.curvature, unit_scale(fit.curvature)
    sizes, axes = np.linalg.eigh(fit.curvature / np.outer(scale, scale))
    root = scale[:, None] * axes * np.sqrt(np.abs(sizes))
    solved = replace(fit, curvature=bread).covariance @ root
    ratios, axes = np.linalg.eigh(solved.T @ meat @ solved)
    root = root @ axes / np.sqrt(np.maximum(ratios, 1))
    return replace(fit, curvature=root @ root.T)


def _sums(equation: Equation, is_whitened: bool, rows: Rows) -> tuple[Array, Array, int]:
    """Return the curvature H, the gradient's covariance M, and the summed orders of the errors' processes."""
    likelihood = equation.likelihood
    latents, jacobians = latent_jacobians(likelihood, equation.trees, rows)
    gradients, weights = np.array(likelihood.score(rows.y, latents)) * (
        1.0 if rows.weights is None else rows.weights
    )
    (bread, meat), orders = np.zeros((2, jacobians.shape[1], jacobians.shape[1])), 0
    for parameter, jacobian, g, h in zip(likelihood.parameters, jacobians, gradients, weights, strict=True):
        index = rows.order[h[rows.order] > 0]
        errors, design = g[index] / np.sqrt(h[index]), jacobian[:, index] * np.sqrt(h[index])
        process = rows.process(errors, index).restricted(errors, design)
        orders += process.order
        variance = process.variance(errors, design) if process.order else 1.0
        if is_whitened and not parameter.spread:
            white = process.whiten(design)
            bread += (information := white @ white.T / variance)
            meat += information
        else:
            bread += design @ design.T
            meat += variance * process.covariance(design)
    return bread, meat, orders


def dependence_notes(fitted: FittedEquation, is_noise: bool) -> tuple[str, ...]:
    """Say how alike successive errors are. Along an input that is misfit, unless it `is_noise`."""
    problem, equation = fitted.problem, fitted.equation
    if fitted.is_exact or (not is_noise and problem.rows.is_sorted_by(equation.inputs)):
        return ()
    if not (
        processes := [errors.process for errors in problem.serial_errors(equation) if errors.process.order]
    ):
        return ()
    counted = "The choice of the equation and its" if problem.serial else "The"
    return (
        f"The errors of successive rows correlate by {processes[-1].partials[0]:.2f}. "
        f"{counted} standard errors allow for that.",
    )
