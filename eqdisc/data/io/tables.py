"""Read any kind of table whole, as a DataFrame, and write one in the format that a file's name asks for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from eqdisc.data.io.delimited import read_delimited
from eqdisc.data.io.files import EXCEL_SUFFIXES, PARQUET_SUFFIXES, expand_paths, table_errors
from eqdisc.data.io.flattening import flatten, row_dims
from eqdisc.data.io.grids import is_grid, load_grid
from eqdisc.data.io.spreadsheets import read_excel
from eqdisc.errors import InputError
from eqdisc.names import listed, match_column
from eqdisc.parallel import cluster
from eqdisc.progress import printable
from eqdisc.units.conversion import are_fractions

# What Dask and Arrow call an index that has no name.
_PLACEHOLDER = re.compile(r"__\w+__")
# A spreadsheet runs a cell of text that starts with one of these, unless a quote comes first.
_FORMULA_START = r"^(\s*[=+\-@])"
# Text takes several times the memory of its numbers, so it is made this many lines at a time.
_LINES = 100_000


def read_table(source: Any, needs: Iterable[str] = ()) -> pd.DataFrame:
    """Return a table whose columns have distinct text names. Each named level of its index is one of them.

    Args:
        source: A pandas or Dask DataFrame, an xarray Dataset, a dict of columns, an array (its columns become
            x0, x1, …), or the path, pattern or list of CSV, TSV, Parquet, Excel, NetCDF or Zarr files.
        needs: Columns that will be used. In gridded data, their dimensions decide what a row is.
    """
    if is_grid(source):
        grid = load_grid(source)
        return flatten(grid, row_dims(grid, list(needs)))
    paths = expand_paths(source)
    frame = _read_files(paths) if paths else _as_frame(cluster.compute(source))
    if not all(isinstance(name, str) for name in frame.columns):
        frame = frame.rename(columns=str)
    frame = index_as_columns(frame)
    if frame.columns.has_duplicates:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"More than one column is named {listed(duplicates)}. Give each its own name.")
    return frame


def index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy the named levels of the index to columns, unless a column has that name. Dates stay in the index.

    The copied levels lose their names, so that a column which is then left out does not come back.
    """
    index = frame.index
    named = {i: str(name) for i, name in enumerate(index.names) if name is not None}
    named = {i: name for i, name in named.items() if index.get_level_values(i).dtype.kind != "M"}
    if not named:
        return frame
    frame = frame.rename_axis(index=[None if i in named else name for i, name in enumerate(index.names)])
    for i, name in reversed(named.items()):
        if name not in frame.columns and not _PLACEHOLDER.fullmatch(name):
            frame.insert(0, name, index.get_level_values(i).array)
    return frame


def unmask(values: Any) -> Any:
    """Return a masked array as a plain one with gaps, and anything else as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.names:
        return pd.DataFrame({name: unmask(values[name]) for name in values.dtype.names})
    return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)


def concat_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of the parts of one table. A category stays one, though the parts' labels differ."""
    frame = pd.concat(frames, ignore_index=True)
    categorical = frames[0].select_dtypes("category").columns
    if len(lost := categorical.difference(frame.select_dtypes("category").columns)):
        frame = frame.astype(dict.fromkeys(lost, "category"))
    frame.attrs = frames[0].attrs
    return frame


def align_columns(columns: pd.Index, frame: pd.DataFrame, first: Path, path: Path) -> pd.DataFrame:
    """Return a file's table with the columns of the first file, as that spells and orders them."""
    if frame.columns.equals(columns):
        return frame
    frame.columns = [match_column(columns, name) or name for name in frame.columns]
    if unshared := sorted(set(columns) ^ set(frame.columns)):
        raise InputError(f"{first} and {path} differ in the columns {listed(unshared)}. Make them alike.")
    return frame[columns]


def shared_units(frames: Iterable[pd.DataFrame], paths: Iterable[Path]) -> dict[str, str]:
    """Return the units that the tables of several files give, which must agree."""
    units: dict[str, str] = {}
    for frame, path in zip(frames, paths, strict=True):
        for spelling, unit in frame.attrs.get("units", {}).items():
            name = match_column(frame.columns, spelling) or spelling
            if units.setdefault(name, unit) != unit and not are_fractions(unit, units[name]):
                raise InputError(
                    f"{name!r} is in {unit!r} in {path}, but in {units[name]!r} before. Convert it."
                )
    return units


