"""Split a table into its target, its inputs and its weights."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_labels, as_numbers, holds_numbers
from eqdisc.data.columns import NO_ROLES, Roles
from eqdisc.data.io.flattening import AREA
from eqdisc.data.io.tables import concat_frames, read_table
from eqdisc.errors import InputError
from eqdisc.names import find_column, listed, match_column

# More rows than this are better found by the value or the gap that a note names.
_LISTED_ROWS = 20


@dataclass(frozen=True)
class RegressionData:
    """The rows that have a target.

    Attributes:
        inputs: The input columns, as they came.
        y: The target, finite, shape (rows,).
        target: The target's name, as the table spells it.
        rows: The position of each row in the whole table.
        notes: What was set aside, in sentences.
        others: The table's remaining columns, where times, places and groups may be.
        weights: How much each row counts, with mean 1, or None if all count alike.
        keys: A random number for each row of a large table, which decides the samples that it is in.
            A small table has none.
        roles: What screening made of the columns.
    """

    inputs: pd.DataFrame
    y: Array
    target: str
    rows: Array
    notes: tuple[str, ...]
    others: pd.DataFrame
    weights: Array | None
    keys: Array = field(default_factory=lambda: np.zeros(0))
    roles: Roles = NO_ROLES

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every column but the target."""
        return pd.concat([self.others, self.inputs], axis=1)

    def take(self, rows: Array) -> "RegressionData":
        """Return these rows alone, by position or by mask, with weights of mean 1."""
        return self.subset(rows).normalise_weights()

    def subset(self, rows: Array) -> "RegressionData":
        """Like `take`, but with the weights as they are."""
        return replace(
            self,
            inputs=self.inputs.iloc[rows],
            y=self.y[rows],
            rows=self.rows[rows],
            others=self.others.iloc[rows],
            weights=None if self.weights is None else self.weights[rows],
            keys=self.keys[rows] if len(self.keys) else self.keys,
        )

    def scale_weights(self, factor: float) -> "RegressionData":
        return self if self.weights is None else replace(self, weights=self.weights * factor)

    def normalise_weights(self) -> "RegressionData":
        return self if self.weights is None else self.scale_weights(1 / self.weights.mean())

    @staticmethod
    def concat(parts: Sequence["RegressionData"]) -> "RegressionData":
        """Return the rows of several parts of one table."""
        parts = [part for part in parts if len(part.y)] or parts[:1]
        weights = [part.weights for part in parts if part.weights is not None]
        return replace(
            parts[0],
            inputs=concat_frames([part.inputs for part in parts]),
            y=np.concatenate([part.y for part in parts]),
            rows=np.concatenate([part.rows for part in parts]),
            others=concat_frames([part.others for part in parts]),
            weights=np.concatenate(weights) if weights else None,
            keys=np.concatenate([part.keys for part in parts]),
        )


@dataclass(frozen=True)
class RowCounts:
    """Of `total` rows, how many have no target, and how many more have a weight of 0. Parts' counts add.

    `first_missing` has the positions of as many rows without a target as a note lists.
    """

    target: str
    weight_column: str | None
    total: int
    missing: int
    weightless: int
    first_missing: tuple[int, ...]

    def __add__(self, other: "RowCounts") -> "RowCounts":
        positions = (*self.first_missing, *(self.total + row for row in other.first_missing))
        return replace(
            self,
            first_missing=positions[:_LISTED_ROWS],
            total=self.total + other.total,
            missing=self.missing + other.missing,
            weightless=self.weightless + other.weightless,
        )

    def check(self) -> None:
        """Refuse a table of which nothing is left."""
        if self.missing == self.total:
            raise InputError(f"Column {self.target!r} has no finite values. Choose another target.")
        if self.missing + self.weightless == self.total:
            raise _weights_error(self.weight_column)

    def annotate(self, data: RegressionData) -> RegressionData:
        """Return the rows that are left, with notes on those that are not."""
        notes = list(data.notes)
        if self.missing:
            more = f" and {self.missing - _LISTED_ROWS:,} more" if self.missing > _LISTED_ROWS else ""
            notes.append(
                f"Set aside {self.missing:,} of {self.total:,} rows "
                f"({listed_rows(np.array(self.first_missing))}{more}), "
                f"where {self.target!r} is missing or infinite."
            )
        if self.weight_column is not None:
            ending = f"; set aside {self.weightless:,} where it is 0." if self.weightless else "."
            notes.append(f"Rows count by {self.weight_column!r}{ending}")
        return replace(data, notes=tuple(notes))


class OptionalInputs(tuple[str, ...]):
    """Names of inputs, of which a table may lack some."""


