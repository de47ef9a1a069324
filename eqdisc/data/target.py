"""Split a table into its inputs and its target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_labels, as_numbers, holds_numbers
from eqdisc.data.names import find_column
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
    """

    inputs: pd.DataFrame
    y: Array
    target: str
    rows: Array
    notes: tuple[str, ...]


def split_target(
    table: Any, target: str, inputs: Iterable[str] | None = None, exclude: Iterable[str] = ()
) -> Labelled:
    """Choose the target and the inputs: those named, or else all other columns, less the excluded."""
    frame = read_table(table)
    target = find_column(frame.columns, target)
    chosen = list(frame.columns) if inputs is None else _named(frame, inputs)
    if inputs is not None and target in chosen:
        raise InputError(f"{target!r} is both the target and an input. Take it out of the inputs.")
    unwanted = {target, *_named(frame, exclude)}
    chosen = [name for name in chosen if name not in unwanted]
    if not chosen:
        raise InputError(f"No column is left to predict {target!r} from. Add inputs, or exclude fewer.")
    y = _target_values(frame[target])
    rows = np.flatnonzero(np.isfinite(y))
    if not len(rows):
        raise InputError(f"Column {target!r} has no finite values. Choose another target.")
    if len(rows) == len(y):
        return Labelled(frame[chosen], y, target, rows, ())
    note = f"Set aside {len(y) - len(rows):,} of {len(y):,} rows, where {target!r} is missing or infinite."
    return Labelled(frame[chosen].iloc[rows], y[rows], target, rows, (note,))


def _named(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    names = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(find_column(frame.columns, name) for name in names))


def _target_values(column: pd.Series) -> Array:
    """Numbers, or 1 for yes and 0 for no."""
    if not holds_numbers(column):
        answers = pd.Series(as_labels(column)).str.lower()
        if (answers.isin(["yes", "no"]) | column.isna().to_numpy()).all():
            return answers.map({"yes": 1.0, "no": 0.0}).to_numpy(np.float64)
    return as_numbers(column)