def _read_files(paths: list[Path]) -> pd.DataFrame:
    """The rows of several files, which must have the same columns."""
    first = _read_file(paths[0])
    others = [align_columns(first.columns, _read_file(path), paths[0], path) for path in paths[1:]]
    if not others:
        return first
    frame = concat_frames([first, *others])
    if any(first.index.get_level_values(i).dtype.kind == "M" for i in range(first.index.nlevels)):
        frame.index = first.index.append([other.index for other in others])
    if units := shared_units([first, *others], paths):
        frame.attrs["units"] = units
    return frame


def _read_file(path: Path) -> pd.DataFrame:
    with table_errors(path):
        suffix = path.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            frame = _read_parquet(path)
        else:
            frame = read_excel(path) if suffix in EXCEL_SUFFIXES else read_delimited(path)
    if frame.empty:
        raise InputError(f"{path} has no rows of data. Export it again.")
    return frame


def _read_parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    # Parquet keeps only the ends of a range, and a folder's rows are no longer in their order.
    if path.is_dir() and isinstance(frame.index, pd.RangeIndex):
        return frame.reset_index(drop=True)
    return index_as_columns(frame)


def _as_frame(data: Any) -> pd.DataFrame:
    """Wrap data that is already in memory. Columns without names become x0, x1, …"""
    try:
        data = unmask(data)
        if isinstance(data, dict):
            data = pd.DataFrame(data)
        elif isinstance(data, pd.Series):
            data = data.to_frame()
        elif hasattr(data, "to_pandas"):
            data = pd.DataFrame(data.to_pandas())
        elif not isinstance(data, pd.DataFrame):
            array = np.asarray([*map(unmask, data)] if isinstance(data, list | tuple) else data)
            if array.ndim != 2 and not array.dtype.names:
                raise ValueError(f"its shape is {array.shape}, not (rows, columns)")
            # Every later step works a column at a time.
            data = pd.DataFrame(np.asfortranarray(array), copy=False).infer_objects()
    except (TypeError, ValueError) as error:
        raise InputError(f"This {type(data).__name__} is not a table: {error}. Pass a DataFrame.") from error
    return data.add_prefix("x") if isinstance(data.columns, pd.RangeIndex) else data


def write_table(table: Any, path: Path) -> None:
    """Write a DataFrame or a Dataset as CSV or TSV, which may be gzipped, as Parquet or as NetCDF."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv", ".txt"):
        with get_handle(path, "w", encoding="utf-8", compression="infer") as opened:
            opened.handle.writelines(to_csv(table, "\t" if suffix == ".tsv" else ","))
    elif path.suffix.lower() == ".parquet":
        _as_rows(table).to_parquet(path, index=False)
    elif path.suffix.lower() == ".nc":
        grid = table.rename_axis("row").to_xarray() if isinstance(table, pd.DataFrame) else table
        try:
            grid.to_netcdf(path, engine="netcdf4")
        except (RuntimeError, ValueError) as error:
            raise InputError(f"NetCDF cannot hold these columns: {error}. Write .csv or .parquet.") from error
    else:
        raise InputError(f"Cannot write a {path.suffix!r} file. End the name in .csv, .tsv, .parquet or .nc.")


def to_csv(table: Any, separator: str = ",") -> Iterator[str]:
    """Yield a DataFrame or a Dataset as delimited text that is safe in a spreadsheet and in a terminal."""
    rows = _as_rows(table)
    header = list(_escape_formulas(rows.columns.to_series()))
    for start in range(0, max(len(rows), 1), _LINES):
        frame = rows.iloc[start : start + _LINES]
        texts = {name: _escape_formulas(cells) for name, cells in frame.items() if cells.dtype.kind == "O"}
        yield pd.DataFrame(dict(frame.items()) | texts).to_csv(
            sep=separator, index=False, header=header if start == 0 else False
        )


def _as_rows(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    return table.to_dataframe(next(iter(table.data_vars.values())).dims).reset_index()


def _escape_formulas(cells: pd.Series) -> pd.Series:
    text = cells.astype("string").map(printable, na_action="ignore").astype("string")
    return text.str.replace(_FORMULA_START, r"'\1", regex=True)
