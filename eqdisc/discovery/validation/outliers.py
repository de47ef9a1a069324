"""Rows that bend an equation: by an error that stands apart from all others, or by earning a term alone.

No size of error is gross in itself. The test is of the gap to the others' tail, which may be any power law.
"""

from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cached_property

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, Schema
from eqdisc.data.omissions import FEW_OUTLIERS, MAX_OUTLIERS, ROWS_PER_OUTLIER, Omission, Outlier, vouches_for
from eqdisc.data.tails import count_isolated, gap_probability
from eqdisc.discovery.fitting.dispersion import ROUNDING
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.discovery.fitting.rows import Rows, encode
from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.evaluation import evaluate, jacobian
from eqdisc.formulas.expression import Apply, Constant, Expression, variables
from eqdisc.formulas.simplification import replace_at, subtrees

# The risk that noise with a power-law tail loses a row. With lighter tails it is far less.
_LEVEL = 0.02
# That for a row which was a suspect before its error was known, and had to have the greatest of all as well.
_SUSPECT_LEVEL = 0.1
# A constant that lies fewer standard errors from 0 would not have paid for its term.
_EARNED = 4.0
# At each end: the share of the sizes among which a bad row may be.
_TRIMMED = 0.02
_LEVERAGE_ROWS = 4000
# Far below the curvature of any constant that rows determine.
_RIDGE = 1e-14


class Agreement(Enum):
    """How a row that a fit did not see lies to its equation."""

    ON = "as near as the others"
    TELLING = "further off than any other, but within their tail"
    OFF = "grossly off"