class TargetSplitter:
    """Splits a table, or each part of one, by the arguments of `split_target`."""

    def __init__(
        self, target: str, inputs: Iterable[str] | None, exclude: Iterable[str], weights: str | None
    ) -> None:
        self._target = target
        self._inputs = None if inputs is None else _as_names(inputs)
        self._exclude = _as_names(exclude)
        self._weights = weights

    def split(self, frame: pd.DataFrame) -> tuple[RegressionData, RowCounts]:
        """Return the usable rows, with their weights as they are, and the counts of the others."""
        target = find_column(frame.columns, self._target)
        weight_column = self._weight_column(frame)
        inputs, notes = self._input_columns(frame, target, weight_column)
        y = target_values(frame[target])
        has_target = np.isfinite(y)
        weights = None if weight_column is None else _weight_values(frame[weight_column], has_target)
        usable = has_target if weights is None else has_target & (weights > 0)
        others = frame.drop(columns=[*inputs, target]).assign(**_index_columns(frame))
        data = RegressionData(frame[inputs], y, target, np.arange(len(y)), tuple(notes), others, weights)
        missing, weightless = np.count_nonzero(~has_target), np.count_nonzero(has_target & ~usable)
        first_missing = tuple(np.flatnonzero(~has_target)[:_LISTED_ROWS].tolist())
        counts = RowCounts(target, weight_column, len(y), missing, weightless, first_missing)
        return data if usable.all() else data.subset(usable), counts

    def _weight_column(self, frame: pd.DataFrame) -> str | None:
        if self._weights == "auto":
            return AREA if AREA in frame.attrs.get("coordinates", ()) and AREA in frame else None
        return None if self._weights is None else find_column(frame.columns, self._weights)

    def _input_columns(
        self, frame: pd.DataFrame, target: str, weight_column: str | None
    ) -> tuple[list[str], list[str]]:
        """Return the inputs' names, and the notes on the columns that are set aside."""
        notes = list(frame.attrs.get("notes", ()))
        inputs = list(frame.columns) if self._inputs is None else _named_inputs(frame, self._inputs, target)
        excluded = {target, weight_column, *_expand_names(frame, self._exclude)}
        if self._inputs is None:
            coordinates = frame.attrs.get("coordinates", ())
            if set_aside := [name for name in coordinates if name not in {*excluded, AREA}]:
                notes.append(f"Set aside {listed(set_aside)}: coordinates (name them as inputs to use them).")
            excluded.update(coordinates)
        inputs = [name for name in inputs if name not in excluded]
        if not inputs:
            raise InputError(f"No column is left to predict {target!r} from. Add inputs, or exclude fewer.")
        return inputs, notes


def split_target(
    table: Any,
    target: str,
    inputs: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    weights: str | None = "auto",
) -> RegressionData:
    """Choose the target and the inputs.

    Args:
        inputs: Columns, or profiles such as "rh" for rh_850 and the like. By default, all but the target
            and a grid's coordinates.
        exclude: Columns or profiles to leave out.
        weights: The column of row weights. "auto" takes the cells' areas if the table came from a grid.
    """
    data, counts = TargetSplitter(target, inputs, exclude, weights).split(read_table(table, [str(target)]))
    counts.check()
    return counts.annotate(data.normalise_weights())


def target_values(column: pd.Series) -> Array:
    """Return a target as numbers, with 1 for yes and 0 for no."""
    if not holds_numbers(column):
        answers = pd.Series(as_labels(column)).str.lower()
        if (answers.isin(["yes", "no"]) | column.isna().to_numpy()).all():
            return answers.map({"yes": 1.0, "no": 0.0}).to_numpy(np.float64)
    return as_numbers(column)


def listed_rows(rows: Array) -> str:
    """Name rows by their positions, counting from 1 as errors do."""
    return f"row{'s' * (len(rows) > 1)} {listed((np.sort(rows) + 1).tolist(), _LISTED_ROWS)}"


def _as_names(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    return names if isinstance(names, OptionalInputs) else tuple(names)


def _named_inputs(frame: pd.DataFrame, names: Sequence[str], target: str) -> list[str]:
    if isinstance(names, OptionalInputs):
        names = [name for name in names if match_column(frame.columns, name) not in (None, target)]
    inputs = _expand_names(frame, names)
    if target in inputs:
        raise InputError(f"{target!r} is both the target and an input. Take it out of the inputs.")
    return inputs


def _expand_names(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return the column for each name, or all its levels if it names a profile."""
    columns = []
    for name in names:
        if (column := match_column(frame.columns, name)) is not None:
            columns.append(column)
        else:
            levels = frame.filter(regex=rf"^{re.escape(str(name).strip())}_[^\W\d_]*\d[\d.]*$").columns
            columns += list(levels) or [find_column(frame.columns, name)]
    return list(dict.fromkeys(columns))


def _index_columns(frame: pd.DataFrame) -> dict[str, Array]:
    """The index's times and named levels, which may say when and where each row is."""
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    named = {str(level.name or "index"): level for level in levels if level.name or level.dtype.kind == "M"}
    return {name: level.array for name, level in named.items() if name not in frame}


def _weight_values(column: pd.Series, has_target: Array) -> Array:
    weights = as_numbers(column)
    if not (np.isfinite(weights) & (weights >= 0))[has_target].all():
        raise _weights_error(column.name)
    return weights


def _weights_error(name: object) -> InputError:
    return InputError(f"The weights in {name!r} must be finite, ≥ 0 and not all 0. Correct them.")
