"""Delimited text, as people and programs save it."""

import csv
import io
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle

from eqdisc.data.cells import holds_dates
from eqdisc.data.io.headers import HEAD_ROWS, Header, Row, classify, find_header
from eqdisc.data.io.spreadsheets import GAPS, tidy
from eqdisc.data.numerals import normalise, parse_numbers
from eqdisc.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Lines that are enough to see the separator.
_SAMPLE_LINES = 8
# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
_COMMENT = r" *#(?!N/A|[A-Z/0]+[!?])"
# A line, which a quoted cell may carry on past a line end.
_RECORD = re.compile(
    rf'^(?:{_COMMENT}.*|(?:(?<![^,;\t| \n])(?:"[^"]*")+(?![^,;\t| \n])|[^"\n]+|")*)', re.MULTILINE
)
# Spaces within a number, as in 3.55 ± 0.1 and 36 %.
_INNER_SPACES = re.compile(
    r"(?<=\d) +(?=%\s)|(?<=[\d%]) +(?=(?:±|\+/?-) *\d)|(?:(?<=±)|(?<=\+-)|(?<=\+/-)) +"
)
_MAYBE_THOUSANDS = r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*"


def read_delimited(path: Path) -> pd.DataFrame:
    """Read text with a header, separated by commas, semicolons, tabs, bars or spaces."""
    text = _read_text(path)
    lines, comments = _head(text)
    separator = _detect_separator(list(lines.values()), list(comments.values()))
    if separator == " " and any(map(_INNER_SPACES.search, (f"{line} " for line in lines.values()))):
        text = _INNER_SPACES.sub("", text + "\n")
        lines, comments = _head(text)
    rows = classify({index: _split(line, separator) for index, line in lines.items()})
    # NumPy writes the header as it was typed, whatever parts the numbers.
    is_bare = bool(rows) and not rows[0].texts
    remarks = classify(
        {
            index: line.replace(",", " ").split()
            if is_bare and separator not in line
            else _split(line, separator)
            for index, line in comments.items()
        }
    )
    header = find_header(rows, path, remarks)
    data = [row for row in rows if row.index >= header.start]
    has_row_names = bool(data) and _has_row_names(header, data, lines[data[0].index], separator)
    if has_row_names:
        header = replace(header, names=["", *header.names], units={})
    content = _data_lines(text, header, data, separator).encode()
    del text
    read = partial(_read_cells, content, separator, len(header.names))
    if separator == " ":
        _check_widths([row.cells for row in data], header, path)
    frame = read(".")
    if separator == " " and frame.iloc[:, -1].isna().any():
        # pandas pads a short line at its end, wherever the cell is missing.
        _check_widths([_split(line, " ") for line in content.decode().split("\n")], header, path)
    if separator != ",":
        frame = _with_decimal_commas(frame, read, path, separator)
    frame = tidy(frame, header, path)
    return frame.iloc[:, 1:] if has_row_names and not holds_dates(frame.iloc[:, 0]) else frame


def _read_text(path: Path) -> str:
    import chardet

    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        content = opened.handle.read()
    encoding = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    return io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8").read()


def _head(text: str) -> tuple[dict[int, str], dict[int, str]]:
    """Return the first lines that are neither blank nor comments, and the last comments up to there."""
    lines: dict[int, str] = {}
    comments: dict[int, str] = {}
    for index, match in enumerate(_RECORD.finditer(text)):
        if match[0].strip():
            (comments if re.match(_COMMENT, match[0]) else lines)[index] = match[0]
        if len(lines) == HEAD_ROWS:
            break
    if len(lines) < 2:
        # The rows themselves start with the sign, as labels such as #12 do.
        labelled = (item for item in comments.items() if item[0] > min(lines, default=-1))
        lines |= islice((item for item in labelled if re.match(r" *#\S", item[1])), HEAD_ROWS)
    first = min(lines, default=0)
    near = [index for index in comments if index <= first + HEAD_ROWS and index not in lines][
        -2 * HEAD_ROWS :
    ]
    # A lone sign before a separator is the name of a column.
    return lines, {index: re.sub(r"^ *#+(?![,;|]) *", "", comments[index]) for index in near}


