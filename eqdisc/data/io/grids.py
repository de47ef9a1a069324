"""Open NetCDF files, Zarr stores and xarray objects: as one Dataset, or if that is large, in blocks.

A tile is all the variables on one stretch of the grid, such as one day's files. A block is a slice of a tile,
and becomes a part of the table.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import sizes
from eqdisc.data.io.files import GRID_SUFFIXES, expand_paths, grid_errors
from eqdisc.data.io.flattening import flatten, row_dims, with_cell_coordinates
from eqdisc.data.io.packing import restore_values, without_stale_limits
from eqdisc.parallel import cluster
from eqdisc.parallel.parts import Parts

if TYPE_CHECKING:
    from xarray import Dataset


def is_grid(source: Any) -> bool:
    """Say whether a source is a Dataset, or names files that hold one."""
    if hasattr(source, "data_vars"):
        return True
    return any(path.suffix.lower() in GRID_SUFFIXES for path in expand_paths(source))


def load_grid(source: Any) -> "Dataset":
    """Return the whole Dataset that a source is or holds, in memory."""
    paths = expand_paths(source)
    if not paths:
        return restore_values(cluster.compute(_decode(without_stale_limits(source))).load())
    files = []
    with grid_errors(paths):
        for path in paths:
            with _open_grid_file(path, paths) as file:
                files.append(restore_values(file.load()))
        _check_same_units(files)
        return files[0] if len(files) == 1 else _combine(list(map(_with_time_axis, files)))


def open_blocks(source: Any, needs: list[str]) -> Parts[pd.DataFrame] | None:
    """Return the grid's rows in parts, or None if it is small or its files do not come apart in tiles.

    A part's index is the position of each row in the whole table.
    """
    with ExitStack() as open_files:
        paths = expand_paths(source)
        tiles = _open_tiles(source, paths, open_files)
        if not tiles:
            return None
        dims = row_dims(tiles[0], needs)
        cell = tiles[0].isel({dim: slice(1) for dim in dims})
        columns = len(cell.coords) + sum(variable.size for variable in cell.data_vars.values())
        rows = sum(math.prod(tile.sizes[dim] for dim in dims) for tile in tiles)
        if not sizes.is_large(rows, columns):
            return None
        grid = _join_coordinates(tiles, paths)
        # The blocks read from the files later.
        open_files.pop_all()
    pairs = [pair for tile in tiles for pair in _cut(tile, grid, dims, sizes.part_rows(columns))]
    blocks, indices = zip(*pairs, strict=True)
    parts = cluster.from_delayed(blocks) if cluster.is_lazy(source) else cluster.scatter(blocks, bool(paths))
    return parts.map(partial(_flatten_block, {dim: grid.sizes[dim] for dim in dims}), parts.align(indices))


def grid_coordinates(source: Any) -> "Dataset":
    """Return a Dataset with the dimensions and coordinates of a grid, reading no more than it must."""
    with ExitStack() as open_files:
        paths = expand_paths(source)
        tiles = _open_tiles(source, paths, open_files)
        grid: Any = _join_coordinates(tiles, paths) if tiles else load_grid(source)
        return grid.assign_coords(grid.coords.to_dataset().compute().coords)


def _open_grid_file(path: Path, paths: Sequence[Path]) -> "Dataset":
    """Open one of a grid's `paths` without reading its values."""
    import xarray

    engine = "zarr" if path.is_dir() else "netcdf4"
    with grid_errors(paths):
        return _decode(xarray.open_dataset(path.resolve(), engine=engine, decode_cf=False, cache=False))


def _decode(grid: "Dataset") -> "Dataset":
    """Undo fill values and packing, and read times as dates, by the CF conventions."""
    import xarray

    # Months and years have no fixed length, so xarray refuses them. As numbers they are still in order.
    units = (str(variable.attrs.get("units", "")) for variable in grid.variables.values())
    has_dates = not any(unit.startswith(("months since", "years since")) for unit in units)
    return xarray.decode_cf(grid, decode_times=has_dates, decode_timedelta=False)


def _with_time_axis(file: "Dataset") -> "Dataset":
    """Make time a dimension. Files of one time each often hold it as a scalar."""
    return file.expand_dims("time") if "time" in file.coords and not file["time"].ndim else file


