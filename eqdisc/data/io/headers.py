"""Find the names and the units among the first rows of a sheet or a text file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import median_high

import pandas as pd

from eqdisc.data.numerals import is_number_like, normalise, parse_numbers
from eqdisc.errors import InputError
from eqdisc.names import listed
from eqdisc.units.system import has_unusual_prefix, read_unit

# Rows that are enough to get past a title, and to see what each column holds.
HEAD_ROWS = 60
_BRACKETED = re.compile(r"\[(.*)\]|\(([^()]*)\)")


@dataclass(frozen=True)
class Row:
    """The cells of the line `index`, which counts from 0, and which of them are numbers and which gaps."""

    index: int
    cells: list[str]
    numbers: frozenset[int]
    gaps: frozenset[int]

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def texts(self) -> set[int]:
        return set(range(len(self.cells))) - self.numbers - self.gaps


@dataclass(frozen=True)
class Header:
    """The columns' names, their units by position, and the index of the line on which the data start."""

    names: list[str]
    start: int
    units: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def classify(lines: dict[int, list[str]]) -> list[Row]:
    """Return the rows that are not empty, from each line's cells by its index."""
    lines = {index: [cell.strip() for cell in cells] for index, cells in lines.items()}
    text = normalise(pd.Series([cell for cells in lines.values() for cell in cells], dtype=object))
    # A comma may mark decimals or thousands.
    is_number = text.str.fullmatch(r"[-+]?[\d.,]*\d(?:e[-+]?\d+)?", na=False).to_numpy(bool, copy=True)
    is_number[~is_number] = parse_numbers(text[~is_number].str.replace(",", ".")).notna()
    kinds = zip(is_number.tolist(), text.isna().tolist(), strict=True)
    rows = []
    for index, cells in lines.items():
        found = list(enumerate(islice(kinds, len(cells))))
        numbers, gaps = (frozenset(j for j, kind in found if kind[k]) for k in (0, 1))
        rows.append(Row(index, cells, numbers, gaps))
    return [row for row in rows if row.filled]


def find_header(rows: Sequence[Row], path: Path, comments: Sequence[Row] = ()) -> Header:
    """Return the first row about as full as the data below it, or else the comment that names the columns."""
    if not rows:
        raise InputError(f"{path} is empty. Export it again.")
    usual_width = median_high(row.filled for row in rows)
    full = [row for row in rows if row.filled >= max(usual_width - 1, min(usual_width, 2))]
    # A title may split into as many cells as a narrow table has; the header is the widest row above numbers.
    data = next((row for row in full if 2 * len(row.numbers) >= row.filled), full[0])
    above = [row for row in full if row.index < data.index and not row.numbers]
    names = max(above, key=lambda row: row.filled, default=full[0])
    below = [row for row in rows if row.index > names.index]
    if names.numbers and (not below or names.texts <= set().union(*(row.texts for row in below))):
        if header := _commented_header(comments, names):
            return header
        if len(names.numbers) == names.filled:
            raise InputError(
                f"{path} has no header: line {names.index + 1} holds numbers. Add a line of column names."
            )
    # A title stands further from the next row than the rows stand from each other.
    while len(below) > 1 and below[0] in above and below[0].filled == names.filled:
        if below[0].index - names.index <= below[1].index - below[0].index:
            break
        names, *below = below
    if len(below) > 1 and (units := _units(below[0], below[1:])):
        line = below[0].index + 1
        note = f"Read line {line} of {path.name} as units, not as data: {listed(list(units.values()))}."
        return Header(names.cells, line, units, (note,) if below[0].numbers else ())
    remarks = [row for row in comments if row.index == names.index + 1 and len(row.cells) == len(names.cells)]
    units = _units(remarks[0], below) if remarks and _says_units(remarks[0]) else {}
    return Header(names.cells, names.index + 1, units)


def _commented_header(comments: Sequence[Row], data: Row) -> Header | None:
    """Return the last comment above the data that has a name for each column, as NumPy writes it."""
    candidates = [
        row
        for row in comments
        if row.index < data.index
        and len(row.cells) == len(data.cells)
        and any(character.isalpha() for j in row.texts for character in row.cells[j])
    ]
    if not candidates:
        return None
    *earlier, last = candidates
    if earlier and _says_units(last):
        return Header(earlier[-1].cells, data.index, _units(last, [data]))
    return Header(last.cells, data.index)


def _units(row: Row, data: Sequence[Row]) -> dict[int, str]:
    """Return what a row says above each column of numbers, if it says units and is no row of data."""
    if not row.texts:
        return {}
    numeric = [
        j
        for j in sorted(row.texts | row.numbers)
        if sum(j in other.numbers for other in data) > sum(j in other.texts for other in data)
    ]
    if any(j in row.numbers and row.cells[j] != "1" for j in numeric):
        return {}
    words = pd.Series([row.cells[j] for j in numeric if j in row.texts], dtype=object)
    units = set(filter(_is_unit, words[~is_number_like(normalise(words))]))
    if row.numbers:
        # This may be data with a remark such as "nd", which to pint is a nanoday.
        remarks = {other.cells[j] for other in data for j in other.texts.intersection(numeric)}
        units = {unit for unit in units - remarks if not has_unusual_prefix(unit)}
    if not units:
        return {}
    return {j: _unbracketed(row.cells[j]) for j in numeric}


def _says_units(comment: Row) -> bool:
    """Say whether a comment holds only units. Single letters, such as L and T, are as likely to be names."""
    words = [comment.cells[j] for j in comment.texts]
    return any(len(word) > 1 for word in words) and all(map(_is_unit, words))


def _unbracketed(cell: str) -> str:
    unit = cell[1:-1].strip() if _BRACKETED.fullmatch(cell) else cell
    return "" if unit == "-" else unit


def _is_unit(cell: str) -> bool:
    if _BRACKETED.fullmatch(cell):
        return True
    try:
        read_unit(cell)
    except InputError:
        return False
    return True
