"""Open a large table as parts, without reading it whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.data import sizes
from eqdisc.data.io.files import PARQUET_SUFFIXES, expand_paths, table_errors
from eqdisc.data.io.grids import is_grid, open_blocks
from eqdisc.data.io.tables import align_columns, index_as_columns, read_table, shared_units
from eqdisc.parallel import cluster
from eqdisc.parallel.parts import LocalParts, Parts

# In bytes. Without a buffer, a whole row group is read before its first batch.
_BUFFER_BYTES = 2**18


def open_table(source: Any, needs: Iterable[str] = ()) -> pd.DataFrame | Parts[pd.DataFrame]:
    """Return what `read_table` does if the table is small, and otherwise its parts.

    Parquet files, grids and Dask collections are read a part at a time. Other files are read whole, and cut.
    """
    needs = list(needs)
    if (parts := _open_parts(source, needs)) is not None:
        return parts
    frame = read_table(source, needs)
    if not sizes.is_large(*frame.shape):
        return frame
    step = sizes.part_rows(frame.shape[1])
    return cluster.scatter(frame.iloc[start : start + step] for start in range(0, len(frame), step))


def open_unless_in_memory(source: Any, needs: Iterable[str] = ()) -> pd.DataFrame | Parts[pd.DataFrame]:
    """Like `open_table`, but rows that are in memory already stay whole, and parts stay as they are."""
    if isinstance(source, Parts):
        return source
    in_memory = isinstance(source, pd.DataFrame) or not (
        is_grid(source) or expand_paths(source) or cluster.is_lazy(source)
    )
    return read_table(source, needs) if in_memory else open_table(source, needs)


def concat_in_order(pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join what was made of each row of each part, in the order of the whole table."""
    frame = pd.concat(pieces, ignore_index=all(isinstance(piece.index, pd.RangeIndex) for piece in pieces))
    frame.attrs = pieces[0].attrs
    return frame.sort_index() if "dims" in frame.attrs else frame


def _open_parts(source: Any, needs: list[str]) -> Parts[pd.DataFrame] | None:
    """Return the parts of a source that is large and can be read a part at a time, or else None."""
    paths = expand_paths(source)
    if is_grid(source):
        return open_blocks(source, needs)
    if cluster.is_lazy(source) and hasattr(source, "columns"):
        parts = cluster.from_delayed(source.to_delayed()).map(read_table)
        return parts if sizes.is_large(parts.sum(len), len(source.columns)) else None
    if paths and all(path.suffix.lower() in PARQUET_SUFFIXES for path in paths):
        return _open_parquet(paths)
    return None


@dataclass(frozen=True)
class _RowGroups:
    """Some row groups of one Parquet file.

    Attributes:
        indices, rows: Which groups, and how many rows they hold.
        labels: The columns that the names of its folders give, as in year=2024.
        index: The rows' index if it is a named range, of which Parquet stores only the ends.
        first, columns: The table's first file, and its columns.
    """

    path: Path
    indices: list[int]
    rows: int
    labels: dict[str, Any]
    index: pd.RangeIndex | None
    first: Path
    columns: pd.Index

    def frames(self) -> Iterator[pd.DataFrame]:
        from pyarrow import parquet

        step, start = sizes.part_rows(len(self.columns)), 0
        with (
            table_errors(self.path),
            parquet.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(step, self.indices, use_threads=False, use_pandas_metadata=True):
                frame = batch.to_pandas(split_blocks=True, use_threads=False)
                if self.index is not None:
                    frame.index = self.index[start : start + len(frame)]
                elif isinstance(frame.index, pd.RangeIndex):
                    frame.index.name = None
                frame, start = index_as_columns(frame), start + len(frame)
                for name, label in self.labels.items():
                    frame[name] = pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [label])
                yield read_table(align_columns(self.columns, frame, self.first, self.path))

    def frame(self) -> pd.DataFrame:
        return pd.concat(self.frames())


def _open_parquet(paths: list[Path]) -> Parts[pd.DataFrame] | None:
    pieces = list(_row_groups(paths))
    if not pieces or not sizes.is_large(sum(piece.rows for piece in pieces), len(pieces[0].columns)):
        return None
    if cluster.is_connected():
        return cluster.scatter(pieces, light=True).map(_RowGroups.frame)
    return LocalParts(lambda: chain.from_iterable(piece.frames() for piece in pieces))


def _row_groups(paths: list[Path]) -> Iterator[_RowGroups]:
    """Yield each file's row groups, as many together as make a part."""
    from pyarrow import dataset, parquet

    heads: list[pd.DataFrame] = []
    for path in paths:
        with table_errors(path):
            # Workers have working directories of their own.
            files = parquet.ParquetDataset(path.resolve())
            head = files.schema.empty_table().to_pandas()
            index = None if path.is_dir() else _named_range(files)
            head = index_as_columns(head.set_axis(head.index if index is None else index[:0]))
            columns = (heads[0] if heads else head).columns
            heads.append(align_columns(columns, head, paths[0], path))
            for file in files.fragments:
                groups = [group for group in file.row_groups if group.num_rows]
                largest = max((group.num_rows for group in groups), default=1)
                per_part = max(1, sizes.part_rows(len(columns)) // largest)
                labels = dataset.get_partition_keys(file.partition_expression) if path.is_dir() else {}
                ends = np.cumsum([0, *(group.num_rows for group in groups)])
                for start in range(0, len(groups), per_part):
                    batch = groups[start : start + per_part]
                    indices = [group.id for group in batch]
                    rows = sum(group.num_rows for group in batch)
                    span = None if index is None else index[ends[start] : ends[start] + rows]
                    yield _RowGroups(Path(file.path), indices, rows, labels, span, paths[0], columns)
    shared_units(heads, paths)


def _named_range(file: Any) -> pd.RangeIndex | None:
    """Return the index that pandas saved as a range, if it has a name and still fits the rows."""
    for saved in (file.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(saved, dict) and saved["kind"] == "range" and saved["name"] is not None:
            index = pd.RangeIndex(saved["start"], saved["stop"], saved["step"], name=saved["name"])
            return index if len(index) == file.fragments[0].metadata.num_rows else None
    return None
