"""Split a table into its inputs and its target."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_labels, as_numbers, holds_numbers, suspected_fills
from eqdisc.data.grids import AREA
from eqdisc.data.names import find_column, listed, match_column
from eqdisc.data.tables import read_table
from eqdisc.errors import InputError


@dataclass(frozen=True)
class Labelled:
    """The rows that have a target.

    Attributes:
        inputs: The input columns, as they came.
        y: The target, finite, shape (rows,).
        target: The target's name, as the table spells it.
        rows: The position of each row in the whole table.
        notes: What was set aside, in sentences.
        others: The table's remaining columns, where times, places and groups may be.
        weights: How much each row counts, with mean 1, or None if all count alike.
    """

    inputs: pd.DataFrame
    y: Array
    target: str
    rows: Array
    notes: tuple[str, ...]
    others: pd.DataFrame
    weights: Array | None

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every column but the target."""
        return pd.concat([self.others, self.inputs], axis=1)

    def take(self, rows: Array) -> "Labelled":
        """Return these rows alone, by position or by mask."""
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        frames = {"inputs": self.inputs.iloc[rows], "others": self.others.iloc[rows]}
        return replace(self, y=self.y[rows], rows=self.rows[rows], weights=weights, **frames)


def split_target(
    table: Any,
    target: str,
    inputs: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    weights: str | None = "auto",
) -> Labelled:
    """Choose the target and the inputs.

    Args:
        inputs: Columns, or profiles such as "rh" for rh_850 and the like. By default, all but the target
            and a grid's coordinates.
        exclude: Columns or profiles to leave out.
        weights: The column of row weights. "auto" takes the cells' areas if the table came from a grid.
    """
    frame = read_table(table, [str(target)])
    target = find_column(frame.columns, target)
    notes, coordinates = list(frame.attrs.get("notes", ())), frame.attrs.get("coordinates", ())
    if weights == "auto":
        weights = AREA if AREA in coordinates and AREA in frame else None
    weights = None if weights is None else find_column(frame.columns, weights)
    chosen = list(frame.columns) if inputs is None else _named(frame, inputs)
    if inputs is not None and target in chosen:
        raise InputError(f"{target!r} is both the target and an input. Take it out of the inputs.")
    unwanted = {target, weights, *_named(frame, exclude)}
    if inputs is None and (places := [name for name in coordinates if name not in unwanted and name != AREA]):
        notes.append(f"Set aside {listed(places)}: coordinates (name them as inputs to use them).")
    unwanted.update(coordinates if inputs is None else ())
    chosen = [name for name in chosen if name not in unwanted]
    if not chosen:
        raise InputError(f"No column is left to predict {target!r} from. Add inputs, or exclude fewer.")
    y = target_values(frame[target])
    usable = np.isfinite(y)
    if not usable.any():
        raise InputError(f"Column {target!r} has no finite values. Choose another target.")
    if lost := np.count_nonzero(~usable):
        notes.append(f"Set aside {lost:,} of {len(y):,} rows, where {target!r} is missing or infinite.")
    counts = None if weights is None else _weights(frame[weights], usable)
    if counts is not None:
        idle = np.count_nonzero(usable & (counts == 0))
        notes.append(f"Rows count by {weights!r}" + (f"; set aside {idle:,} where it is 0." if idle else "."))
        usable &= counts > 0
    others = frame.drop(columns=[*chosen, target]).assign(**_index_columns(frame))
    notes += suspected_fills({target: (y[usable].min(), y[usable].max())})
    whole = Labelled(frame[chosen], y, target, np.arange(len(y)), tuple(notes), others, counts)
    return whole if usable.all() and counts is None else whole.take(usable)


def _index_columns(frame: pd.DataFrame) -> dict[str, Array]:
    """The index's times and named levels, which may say when and where each row is."""
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    named = {str(level.name or "index"): level for level in levels if level.name or level.dtype.kind == "M"}
    return {name: level.array for name, level in named.items() if name not in frame}


def _weights(column: pd.Series, usable: Array) -> Array:
    counts = as_numbers(column)
    if not (np.isfinite(counts) & (counts >= 0))[usable].all() or not counts[usable].any():
        raise InputError(f"The weights in {column.name!r} must be finite, ≥ 0 and not all 0. Correct them.")
    return counts


def _named(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    names = [names] if isinstance(names, str) else names
    found = []
    for name in names:
        exact = match_column(frame.columns, name)
        levels = list(frame.filter(regex=rf"^{re.escape(str(name).strip())}_[^\W\d_]*\d[\d.]*$").columns)
        found += [exact] if exact is not None else levels or [find_column(frame.columns, name)]
    return list(dict.fromkeys(found))


def target_values(column: pd.Series) -> Array:
    """Numbers, or 1 for yes and 0 for no."""
    if not holds_numbers(column):
        answers = pd.Series(as_labels(column)).str.lower()
        if (answers.isin(["yes", "no"]) | column.isna().to_numpy()).all():
            return answers.map({"yes": 1.0, "no": 0.0}).to_numpy(np.float64)
    return as_numbers(column)
