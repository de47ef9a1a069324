"""Gross errors: rows whose errors stand apart from those of all the others.

No size of error is gross in itself. The test is of the gap to the others' tail, which may be any power law.
"""

from collections.abc import Sequence

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, Schema
from eqdisc.data.omissions import MAX_OUTLIERS, ROWS_PER_OUTLIER, Omission, Outlier
from eqdisc.data.tails import count_isolated, gap_probability
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.discovery.fitting.rows import Rows, encode
from eqdisc.formulas.evaluation import evaluate, jacobian

# The risk that noise with a power-law tail loses a row. With lighter tails it is far less.
_LEVEL = 0.02
# More errors than this, and than a hundredth of them all, are a heavy tail, which the likelihood describes.
_FEW_OUTLIERS = 3
# Relative to the target: more than a formula loses to rounding, and less than any slip of a hand.
_ROUNDING = 1e-8
_LEVERAGE_ROWS = 4000


def gross_errors(fitted: FittedEquation, schema: Schema, data: RegressionData) -> list[Outlier]:
    """Return the rows whose errors stand apart. A count or an amount with a point mass has none such."""
    if not _is_density(fitted):
        return []
    errors = _errors(fitted, encode(schema, fitted.equation.inputs, data, warn=False), in_fit=True)
    order, count = np.argsort(-errors), len(errors)
    most = min(max(_FEW_OUTLIERS, count // 100), MAX_OUTLIERS, count // ROWS_PER_OUTLIER)
    columns = [schema[name] for name in fitted.equation.inputs]
    inputs = [column.name for column in columns if column.name in data.inputs and not column.categories]
    return [Outlier.of_row(data, row, inputs) for row in order[: count_isolated(errors[order], most, _LEVEL)]]


def lie_off(
    fitted: FittedEquation, schema: Schema, data: RegressionData, suspects: Sequence[Omission]
) -> list[bool]:
    """Tell for each suspect, none of which the fit saw, whether its error is gross beside the others."""
    marks = [suspect.marks(data) for suspect in suspects]
    seen = ~np.logical_or.reduce(marks)
    errors = _errors(fitted, encode(schema, fitted.equation.inputs, data, warn=False), in_fit=seen)
    others = -np.sort(-errors[seen])
    worst = [errors[rows].max(initial=-np.inf) for rows in marks]
    return [bool(e > others[0] and gap_probability(np.append(e, others)) < _LEVEL / 2) for e in worst]


def _is_density(fitted: FittedEquation) -> bool:
    return not fitted.likelihood.atoms and not fitted.likelihood.density.discrete


def _errors(fitted: FittedEquation, rows: Rows, in_fit: Array | bool) -> Array:
    """Return the logarithm of each row's studentised error, or of the root of its surprise.

    The equation's own spread is not used, since a gross error may have earned a term in that.
    """
    if not _is_density(fitted):
        latents = fitted.problem.on(rows).latents(fitted.equation)
        surprise = -fitted.likelihood.log_prob(rows.y, latents)
        return _finite(np.log1p(surprise - np.nanmin(surprise)) / 2)
    centre, derivatives = jacobian(fitted.centre, rows.columns)
    size = fitted.problem.table.target_size
    rounding = _ROUNDING * (np.abs(rows.y) + size)
    residuals = np.maximum(np.abs(rows.y - centre), rounding)

    def log_scale(power: float) -> Array:
        return power * np.log(np.abs(centre) + _ROUNDING * size)

    # Noise may be even, grow as a count's does, or be relative.
    power = min(
        (0.0, 0.5, 1.0),
        key=lambda p: (
            np.nanmean(log_scale(p), where=np.isfinite(centre))
            + np.nanmedian(np.log(residuals) - log_scale(p))
        ),
    )
    training = fitted.problem.rows.sample(_LEVERAGE_ROWS)
    weights = (np.abs(evaluate(fitted.centre, training.columns)) + _ROUNDING * size) ** -power
    design = (
        jacobian(fitted.centre, training.columns)[1]
        * weights
        * np.sqrt(len(fitted.problem.rows) / len(training))
    )
    leverage = _leverage(design, derivatives / np.exp(log_scale(power)))
    # A row that was held out has a leverage too, but it may exceed 1.
    variance = np.where(in_fit & (leverage < 1), np.maximum(1 - leverage, 0.01), 1 + leverage)
    errors = _finite(np.log(residuals) - log_scale(power) - np.log(variance) / 2)
    # However exact the others are, an error of rounding is not gross.
    return np.where(residuals > rounding, errors, np.minimum(errors, np.median(errors)))


def _leverage(design: Array, derivatives: Array) -> Array:
    """Return jᵀ(JJᵀ)⁺j for each column j of the derivatives, given J of shape (constants, rows)."""
    design = np.nan_to_num(design, posinf=0, neginf=0)
    if not (peaks := np.abs(design).max(axis=1, keepdims=True, initial=0)).any():
        return np.zeros(derivatives.shape[1])
    peaks[peaks == 0] = 1
    vectors, sizes, _ = np.linalg.svd(design / peaks, full_matrices=False)
    used = sizes > 1e-10 * sizes[0]
    return np.nan_to_num(
        (((vectors[:, used] / sizes[used]).T @ (derivatives / peaks)) ** 2).sum(axis=0), posinf=0
    )


def _finite(errors: Array) -> Array:
    """A row in which the equation is undefined is as far off as a float can be."""
    largest = np.log(np.finfo(float).max)
    return np.nan_to_num(errors, nan=largest, posinf=largest, neginf=-largest)