def gross_errors(fitted: FittedEquation, schema: Schema, data: RegressionData) -> list[Outlier]:
    """Return the rows whose errors stand apart. A count or an amount with a point mass has none such."""
    if not fitted.likelihood.is_plain_density or (count := len(data.y)) < ROWS_PER_OUTLIER:
        return []
    errors = _Residuals(fitted, schema, data).log_studentised(in_fit=True)
    order, inputs = np.argsort(-errors), _plain_inputs(fitted, schema)
    most = min(max(FEW_OUTLIERS, count // 100), MAX_OUTLIERS, count // ROWS_PER_OUTLIER)
    return [Outlier.of_row(data, row, inputs) for row in order[: count_isolated(errors[order], most, _LEVEL)]]


def sole_supports(fitted: FittedEquation, schema: Schema, data: RegressionData) -> list[Outlier]:
    """Return the rows that have earned a term alone, which hides their errors.

    A row that is extreme in an input and the target is no slip of one cell. Nor is a category's only row.
    """
    if not fitted.likelihood.is_plain_density or len(data.y) < ROWS_PER_OUTLIER:
        return []
    inputs = _plain_inputs(fitted, schema)
    matrix = schema.encode(data.inputs, inputs, warn=False)
    ends, has_indicators = (
        {*matrix.argmin(axis=0), *matrix.argmax(axis=0)},
        len(inputs) < len(fitted.equation.inputs),
    )
    return [
        Outlier.of_row(data, row, inputs)
        for row in _Residuals(fitted, schema, data).sole_supports()
        if not (vouches_for(data.y, np.array([row])) if row in ends else has_indicators)
    ]


def agreements(
    fitted: FittedEquation, schema: Schema, data: RegressionData, suspects: Sequence[Omission]
) -> Iterator[Agreement]:
    """Judge each suspect, none of which the fit saw, beside the other rows."""
    marks = [suspect.marks(data) for suspect in suspects]
    seen = ~np.logical_or.reduce(marks)
    if fitted.likelihood.is_plain_density:
        errors = _Residuals(fitted, schema, data).log_studentised(seen)
    else:
        errors = _log_surprises(fitted, encode(schema, fitted.equation.inputs, data, warn=False))
    others = -np.sort(-errors[seen])
    for worst in (errors[mark].max(initial=-np.inf) for mark in marks):
        if worst <= others[0]:
            yield Agreement.ON
        else:
            yield (
                Agreement.OFF
                if gap_probability(np.append(worst, others)) < _SUSPECT_LEVEL
                else Agreement.TELLING
            )


def _plain_inputs(fitted: FittedEquation, schema: Schema) -> list[str]:
    return [name for name in fitted.equation.inputs if name in schema.sources and not schema[name].categories]


def _log_surprises(fitted: FittedEquation, rows: Rows) -> Array:
    """Return the logarithm of the root of each row's deviance, which for a Gaussian is like its error."""
    surprise = -fitted.likelihood.log_prob(rows.y, fitted.problem.on(rows).latents(fitted.equation))
    return _finite(np.log1p(surprise - np.nanmin(surprise)) / 2)


class _Residuals:
    """The centre's errors in some rows, as those of a linear least-squares problem.

    The equation's own spread is not used, since a gross error may have earned a term in that.
    """

    def __init__(self, fitted: FittedEquation, schema: Schema, data: RegressionData) -> None:
        rows = encode(schema, fitted.equation.inputs, data, warn=False)
        self._fitted, self._rows, self._floor = fitted, rows, ROUNDING * fitted.problem.table.target_size
        centre = jacobian(fitted.centre, rows.columns)[0]
        self._rounding = ROUNDING * np.abs(rows.y) + self._floor
        self._log_errors = np.log(np.maximum(np.abs(rows.y - centre), self._rounding))
        # Against the geometric mean, a tenth is as far off as ten times.
        observed = np.where(np.sign(rows.y) == np.sign(centre), rows.y, centre)
        log_sizes = (np.log(np.abs(centre) + self._floor) + np.log(np.abs(observed) + self._floor)) / 2
        self._power, least = _growth(log_sizes, self._log_errors)
        # Errors need not go on shrinking below the sizes that showed it, or a centre of 0 would allow none.
        self._log_scales, self._least = self._power * np.maximum(log_sizes, least), np.exp(least)

    def _linearised(self, rows: Rows, rival: Expression | None = None) -> tuple[Array, Array]:
        """Return the weighted Jacobian, shape (constants, rows), and residuals of the centre or a rival."""
        centre, derivatives = jacobian(self._fitted.centre, rows.columns)
        weights = (np.maximum(np.abs(centre), self._least) / self._least) ** -self._power / self._least
        if rival is not None:
            centre, derivatives = jacobian(rival, rows.columns)
        design, residuals = (
            np.nan_to_num(x * weights, posinf=0, neginf=0) for x in (derivatives, rows.y - centre)
        )
        return design, residuals

    @cached_property
    def _training(self) -> Rows:
        return self._fitted.problem.rows.sample(_LEVERAGE_ROWS)

    def log_studentised(self, in_fit: Array | bool) -> Array:
        root = _covariance_root(self._linearised(self._training)[0])
        leverage = np.nan_to_num(((root @ self._linearised(self._rows)[0]) ** 2).sum(axis=0), posinf=0)
        leverage *= len(self._training) / len(self._fitted.problem.rows)
        # A row that was held out has a leverage too, but it may exceed 1.
        variance = np.where(in_fit & (leverage < 1), np.maximum(1 - leverage, 0.01), 1 + leverage)
        errors = _finite(self._log_errors - self._log_scales - np.log(variance) / 2)
        # However exact the others are, an error of rounding is not gross.
        is_rounding = self._log_errors <= np.log(self._rounding)
        return np.where(is_rounding, np.minimum(errors, np.median(errors)), errors)

    def sole_supports(self) -> list[int]:
        return sorted({*self._supports_of_constants(), *self._supports_of_parts()})

    def _supports_of_parts(self) -> Iterator[int]:
        """Yield the rows without which a part of the formula could as well be a constant.

        A pole beside one row is such a part, or a step that cuts one off. Derivatives show neither.
        """
        centre, rows = self._fitted.centre, self._rows
        design, residuals = self._linearised(rows)
        for path, part, _ in subtrees(centre):
            if not isinstance(part, Apply) or not variables(part):
                continue
            typical = Constant(float(np.median(evaluate(part, rows.columns))))
            rival_design, rival_residuals = self._linearised(rows, replace_at(centre, path, typical))
            change = (rival_residuals - residuals) ** 2
            if change[row := int(change.argmax())] > change.sum() / 2:
                squares = _refit_without(row, design, residuals)[2]
                loss = _refit_without(row, rival_design, rival_residuals)[2] - squares
                if loss <= _EARNED**2 * squares / max(len(rows) - 1 - len(design), 1):
                    yield row

    def _supports_of_constants(self) -> Iterator[int]:
        """Yield the rows without which a constant could as well be 0."""
        design, residuals = self._linearised(self._rows)
        values = np.array([constant.value for constant in index_constants([self._fitted.centre])[1]])
        root = _covariance_root(design)
        # Such a row holds more than half of what is known of some combination of the constants.
        for row in np.flatnonzero(((root @ design) ** 2).sum(axis=0) > 0.5).tolist():
            reduced, step, squares = _refit_without(row, design, residuals)
            noise = squares / max(len(residuals) - 1 - len(values), 1)
            before, after = (root**2).sum(axis=0), (reduced**2).sum(axis=0)
            if ((after > 2 * before) & ((values + step) ** 2 < _EARNED**2 * noise * after)).any():
                yield row


def _refit_without(row: int, design: Array, residuals: Array) -> tuple[Array, Array, float]:
    """Return the covariance's root, the constants' step and the sum of squares in the other rows."""
    rest, errors = np.delete(design, row, axis=1), np.delete(residuals, row)
    root = _covariance_root(rest)
    step = root.T @ (root @ (rest @ errors))
    return root, step, float(np.sum((errors - step @ rest) ** 2))


def _growth(log_sizes: Array, log_errors: Array) -> tuple[float, float]:
    """Return the power of the size with which errors grow, and the least log size that shows it.

    The power is 0 for even noise, and 1 for relative noise.
    """
    low, high = np.nanquantile(log_sizes, [_TRIMMED, 1 - _TRIMMED], method="nearest")
    inner = (low < log_sizes) & (log_sizes < high) & np.isfinite(log_errors)
    sizes = log_sizes[inner] - log_sizes[inner].sum() / max(inner.sum(), 1)
    power = np.clip(sizes @ log_errors[inner] / (sizes @ sizes + _RIDGE), 0, 1)
    return float(power), float(log_sizes[inner].min(initial=high))


def _covariance_root(design: Array) -> Array:
    """Return R with RᵀR = (JJᵀ)⁻¹, for J of shape (constants, rows)."""
    peaks = np.abs(design).max(axis=1, initial=0)
    peaks[peaks == 0] = 1
    scaled = design / peaks[:, None]
    curvatures, directions = np.linalg.eigh(scaled @ scaled.T)
    return (directions / np.sqrt(np.maximum(curvatures, 0) + _RIDGE)).T / peaks


def _finite(errors: Array) -> Array:
    """A row in which the equation is undefined is as far off as a float can be."""
    largest = np.log(np.finfo(float).max)
    return np.nan_to_num(errors, nan=largest, posinf=largest, neginf=-largest)
