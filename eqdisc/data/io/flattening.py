"""Gridded data as a table: a row for each column of air, and a column for each variable and level."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.names import listed, match_column

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

AREA = "cell_area"
# Levels are at fixed pressures, or follow the terrain at nominal ones, or are no pressures at all.
PRESSURE, SIGMA, OTHER = "pressure", "sigma", "other"
_HPA_PER_UNIT = {
    "pa": 0.01,
    "kpa": 10.0,
    **dict.fromkeys(["hpa", "mb", "mbar", "millibar", "millibars"], 1.0),
}
_VERTICAL_NAMES = {
    "lev",
    "level",
    "levels",
    "plev",
    "pressure",
    "pressure_level",
    "isobaricinhpa",
    "height",
    "z",
}
# No pressure in the air is this high in hPa, and every profile reaches it in Pa.
_MAX_HPA = 1200


def row_dims(grid: "Dataset", needs: Sequence[str]) -> tuple[str, ...]:
    """Return the dimensions that rows run over: those of the variables in `needs`, or else of the largest.

    A variable that is needed only by a level, as in rh_850, or not at all, leaves its levels as columns.
    """
    if not grid.data_vars:
        raise InputError("The Dataset has no variables. Check the file.")
    names = list(grid.data_vars)
    variables = [grid[name] for need in needs if (name := match_column(names, need)) is not None]
    stems = {need.rpartition("_")[0] for need in needs}
    profiles = [
        grid[name]
        for name in names
        if name in stems and any(_is_vertical(grid, dim) for dim in grid[name].dims)
    ]
    if not variables and not profiles:
        profiles = [max(grid.data_vars.values(), key=lambda variable: variable.size)]
    dims = []
    for profile in profiles:
        dims += [dim for dim in profile.dims if profile.ndim == 1 or not _is_vertical(grid, dim)]
    for variable in sorted(variables, key=lambda variable: -variable.ndim):
        dims += variable.dims
    return tuple(map(str, dict.fromkeys(dims)))


def flatten(grid: "Dataset", dims: tuple[str, ...]) -> pd.DataFrame:
    """Return a row for each point along `dims`.

    `attrs` gets "units" by column, the "dims" that the rows run over, the columns that are "coordinates",
    the kind of the "levels" of each column that is on one, and "notes".
    """
    sizes = {dim: grid.sizes[dim] for dim in dims}
    columns: dict[str, Array] = {}
    units: dict[str, str] = {}
    levels: dict[str, str] = {}

    def add_column(name: str, variable: "DataArray") -> None:
        if name in columns:
            raise InputError(f"Two variables would both become the column {name!r}. Rename one.")
        columns[name] = variable.variable.set_dims(sizes).transpose(*dims).values.ravel()
        if unit := str(variable.attrs.get("units", "")).strip():
            units[name] = unit

    for name in dict.fromkeys([*dims, *map(str, grid.coords)]):
        if set(grid[name].dims) <= set(dims):
            add_column(name, grid[name])
    areas = _cell_areas(grid, dims)
    if areas is not None and AREA not in columns:
        add_column(AREA, areas)
    coordinates = list(columns)
    set_aside = []
    for key, variable in grid.data_vars.items():
        if areas is not None and key in (areas.name, AREA):
            continue
        variable = variable.squeeze(list(_trivial_dims(grid, variable, dims)))
        match [dim for dim in variable.dims if dim not in dims]:
            case []:
                add_column(str(key), variable)
            case [dim] if _is_vertical(grid, dim) and variable.ndim > 1:
                kind = _level_kind(grid, dim)
                for level, suffix in enumerate(_level_names(grid, dim)):
                    levels[f"{key}_{suffix}"] = kind
                    add_column(f"{key}_{suffix}", variable.isel({dim: level}))
            case _:
                set_aside.append(key)
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {
        "units": units,
        "dims": list(dims),
        "coordinates": coordinates,
        "levels": levels,
        "notes": [],
    }
    if set_aside:
        names = listed(set_aside, len(set_aside))
        frame.attrs["notes"].append(f"Set aside {names}: not on the grid of the rows.")
    return frame


def with_cell_coordinates(grid: "Dataset", dims: tuple[str, ...]) -> "Dataset":
    """Write out the positions and areas of cells, which a block of the grid could not work out alone."""
    areas = _cell_areas(grid, dims)
    grid = grid.assign_coords({dim: grid[dim].variable for dim in dims if dim not in grid.coords})
    if areas is None or areas.name not in dims:
        return grid
    return grid.assign_coords({AREA: areas.variable})


def _trivial_dims(grid: "Dataset", variable: "DataArray", dims: tuple[str, ...]) -> Iterator[Any]:
    """Yield a variable's other dimensions of length one. A single pressure stays, to name its column."""
    for dim in variable.dims:
        if dim not in dims and grid.sizes[dim] == 1 and not _is_pressure(grid, dim):
            yield dim


