"""Cut a large grid into blocks, each of which becomes a part of its table."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from eqdisc import cluster
from eqdisc.data import grids, sizes
from eqdisc.parts import Parts

if TYPE_CHECKING:
    from xarray import Dataset


def open_blocks(source: Any, needs: list[str]) -> Parts[pd.DataFrame] | None:
    """Return the grid's rows in parts, or None if it is small or its files do not come apart in tiles."""
    paths = grids.expand(source)
    files = [grids.open_lazily(path, paths) for path in paths]
    tiles = _tiles(files, paths) if paths else [grids.decoded(source)]
    if tiles:
        dims = grids.row_dims(tiles[0], needs)
        corner = tiles[0].isel({dim: slice(1) for dim in dims})
        columns = len(corner.coords) + sum(variable.size for variable in corner.data_vars.values())
        if sizes.is_large(sum(math.prod(tile.sizes[dim] for dim in dims) for tile in tiles), columns):
            cut = [block for tile in tiles for block in _blocks(tile, dims, sizes.part_rows(columns))]
            parts = cluster.from_delayed(cut) if cluster.is_lazy(source) else cluster.spread(cut)
            return parts.map(partial(_flattened, dims))
    for file in files:
        file.close()
    return None


def _flattened(dims: tuple[str, ...], block: "Dataset") -> pd.DataFrame:
    return grids.flatten_over(block.compute(), dims)


def _tiles(files: list["Dataset"], paths: list[Path]) -> list["Dataset"]:
    """Join the files that hold other variables of the same cells. Return nothing if a tile lacks any."""
    import xarray

    if len(files) == 1:
        return files
    files = list(map(grids.with_time_axis, files))
    lead = set(max(files, key=lambda file: (len(file.dims), file.nbytes)).data_vars)
    leading = [file for file in files if set(file.data_vars) == lead]
    others = [file for file in files if set(file.data_vars) != lead]
    with grids.as_one_grid(paths):
        grids.check_units(files)
        # The coordinates alone show whether the files fit together.
        grids.combined([file.coords.to_dataset().assign(_=0) for file in leading])
        tiles = [
            xarray.merge(
                [file, *(other for other in others if _lies_on(other, file))],
                compat="no_conflicts",
                join="exact",
                combine_attrs="drop_conflicts",
            )
            for file in leading
        ]
    names = {name for file in files for name in file.data_vars}
    return tiles if all(set(tile.data_vars) == names for tile in tiles) else []


def _lies_on(other: "Dataset", file: "Dataset") -> bool:
    return all(index.equals(file.indexes[dim]) for dim, index in other.indexes.items() if dim in file.indexes)


def _blocks(grid: "Dataset", dims: tuple[str, ...], rows: int) -> Iterator["Dataset"]:
    """Yield blocks of about that many rows, each made of whole chunks of the stored data."""
    grid = grids.with_places(grid, dims)
    largest = max(grid.data_vars.values(), key=lambda variable: variable.size)
    stored = largest.encoding.get("preferred_chunks", {})
    stored = stored | {dim: max(lengths) for dim, lengths in largest.chunksizes.items()}
    shape = {dim: min(stored.get(dim, 1), grid.sizes[dim]) for dim in dims}
    for dim in reversed(dims):
        shape[dim] = min(shape[dim] * max(1, rows // math.prod(shape.values())), grid.sizes[dim])
    for corner in product(*(range(0, grid.sizes[dim], shape[dim]) for dim in dims)):
        yield grid.isel({dim: slice(at, at + shape[dim]) for dim, at in zip(dims, corner, strict=True)})
