"""What the scikit-learn estimators share: checking X, y and weights by that library's conventions."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, column_or_1d

from eqdisc.arrays import Array
from eqdisc.data.cells import as_numbers
from eqdisc.data.tables import read_table
from eqdisc.errors import InputError

# A curve and its noise take three numbers, and fewer rows than twice that cannot test them.
MIN_ROWS = 6
# Whole-number weights of a larger mean are sizes, such as areas, and not counts of rows.
_MAX_REPEATS = 10


class TableRegressor(RegressorMixin, BaseEstimator):
    """A regressor whose X is a table, with names, text and gaps, or a plain array of numbers."""

    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _training_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Array, Array, str]:
        """Return the inputs, the target, weights of mean one, and the target's name."""
        frame, target = read_table(_checked(X)), name_of(y)
        y = per_row(y, len(frame), target)
        weights = (
            np.ones(len(y)) if sample_weight is None else per_row(sample_weight, len(y), "sample_weight")
        )
        if (weights < 0).any() or not weights.any():
            raise InputError(
                "sample_weight is negative somewhere, or every weight is zero. Give weights ≥ 0."
            )
        counts = not (weights % 1).any() and weights.mean() <= _MAX_REPEATS
        if (
            repeats := weights.astype(int) if counts else (weights > 0).astype(int)
        ).max() > 1 or not repeats.all():
            rows = np.repeat(np.arange(len(y)), repeats)
            frame, y, weights = frame.iloc[rows], y[rows], np.ones(len(rows)) if counts else weights[rows]
        if len(y) < MIN_ROWS:
            raise InputError(
                f"There are too few rows to fit (n_samples = {len(y)}). Give at least {MIN_ROWS}."
            )
        if y.min() == y.max():
            raise InputError(
                f"{target!r} is {y[0]:g} in every row, so there is nothing to explain. Check the column."
            )
        self._note_columns(
            frame.columns, named=isinstance(X, pd.DataFrame) and list(X.columns) == list(frame.columns)
        )
        return frame, y, weights / weights.mean(), target

    def _note_columns(self, columns: Any, named: bool) -> None:
        self.n_features_in_ = len(columns)
        if named:
            self.feature_names_in_ = np.array(columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _new_rows(self, X: Any) -> Any:
        X = _checked(X)
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input. Pass the same columns in the same order, or a DataFrame."
            )
        return X


def name_of(y: Any) -> str:
    return str(getattr(y, "name", None) or "y")


def per_row(values: Any, rows: int, name: str) -> Array:
    """Return one finite number for each row."""
    try:
        values = column_or_1d(values, input_name=name, warn=True)
    except ValueError as error:
        raise InputError(f"{name!r} needs one value a row: {error}") from error
    if len(values) != rows:
        raise InputError(f"{name!r} has {len(values)} values, but X has {rows} rows. Give one value a row.")
    numbers = as_numbers(pd.Series(values, name=name))
    if bad := np.count_nonzero(~np.isfinite(numbers)):
        raise InputError(f"{name!r} is missing or infinite (NaN or inf) in {bad:,} rows. Drop those rows.")
    return numbers


def _checked(X: Any) -> Any:
    """Leave tables and paths to our own reader, and hold anything else to scikit-learn's rules for arrays."""
    if (
        isinstance(X, str)
        or type(X) is dict
        or any(hasattr(X, name) for name in ("columns", "data_vars", "__fspath__"))
    ):
        return X
    try:
        return check_array(X, ensure_all_finite=False)
    except ValueError as error:
        raise InputError(f"X cannot be used: {error} Give an array of numbers, or a DataFrame.") from error