def _check_same_units(files: Sequence["Dataset"]) -> None:
    """Refuse files that give one variable in different units."""
    units: dict[Any, str] = {}
    for file in files:
        for name, variable in file.variables.items():
            unit = variable.attrs.get("units")
            if unit and units.setdefault(name, unit) != unit:
                raise ValueError(f"{name!r} is in {units[name]!r} in one and in {unit!r} in another")


def _combine(files: Sequence["Dataset"]) -> Any:
    """Join files by their coordinates, which must neither overlap nor conflict."""
    import xarray

    return xarray.combine_by_coords(
        files,
        data_vars="all",
        coords="minimal",
        compat="no_conflicts",
        join="exact",
        combine_attrs="drop_conflicts",
    )


def _open_tiles(source: Any, paths: list[Path], open_files: ExitStack) -> list["Dataset"]:
    """Join the files that hold other variables of the same cells. Return nothing if a tile lacks any."""
    import xarray

    if not paths:
        return [_decode(without_stale_limits(source))]
    files = [open_files.enter_context(_open_grid_file(path, paths)) for path in paths]
    if len(files) == 1:
        return files
    files = list(map(_with_time_axis, files))
    main_variables = set(max(files, key=lambda file: (len(file.dims), file.nbytes)).data_vars)
    main_files = [file for file in files if set(file.data_vars) == main_variables]
    other_files = [file for file in files if set(file.data_vars) != main_variables]
    with grid_errors(paths):
        _check_same_units(files)
        tiles = [
            xarray.merge(
                [file, *(other for other in other_files if _lies_on(other, file))],
                compat="no_conflicts",
                join="exact",
                combine_attrs="drop_conflicts",
            )
            for file in main_files
        ]
    names = {name for file in files for name in file.data_vars}
    return tiles if all(set(tile.data_vars) == names for tile in tiles) else []


def _lies_on(other: "Dataset", file: "Dataset") -> bool:
    return all(index.equals(file.indexes[dim]) for dim, index in other.indexes.items() if dim in file.indexes)


def _join_coordinates(tiles: list["Dataset"], paths: list[Path]) -> "Dataset":
    """Join the tiles without their data, which also shows whether they fit together."""
    if len(tiles) == 1:
        return tiles[0]

    def without_data(tile: "Dataset") -> "Dataset":
        # A placeholder keeps each dimension that has no coordinate.
        placeholders = {f"_{dim}": (dim, np.zeros(size, bool)) for dim, size in tile.sizes.items()}
        return tile.coords.to_dataset().assign(placeholders)

    with grid_errors(paths):
        return _combine(list(map(without_data, tiles)))


def _cut(
    tile: "Dataset", grid: "Dataset", dims: tuple[str, ...], rows: int
) -> Iterator[tuple["Dataset", list[Array]]]:
    """Yield blocks of about that many rows, in whole stored chunks, each with its indices in the grid."""
    indices = {dim: np.arange(tile.sizes[dim]) for dim in dims}
    if tile is not grid:
        indices |= {
            dim: grid.indexes[dim].get_indexer(tile.indexes[dim]) for dim in dims if dim in tile.indexes
        }
    tile = with_cell_coordinates(tile, dims)
    largest = max(tile.data_vars.values(), key=lambda variable: variable.size)
    dask_chunks = {dim: max(lengths) for dim, lengths in largest.chunksizes.items()}
    chunks = largest.encoding.get("preferred_chunks", {}) | dask_chunks
    shape = {dim: min(chunks.get(dim, 1), tile.sizes[dim]) for dim in dims}
    for dim in reversed(dims):
        shape[dim] = min(shape[dim] * max(1, rows // math.prod(shape.values())), tile.sizes[dim])
    for corner in product(*(range(0, tile.sizes[dim], shape[dim]) for dim in dims)):
        slices = {dim: slice(start, start + shape[dim]) for dim, start in zip(dims, corner, strict=True)}
        yield tile.isel(slices), [indices[dim][slices[dim]] for dim in dims]


def _flatten_block(grid_sizes: dict[str, int], block: "Dataset", indices: list[Array]) -> pd.DataFrame:
    frame = flatten(restore_values(block.compute()), tuple(grid_sizes))
    frame.index = np.ravel_multi_index(np.ix_(*indices), tuple(grid_sizes.values())).ravel()
    return frame
