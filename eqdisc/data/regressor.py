"""What the scikit-learn estimators share: checking X, y and weights by that library's conventions."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, column_or_1d

from eqdisc.arrays import Array
from eqdisc.data.cells import as_numbers
from eqdisc.data.io.tables import read_table, unmask
from eqdisc.data.sampling import SampledTable, sample_table
from eqdisc.data.sizes import MIN_ROWS, is_large
from eqdisc.data.target import RegressionData
from eqdisc.errors import InputError
from eqdisc.names import unique_name
from eqdisc.parallel import cluster
from eqdisc.units.conversion import SAME, TrainingUnits, stated_unit

log = logging.getLogger(__name__)

# Whole-number weights of a larger mean are sizes, such as areas, and not counts of rows.
_MAX_REPEATS = 10


class TableRegressor(RegressorMixin, BaseEstimator):
    """A regressor whose X is a table, with names, text and gaps, or a plain array of numbers."""

    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R²."""
        return super().score(X, self._new_targets(y), sample_weight)

    @property
    def _training_units(self) -> TrainingUnits:
        raise NotImplementedError

    def _new_targets(self, y: Any) -> Any:
        """Return the y of a score in the unit of training, if it is a column that states its own."""
        name = target_name(y)
        convert = self._training_units.conversion(name, stated_unit(y, name))
        return y if convert is SAME else pd.Series(convert(check_row_values(y, len(y), name)), name=name)

    def _training_table(self, X: Any, y: Any, sample_weight: Any, seed: int) -> SampledTable:
        """Return the rows in any number. `y` and `sample_weight` hold values, or name columns of X."""
        gridded = hasattr(X, "data_vars") and len(getattr(y, "dims", ())) > 1
        if gridded or (hasattr(X, "assign") and cluster.is_lazy(X) and cluster.is_lazy(y)):
            X, y, sample_weight = _attach_columns(X, y, sample_weight)
        if not isinstance(y, str):
            return self._table_from_values(X, y, sample_weight, seed)
        if not isinstance(X, SampledTable):
            if not isinstance(sample_weight, str | None):
                raise InputError("y names a column of X, so sample_weight must too. Add the weights to X.")
            X = sample_table(X, y, weights=sample_weight or "auto", seed=seed)
            for note in X.sample.notes:
                log.info(note)
        _check_target(X.sample.y, X.sample.target)
        self._note_columns(X.sample.inputs.columns, named=True)
        return X

    def _table_from_values(self, X: Any, y: Any, sample_weight: Any, seed: int) -> SampledTable:
        frame, y, weights, target = self._training_rows(X, y, sample_weight)
        if not is_large(len(y), frame.shape[1] + 1):
            others = frame.iloc[:, :0]
            return SampledTable.from_data(
                RegressionData(frame, y, target, np.arange(len(y)), (), others, weights)
            )
        table, target, weight_column = _attach_columns(frame, y, None if sample_weight is None else weights)
        return sample_table(table, target, frame.columns, weights=weight_column, seed=seed)

    def _training_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Array, Array, str]:
        """Return the inputs, the target, weights of mean one, and the target's name."""
        target = target_name(y)
        # Grouping by the target leaves it in the index.
        if isinstance(X, pd.DataFrame) and target in X.index.names:
            X = X.rename_axis(index={target: None})
        frame = read_table(_check_inputs(X))
        y = check_row_values(y, len(frame), target)
        weights = _check_weights(sample_weight, len(y))
        if _are_counts(weights):
            repeats = weights.astype(int)
            weights = np.ones(len(y))
        else:
            repeats = (weights > 0).astype(int)
        if (repeats != 1).any():
            rows = np.repeat(np.arange(len(y)), repeats)
            frame, y, weights = frame.iloc[rows], y[rows], weights[rows]
        _check_target(y, target)
        self._note_columns(
            frame.columns, named=isinstance(X, pd.DataFrame) and set(X.columns) <= set(frame.columns)
        )
        return frame, y, weights / weights.mean(), target

    def _note_columns(self, columns: Any, named: bool) -> None:
        """Set `n_features_in_`, and `feature_names_in_` if the columns came with names."""
        self.n_features_in_ = len(columns)
        if named:
            self.feature_names_in_ = np.array(columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _new_rows(self, X: Any) -> Any:
        """Return the X of a prediction, after checking it against that of the fit."""
        X = _check_inputs(X)
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input. Pass the same columns in the same order, or a DataFrame."
            )
        return X


def _check_target(y: Array, target: str) -> None:
    if len(y) < MIN_ROWS:
        raise InputError(f"There are too few rows to fit (n_samples = {len(y)}). Give at least {MIN_ROWS}.")
    if y.min() == y.max():
        raise InputError(
            f"{target!r} is {y[0]:g} in every row, so there is nothing to explain. Check the column."
        )


def _check_weights(sample_weight: Any, rows: int) -> Array:
    weights = (
        np.ones(rows) if sample_weight is None else check_row_values(sample_weight, rows, "sample_weight")
    )
    if (weights < 0).any() or not weights.any():
        raise InputError("sample_weight is negative somewhere, or every weight is zero. Give weights ≥ 0.")
    return weights


def _are_counts(weights: Any) -> bool:
    """Say whether weights are small whole numbers, which repeat rows."""
    return bool(cluster.compute(~(weights % 1 != 0).any() & (weights.mean() <= _MAX_REPEATS)))


def _attach_columns(X: Any, y: Any, weights: Any) -> tuple[Any, str, str | None]:
    """Return X with the target and any weights among its columns, and their names."""
    taken = list(getattr(X, "columns", X))
    target, weight = unique_name(target_name(y), taken), unique_name("sample weight", taken)
    if weights is None:
        return X.assign(**{target: y}), target, None
    X = X.assign(**{target: y, weight: weights})
    if hasattr(X, "map_partitions") and _are_counts(X[weight]):
        return X.map_partitions(_repeat_rows, weight), target, weight
    return X, target, weight


def _repeat_rows(frame: pd.DataFrame, counts: str) -> pd.DataFrame:
    times = frame[counts].to_numpy(int)
    # A negative count stays, to be refused.
    return frame.assign(**{counts: np.sign(times)}).iloc[np.repeat(np.arange(len(frame)), np.abs(times))]


def target_name(y: Any) -> str:
    """Return the name that a target is or has, or else "y"."""
    return y if isinstance(y, str) else str(getattr(y, "name", None) or "y")


def check_row_values(values: Any, rows: int, name: str) -> Array:
    """Return one finite number for each row."""
    try:
        values = column_or_1d(unmask(values), input_name=name, warn=True)
    except ValueError as error:
        raise InputError(f"{name!r} needs one value a row: {error}") from error
    if len(values) != rows:
        raise InputError(f"{name!r} has {len(values)} values, but X has {rows} rows. Give one value a row.")
    numbers = as_numbers(pd.Series(values, name=name))
    if invalid := np.count_nonzero(~np.isfinite(numbers)):
        raise InputError(
            f"{name!r} is missing or infinite (NaN or inf) in {invalid:,} rows. Drop those rows."
        )
    return numbers


def _check_inputs(X: Any) -> Any:
    """Leave tables and paths to our own reader, and hold anything else to scikit-learn's rules for arrays."""
    X = unmask(X)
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
