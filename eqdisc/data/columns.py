"""Which columns of a training table are usable inputs, and how each becomes finite numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_labels, as_numbers, holds_dates, holds_numbers
from eqdisc.data.vertical import VerticalInput
from eqdisc.errors import InputError
from eqdisc.names import listed, unique_name

# Scoring pairs is quadratic in the inputs; the widest real tables have a few hundred.
MAX_COLUMNS = 5000
# Each category costs a constant in the equation, so more than this could not be read.
MAX_CATEGORIES = 100
# Rows that are enough for a typical value, and to tell most columns apart.
_SUBSAMPLE_ROWS = 20_000
_IDENTIFIER = re.compile(r"(?i)(.*[ _.])?id|index|row|unnamed: \d+")

# Warnings as the text before a count of rows and after it, so that those of a table's parts add up.
WarningCounts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Roles:
    """What the columns are beyond what their own cells show. By default, nothing more.

    Attributes:
        gap_values: The numbers that stand for a gap in each input that has any.
        labels: The inputs whose numbers label groups.
        set_aside: The columns that are no inputs, each with the reason.
        target_gap_values: The numbers that stand for a gap in the target.
    """

    gap_values: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    set_aside: Mapping[str, str] = field(default_factory=dict)
    target_gap_values: tuple[float, ...] = ()


NO_ROLES = Roles()


@dataclass(frozen=True)
class Column:
    """One column of the encoded matrix.

    Attributes:
        name: Its name in results.
        source: The table's column that it comes from. It differs from `name` only for the 0/1 input
            that marks gaps.
        categories: The labels of the codes 0, 1, …, or None for numbers.
        fill: The number that stands in for a gap: the median in training, unless the gaps told otherwise.
        had_gaps: Whether training saw gaps here.
        lower, upper: The range of its values in training.
        units: Its units, where the table gave them.
        vertical: For an input that is derived from a profile, how.
        gap_values: Numbers that stand for a gap in `source`, such as −999. They count as NaN does.
        imputations: Equally likely values behind a gap, if rows with gaps were left out of the fit.
    """

    name: str
    source: str
    categories: tuple[str, ...] | None = None
    fill: float = 0.0
    had_gaps: bool = False
    lower: float = -np.inf
    upper: float = np.inf
    units: str = ""
    vertical: VerticalInput | None = None
    gap_values: tuple[float, ...] = ()
    imputations: tuple[float, ...] = ()

    @property
    def marks_gaps(self) -> bool:
        """Whether this is 1 where `source` is missing, infinite or one of `gap_values`, and 0 elsewhere."""
        return self.name != self.source

    def encode(self, cells: pd.Series, warnings: WarningCounts) -> Array:
        """Return finite numbers, or category codes with -1 for a label that training did not see."""
        if self.categories is not None:
            codes = as_labels(cells).set_categories(self.categories).codes
            if unseen := np.count_nonzero(codes < 0):
                warnings["", f" rows have a category of {self.name!r} that training did not see."] = unseen
            return codes
        values = as_numbers(cells)
        known = is_known(values, self.gap_values)
        if self.marks_gaps:
            return ~known
        if known.all():
            return values
        if not self.had_gaps:
            before = f"{self.name!r} is missing or infinite in "
            after = f" rows, unlike those that were fitted. They take the value {self.fill:.6g}."
            warnings[before, after] = np.count_nonzero(~known)
        return np.where(known, values, self.fill)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Column":
        """Undo `dataclasses.asdict`."""
        return cls(
            str(state["name"]),
            str(state["source"]),
            None if state["categories"] is None else tuple(state["categories"]),
            float(state["fill"]),
            bool(state["had_gaps"]),
            float(state["lower"]),
            float(state["upper"]),
            str(state["units"]),
            state["vertical"] and VerticalInput.from_json(state["vertical"]),
            tuple(map(float, state.get("gap_values", ()))),
            tuple(map(float, state.get("imputations", ()))),
        )


def is_known(values: Array, gap_values: tuple[float, ...]) -> Array:
    """Mark the numbers that are no gap."""
    return np.isfinite(values) & ~np.isin(values, gap_values) if gap_values else np.isfinite(values)


def check_width(inputs: pd.DataFrame) -> None:
    """Refuse a table of more than `MAX_COLUMNS` inputs."""
    if (count := inputs.shape[1]) > MAX_COLUMNS:
        raise InputError(f"The table has {count:,} columns; the limit is {MAX_COLUMNS:,}. Name the inputs.")


def infer_columns(
    frame: pd.DataFrame, units: Mapping[str, str], roles: Roles = NO_ROLES
) -> tuple[list[Column], list[str]]:
    """Return the encoded columns, and notes. Dates, identifiers, constants and copies are set aside."""

    def encode(column: Column) -> Array:
        return column.encode(frame[column.source], WarningCounts())

    columns: list[Column] = []
    set_aside: dict[str, list[str]] = defaultdict(list)
    by_hash: dict[int, list[Column]] = defaultdict(list)
    # By name, so that the order of the columns does not decide which of two copies stays.
    for name in sorted(frame.columns, key=lambda name: (len(name), name)):
        if reason := roles.set_aside.get(name) or _reason_to_set_aside(frame[name]):
            set_aside[reason].append(name)
            continue
        for column in _encodings(frame[name], frame.columns, roles):
            values = encode(column)
            bucket = by_hash[hash(_subsample(values).tobytes())]
            is_copy = any(np.array_equal(encode(other), values) for other in bucket)
            lower, upper = float(values.min()), float(values.max())
            if not is_copy and lower < upper:
                bucket.append(column)
                columns.append(replace(column, lower=lower, upper=upper, units=units.get(column.name, "")))
            elif not column.marks_gaps:
                set_aside["the same as another column" if is_copy else "constant"].append(name)
    columns.sort(key=lambda column: (column.marks_gaps, frame.columns.get_loc(column.source)))
    return columns, _notes(columns, set_aside)


def _reason_to_set_aside(cells: pd.Series) -> str | None:
    if holds_dates(cells):
        return "dates or times (add a numeric column, such as the day of the year, to use them)"
    if holds_numbers(cells):
        if _IDENTIFIER.fullmatch(str(cells.name)) and cells.is_unique and not (as_numbers(cells) % 1).any():
            return "an identifier"
        return None
    labels = len(as_labels(cells).categories)
    if labels == len(cells) > 1:
        return "an identifier"
    return f"text with over {MAX_CATEGORIES} different values" if labels > MAX_CATEGORIES else None


def _encodings(cells: pd.Series, taken: pd.Index, roles: Roles) -> Iterator[Column]:
    """Yield a column as categories or as numbers, and then the marker of its gaps if numbers have any."""
    name = str(cells.name)
    if name in roles.labels or not holds_numbers(cells):
        yield Column(name, name, tuple(as_labels(cells).categories))
        return
    column, values = Column(name, name, gap_values=roles.gap_values.get(name, ())), as_numbers(cells)
    if (known := is_known(values, column.gap_values)).all():
        yield replace(column, fill=float(np.median(_subsample(values))))
        return
    yield replace(column, fill=float(np.median(values[known])) if known.any() else 0.0, had_gaps=True)
    yield replace(column, name=unique_name(f"{name}_missing", taken))


def _subsample(values: Array) -> Array:
    return values[:: 1 + len(values) // _SUBSAMPLE_ROWS]


def _notes(columns: list[Column], set_aside: Mapping[str, list[str]]) -> list[str]:
    notes = [f"Set aside {listed(names, MAX_COLUMNS)}: {reason}." for reason, names in set_aside.items()]
    notes += [
        f"In {column.name!r}, {' or '.join(f'{value:g}' for value in column.gap_values)} stands for a gap."
        for column in columns
        if column.gap_values and not column.marks_gaps
    ]
    if categorical := [column.name for column in columns if column.categories]:
        notes.append(f"Read as categories: {listed(categorical, MAX_COLUMNS)}.")
    if filled := [column.name for column in columns if column.had_gaps]:
        notes.append(
            f"A gap or infinity in {listed(filled, MAX_COLUMNS)} takes the column's median, "
            "and sets an input NAME_missing to 1."
        )
    return notes
