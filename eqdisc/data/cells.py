"""What a column's cells hold: numbers, labels or dates, and which columns say when and where a row is."""

import warnings

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.numerals import is_number_like, is_percentage, mixes_percentages, normalise, parse_numbers
from eqdisc.errors import InputError

_MISSING_LABEL = "(missing)"
_DATE_LIKE = r"\d+\W+\w+\W+\d+|[^\W\d]{3,}\W+\d+\W+\d+|\d{4}-\d\d$|\d:\d\d"
# Such as 1,234.5 or 1.234,5, in which pandas would find a date.
_GROUPED_NUMBER = r"[-\d ]*([,.']\d{3})*[.,]?\d*(?<!-\d\d)"
# Distinct values that are enough to tell what a column of text holds.
_MAX_DISTINCT = 200


def as_numbers(column: pd.Series) -> Array:
    """Return a column as float64, with NaN for gaps. A cell that is not a number is an error."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64)
    text = normalise(column)
    numbers = parse_numbers(text.replace({"true": "1", "false": "0"}))
    invalid = np.flatnonzero(numbers.isna() & text.notna())
    if len(invalid):
        first = invalid[0]
        raise InputError(
            f"Column {column.name!r} should hold numbers, but {len(invalid):,} of its cells do not (the "
            f"first is {str(column.iloc[first])[:40]!r}, in row {first + 1}). Write them as plain numbers "
            "such as -1234.5, leave them empty, or exclude the column."
        )
    if mixes_percentages(text, numbers):
        bare = np.flatnonzero((numbers.abs() > 0) & ~is_percentage(text))[0]
        raise InputError(
            f"Column {column.name!r} has numbers with a percent sign and without (the first is "
            f"{str(column.iloc[bare])[:40]!r}, in row {bare + 1}). Write them all in one way."
        )
    return numbers.to_numpy(np.float64)


def as_labels(column: pd.Series) -> pd.Categorical:
    """Return each cell as a label. Stray spaces do not count, and 1 and 1.0 are the same."""
    codes, values = pd.factorize(column)
    texts = [*map(_label_text, values), _MISSING_LABEL]
    labels, merged = np.unique(np.array(texts, dtype=object), return_inverse=True)
    return pd.Categorical.from_codes(merged[codes], labels).remove_unused_categories()


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is meant as numbers, even if some cells are misspelled."""
    if column.dtype.kind in "biufmc":
        return True
    if isinstance(column.dtype, pd.CategoricalDtype) or holds_dates(column):
        return False
    text = _distinct_texts(column)
    return text.empty or (is_number_like(text) | text.isin(["true", "false"])).mean() > 0.5


def holds_dates(column: pd.Series) -> bool:
    """Whether a column holds dates or times, in any spelling."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind == "M" or _is_date_name(column.name)
    text = _distinct_texts(column)
    date_like = text[
        text.str.contains(_DATE_LIKE) & ~text.str.fullmatch(_GROUPED_NUMBER) & parse_numbers(text).isna()
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dates = pd.to_datetime(date_like.str.upper(), errors="coerce", format="mixed", utc=True)
    return dates.notna().sum() > len(text) / 2


def time_column(table: pd.DataFrame) -> str | None:
    """Return the column of dates or times that changes most, or a grid's time coordinate.

    A plain table's numeric "time" is not one: it is usually the variable that the law is in.
    """
    grid_times = [
        name for name in table.attrs.get("coordinates", ()) if "time" in name.lower() and name in table
    ]
    dated = [name for name, cells in table.select_dtypes(exclude="number").items() if holds_dates(cells)]
    return max(
        [*grid_times, *dated, *filter(_is_date_name, table.columns)],
        key=lambda name: table[name].nunique(),
        default=None,
    )


def time_order(times: pd.Series) -> Array:
    """Number the distinct times from 0, earliest first. A row without one gets -1."""
    codes, distinct = pd.factorize(times)
    if len(distinct) and isinstance(distinct[0], str):
        distinct = _parse_dates(pd.Series(distinct, name=times.name).str.strip())
    return np.append(pd.factorize(distinct, sort=True)[0], -1)[codes]


def lat_lon(table: pd.DataFrame) -> tuple[Array, Array] | None:
    """Return each row's latitude and longitude, if the table has them."""
    latitude = _coordinate(table, ("lat", "latitude"))
    if latitude is None:
        return None
    longitude = _coordinate(table, ("lon", "long", "longitude"))
    return None if longitude is None else (latitude, longitude)


def _is_date_name(name: object) -> bool:
    """Whether numbers under this name are dates, as a spreadsheet's 45000 or as 20240131."""
    return str(name).strip().lower() in ("date", "datetime")


def _label_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return " ".join(str(value).split()) or _MISSING_LABEL


def _distinct_texts(column: pd.Series) -> pd.Series:
    return normalise(pd.Series(column.dropna().astype(str).unique()[:_MAX_DISTINCT], dtype=object)).dropna()


def _parse_dates(text: pd.Series) -> pd.Series:
    """Read dates in the one order of day and month that suits them all."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        readings = [pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)]
        if readings[0].isna().mean() > 0.5:
            readings = [
                pd.to_datetime(text, dayfirst=first, errors="coerce", utc=True) for first in (False, True)
            ]
    best = [dates for dates in readings if dates.count() == max(other.count() for other in readings)]
    if not best[0].rank().equals(best[-1].rank()):
        raise InputError(
            f"The dates in {text.name!r}, such as {text.iloc[-1]!r}, could have the day or the month first. "
            "Write them as 2024-01-31, or hold out rows by 'random' or by a column of groups."
        )
    return best[0]


def _coordinate(table: pd.DataFrame, spellings: tuple[str, ...]) -> Array | None:
    """Return the first numeric column of such a name, with NaN for gaps, unless it is all gaps."""
    for name in table.columns:
        if name.strip().lower() in spellings and holds_numbers(table[name]):
            values = as_numbers(table[name])
            finite = np.isfinite(values)
            return np.where(finite, values, np.nan) if finite.any() else None
    return None