def _split(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _detect_separator(lines: list[str], comments: list[str]) -> str:
    sample = "\n".join(lines[1:][-_SAMPLE_LINES:] or lines) + "\n"
    unquoted = re.sub(r'"[^"\n]*"', "q", sample)
    # Commas that part the cells also part their names, and so do not all stand between digits.
    has_commas = re.search(r"(?<!\d),|,(?!\d)", "\n".join([*lines, *comments]))
    separators = [separator for separator in (",;\t|" if has_commas else ";\t|") if separator in unquoted]
    if len(separators) > 1:
        from clevercsv import Detector

        dialect = Detector().detect(sample, delimiters=separators)
        return dialect.delimiter if dialect and dialect.delimiter else separators[0]
    # Spaces part the cells only where nothing else does, and a single column has no separator at all.
    spaced = re.search(r"\d +\S|\S +[-+.]?\d", unquoted)
    return separators[0] if separators else " " if spaced else ","


def _has_row_names(header: Header, data: list[Row], line: str, separator: str) -> bool:
    """Say whether each row starts with a name of its own that has no header, as R's write.table has it."""
    if {len(row.cells) for row in data} != {len(header.names) + 1} or not any(row.cells[-1] for row in data):
        return False
    names = [row.cells[0] for row in data]
    if len(set(names)) < len(names):
        return False
    if line.lstrip().startswith('"') or not any(re.match(r"[-+.]?\d", name) for name in names):
        return True
    # Bare numbers may instead be what comes before a decimal comma, or before a spaced unit.
    is_cut = separator == "," or (separator == " " and names[0] != "1" and 1 in data[0].texts)
    return not is_cut and all(name.isdecimal() for name in names)


def _data_lines(text: str, header: Header, data: list[Row], separator: str) -> str:
    """Return the text with the header and the comments blank, so that errors name the true lines."""
    start = next((line.start() for line in islice(_RECORD.finditer(text), header.start, None)), len(text))
    texts = pd.Series([row.cells[0] for row in data if 0 in row.texts], dtype=object)
    starts_with_labels = 2 * len(texts) > len(data) and not holds_dates(texts)
    pieces, quotes, counted = ["\n" * header.start], 0, start
    for match in re.compile(rf"\n{_COMMENT}.*").finditer(text, max(start - 1, 0)):
        line = match[0].strip()
        is_row = starts_with_labels and line[1:2] != " " and len(_split(line, separator)) == len(header.names)
        # A quoted cell may span lines.
        quotes, counted = quotes + text.count('"', counted, match.start()), match.start()
        if not is_row and quotes % 2 == 0:
            pieces.append(text[start : match.start() + 1])
            start = counted = match.end()
    return "".join([*pieces, text[start:]])


def _read_cells(content: bytes, separator: str, width: int, decimal: str) -> pd.DataFrame:
    with warnings.catch_warnings():
        # pandas only warns when it cuts off cells that have no header.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        return pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            decimal=decimal,
            skipinitialspace=True,
            index_col=False,
            keep_default_na=False,
            na_values=GAPS,
            low_memory=False,
            # The default keeps 17 digits, and counts leading zeros among them.
            float_precision="round_trip",
        )


def _check_widths(rows: list[list[str]], header: Header, path: Path) -> None:
    if any(len(cells) not in (0, len(header.names)) for cells in rows):
        raise InputError(
            f"The lines of {path} differ in their number of cells. Separate the cells by commas."
        )


def _with_decimal_commas(
    frame: pd.DataFrame, read: Callable[[str], pd.DataFrame], path: Path, separator: str
) -> pd.DataFrame:
    """Read the file again with decimal commas, if it has them and nothing speaks against it."""
    commas = _numbers_with(",", frame)
    if not commas:
        return frame
    cells = pd.concat(commas.values())
    if separator != ";" and cells.str.fullmatch(_MAYBE_THOUSANDS).all():
        raise InputError(
            f"In {path}, the comma in {cells.iloc[0]!r} could mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    frame = read(",")
    if points := _numbers_with(".", frame):
        point = next(iter(points.values())).iloc[0]
        raise InputError(
            f"{path} has numbers with a comma ({cells.iloc[0]!r}) and with a point ({point!r}), so "
            "one may mark thousands. Save them with one decimal mark and no thousands separator."
        )
    # pandas reads only columns of plain numbers, and leaves 36,5% as it is.
    for j, numbers in _numbers_with(",", frame).items():
        frame.loc[numbers.index, j] = numbers.mask(
            ~numbers.str.contains(r"\."), numbers.str.replace(",", ".")
        )
    return frame


def _numbers_with(mark: str, frame: pd.DataFrame) -> dict[int, pd.Series]:
    """Return, by column, the text cells that are numbers with this decimal mark."""
    found = {}
    for j, column in frame.items():
        if column.dtype.kind == "O":
            text = column.dropna().astype(str)
            text = text[text.str.contains(rf"\d{re.escape(mark)}\d")]
            # Any points before a decimal comma mark thousands.
            spelled = text if mark == "." else text.str.replace(".", "").str.replace(",", ".")
            found[j] = text[parse_numbers(normalise(spelled)).notna()]
    return {j: cells for j, cells in found.items() if len(cells)}
