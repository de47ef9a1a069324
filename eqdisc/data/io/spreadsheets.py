"""Excel sheets, and the tidying that any table which people have typed needs."""

from pathlib import Path

import pandas as pd

from eqdisc.data.io.headers import HEAD_ROWS, Header, classify, find_header
from eqdisc.data.numerals import is_percentage, mixes_percentages, normalise, parse_numbers
from eqdisc.errors import InputError

# Fewer than pandas takes by default: "None" is often a real label.
GAPS = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A", "null", "NULL"]


def read_excel(path: Path) -> pd.DataFrame:
    """Read the one sheet of a workbook that holds data."""
    with pd.ExcelFile(path, engine="calamine") as book:
        heads = {
            name: book.parse(name, header=None, nrows=HEAD_ROWS, dtype=object, keep_default_na=False)
            for name in book.sheet_names
        }
        filled = [name for name, head in heads.items() if min(head.shape) > 1] or book.sheet_names[:1]
        if len(filled) > 1:
            raise InputError(f"{path} has several sheets with data: {filled}. Save the one you want alone.")
        lines = heads[filled[0]].astype("string").fillna("").to_numpy().tolist()
        header = find_header(classify(dict(enumerate(lines))), path)
        # As objects, since pandas would cut the digits of numbers that are stored as text.
        frame = book.parse(
            filled[0], header=None, skiprows=header.start, dtype=object, keep_default_na=False, na_values=GAPS
        )
    return tidy(frame.infer_objects(), header, path)


def tidy(frame: pd.DataFrame, header: Header, path: Path) -> pd.DataFrame:
    """Name the columns and read their numbers. Drop empty rows and empty nameless columns."""
    names, units = dict(enumerate(header.names)), dict(header.units)
    for j, cells in frame.items():
        if cells.dtype.kind == "O" and (numbers := _spelled_numbers(cells)) is not None:
            frame[j] = numbers
            if is_percentage(normalise(cells)).any():
                units[j] = "1"
    frame = frame.drop(columns=[j for j, cells in frame.items() if not names.get(j) and cells.isna().all()])
    frame = frame.rename(columns=lambda j: names.get(j) or f"Unnamed: {j}")
    frame = frame.dropna(how="all").reset_index(drop=True)
    if len(frame) > 1 and not frame.columns.has_duplicates:
        _refuse_totals(frame, path)
    if by_name := {names[j]: unit for j, unit in units.items() if unit and names.get(j)}:
        frame.attrs["units"] = by_name
    if header.notes:
        frame.attrs["notes"] = list(header.notes)
    return frame


def _spelled_numbers(cells: pd.Series) -> pd.Series | None:
    """Return a column of text as numbers, if each cell is one or a gap."""
    # The first cells are enough to rule out labels.
    for text in map(normalise, (cells.iloc[:HEAD_ROWS], cells)):
        numbers = parse_numbers(text)
        if numbers.count() < text.count():
            return None
    return numbers if numbers.count() and not mixes_percentages(text, numbers) else None


def _refuse_totals(frame: pd.DataFrame, path: Path) -> None:
    last = frame.iloc[-1].astype("string").str.strip(" :").str.lower()
    for name in last.index[last.isin(["total", "totals", "grand total", "sum", "mean", "average"])]:
        if (frame[name] == frame[name].iloc[-1]).sum() == 1:
            raise InputError(f"The last row of {path} is a summary ({frame[name].iloc[-1]!r}). Delete it.")
