"""The files that a source names, and errors that name the file which could not be read."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eqdisc.errors import InputError
from eqdisc.names import listed

GRID_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".zarr")
PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def expand_paths(source: Any) -> list[Path]:
    """Return the files that a path, a pattern or a list of them names; none for data in memory."""
    names = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return []
    paths = []
    for path in (Path(name).expanduser() for name in names):
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise InputError(f"There is no file {path}. Check the path.")
        paths += matches
    return list(dict.fromkeys(paths))


@contextmanager
def table_errors(path: Path) -> Iterator[None]:
    """Turn a failure to read a table into an error that names the file."""
    if not path.exists():
        raise InputError(f"There is no file {path}. On a cluster, every worker needs it at that path.")
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Save it as a file.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, Parquet or Excel."
        ) from error
    except Exception as error:  # Each format's reader fails in ways of its own.
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}. Export it again.") from error


@contextmanager
def grid_errors(paths: Sequence[Path]) -> Iterator[None]:
    """Turn a failure to read or join the files of a grid into an error that names them."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot read {listed(map(str, paths))} as one grid: {error}. Give NetCDF or Zarr files "
            "that hold other times or other variables on the same grid."
        ) from error