def _unit(grid: "Dataset", dim: Any) -> str:
    return str(grid[dim].attrs.get("units", "")).strip().lower()


def _is_pressure(grid: "Dataset", dim: Any) -> bool:
    return _unit(grid, dim) in _HPA_PER_UNIT


def _is_vertical(grid: "Dataset", dim: Any) -> bool:
    attrs = grid[dim].attrs
    named = str(dim).lower() in _VERTICAL_NAMES
    return named or _is_pressure(grid, dim) or attrs.get("axis") == "Z" or "positive" in attrs


def _level_kind(grid: "Dataset", dim: Any) -> str:
    """Tell levels that follow the terrain by CF's `formula_terms`, or by what the coordinate is called."""
    described = {**grid[dim].encoding, **grid[dim].attrs}
    name = " ".join(str(described.get(key, "")) for key in ("standard_name", "long_name", "units")).lower()
    if "ps:" in str(described.get("formula_terms")).split():
        return SIGMA
    if ("sigma" in name or "hybrid" in name) and not ("height" in name or "ocean" in name):
        return SIGMA
    return PRESSURE if _pressure_unit(grid, dim) else OTHER


def _pressure_unit(grid: "Dataset", dim: Any) -> str | None:
    levels, unit = grid[dim].values, _unit(grid, dim)
    if levels.dtype.kind not in "iuf":
        return None
    # Without units, a count of model levels is told from pressures by its steps of one.
    if not unit and np.ptp(levels) > 2 * len(levels) and str(dim).lower() not in ("height", "z"):
        return "pa" if levels.max() > _MAX_HPA else "hpa"
    return unit if unit in _HPA_PER_UNIT else None


def _level_names(grid: "Dataset", dim: Any) -> list[str]:
    """Pressures in hPa, as "850". Other levels carry their dimension's name, so as not to pass for them."""
    levels = grid[dim].values
    if levels.dtype.kind not in "iuf":
        return [f"{dim}{level}" for level in levels]
    if unit := _pressure_unit(grid, dim):
        return [f"{level * _HPA_PER_UNIT[unit]:.6g}" for level in levels]
    return [f"{dim}{level:.6g}" for level in levels]


def _cell_areas(grid: "Dataset", dims: tuple[str, ...]) -> "DataArray | None":
    """Each cell's area up to a factor: the file's own, or sin(north) − sin(south) of its latitudes."""
    for variable in grid.data_vars.values():
        measures = str(variable.attrs.get("cell_measures", "")).split()
        name = dict(zip(measures[::2], measures[1::2], strict=False)).get("area:", AREA)
        if name in grid.variables and set(grid[name].dims) <= set(dims):
            return grid[name]
    for dim in dims:
        if dim.lower() in ("lat", "latitude") and dim in grid.coords and grid.sizes[dim] > 1:
            latitude = grid[dim].values.astype(float)
            half = np.abs(np.gradient(latitude)) / 2
            north, south = (np.sin(np.radians(np.clip(latitude + side, -90, 90))) for side in (half, -half))
            return grid[dim].copy(data=north - south).drop_attrs()
    return None


def unflatten(grid: "Dataset", dims: Sequence[str], columns: Mapping[str, Array]) -> "Dataset":
    """Put columns that have a value for each row of `flatten` back on the grid."""
    shape = [grid.sizes[dim] for dim in dims]
    coordinates = grid.drop_dims([dim for dim in grid.dims if dim not in dims]).coords.to_dataset()
    variables = {name: (dims, np.reshape(values, shape)) for name, values in columns.items()}
    return coordinates.drop_encoding().assign(variables)
