"""Open a large table as parts, without reading it whole."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from eqdisc import cluster
from eqdisc.data import blocks, sizes
from eqdisc.data.grids import expand, is_grid
from eqdisc.data.tables import PARQUET, named_like, read_table, reading
from eqdisc.parts import LocalParts, Parts

# In bytes. Without a buffer, a whole row group is read before its first batch.
_BUFFER = 2**18


def open_table(source: Any, needs: Iterable[str] = ()) -> pd.DataFrame | Parts[pd.DataFrame]:
    """Return what `read_table` does if the table is small, and otherwise its parts.

    Parquet files, grids and Dask collections are read a part at a time. Other files are read whole, and cut.
    """
    needs, paths = list(needs), expand(source)
    if is_grid(source):
        parts = blocks.open_blocks(source, needs)
    elif cluster.is_lazy(source) and hasattr(source, "columns"):
        parts = cluster.from_delayed(source.to_delayed()).map(read_table)
        parts = parts if sizes.is_large(parts.sum(len), len(source.columns)) else None
    else:
        parts = _parquet(paths) if paths and all(path.suffix.lower() in PARQUET for path in paths) else None
    if parts is not None:
        return parts
    frame = read_table(source, needs)
    if not sizes.is_large(*frame.shape):
        return frame
    step = sizes.part_rows(frame.shape[1])
    return cluster.spread(frame.iloc[start : start + step] for start in range(0, len(frame), step))


def _parquet(paths: list[Path]) -> Parts[pd.DataFrame] | None:
    from pyarrow import parquet

    pieces, columns = [], None
    for path in paths:
        with reading(path):
            # Workers have working directories of their own.
            dataset = parquet.ParquetDataset(path.resolve())
            own = dataset.schema.empty_table().to_pandas().columns
            columns, step = own if columns is None else columns, sizes.part_rows(len(own))
            for file in dataset.fragments:
                groups = [group for group in file.row_groups if group.num_rows]
                together = max(1, step // max((group.num_rows for group in groups), default=1))
                for start in range(0, len(groups), together):
                    some = groups[start : start + together]
                    piece = file.subset(row_group_ids=[group.id for group in some])
                    batches = partial(_batches, piece, dataset.schema, step, path, paths[0], columns)
                    pieces.append((batches, sum(group.num_rows for group in some)))
    if columns is None or not sizes.is_large(sum(rows for _, rows in pieces), len(columns)):
        return None
    if cluster.is_connected():
        return cluster.spread(batches for batches, _ in pieces).map(_joined)
    return LocalParts(lambda: chain.from_iterable(batches() for batches, _ in pieces))


def _batches(
    piece: Any, schema: Any, rows: int, path: Path, first: Path, columns: pd.Index
) -> Iterator[pd.DataFrame]:
    """Yield some row groups of a file as tables of about that many rows."""
    from pyarrow import Table, dataset

    options = dataset.ParquetFragmentScanOptions(
        use_buffered_stream=True, buffer_size=_BUFFER, pre_buffer=False
    )
    with reading(path):
        batches = piece.to_batches(
            schema, batch_size=rows, batch_readahead=0, fragment_scan_options=options, use_threads=False
        )
        waiting: list[Any] = []
        for batch in chain(batches, [None]):
            if waiting and (batch is None or sum(map(len, waiting)) + len(batch) > rows):
                frame = Table.from_batches(waiting, schema).to_pandas(split_blocks=True, use_threads=False)
                yield read_table(named_like(columns, frame, first, path))
                waiting = []
            waiting.append(batch)


def _joined(batches: Any) -> pd.DataFrame:
    return pd.concat(batches())
