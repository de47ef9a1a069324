"""What the CF conventions say of stored values, and xarray leaves undone: valid ranges and packed bounds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from xarray import Dataset, Variable

_LIMITS = ("valid_range", "valid_min", "valid_max")
# netCDF's default fill value, which marks cells that were never written.
_NEVER_WRITTEN = 9.969209968386869e36


def without_stale_limits(grid: "Dataset") -> "Dataset":
    """Drop the valid ranges of computed variables. Arithmetic keeps attributes, but not the `encoding`."""
    grid = grid.copy()
    for variable in grid.variables.values():
        if not variable.encoding:
            variable.attrs = {key: value for key, value in variable.attrs.items() if key not in _LIMITS}
    return grid


def restore_values(grid: "Dataset") -> "Dataset":
    """Return one file's loaded and unpacked variables with invalid values as gaps, and 0 and 1 exact."""
    restored = {
        name: variable.copy(data=_restore(variable))
        for name, variable in grid.variables.items()
        if name not in grid.indexes and variable.dtype.kind in "iuf"
    }
    return grid.assign(restored)


def _restore(variable: "Variable") -> Any:
    values, step = variable.values, _step(variable.encoding)
    if values.dtype.kind == "f" and (never_written := values == values.dtype.type(_NEVER_WRITTEN)).any():
        values = np.where(never_written, np.nan, values)
    if any(key in variable.attrs for key in _LIMITS):
        low, high = _valid_range(variable)
        values = np.where((values < low - step / 2) | (values > high + step / 2), np.nan, values)
    if not step:
        return values
    # Packing moves a dry 0 or an overcast 1 by up to half a step, which would hide its point mass.
    # A coarse step holds both in one code, and that stands for 0.
    return np.where(np.abs(values) < step / 2, 0, np.where(np.abs(values - 1) < step / 2, 1, values))


def _step(encoding: Mapping[Any, Any]) -> float:
    """The spacing of the values of a variable that is packed into integers, and otherwise 0."""
    is_packed = np.dtype(encoding.get("dtype", float)).kind in "iu"
    return abs(np.asarray(encoding.get("scale_factor", 0), float).item()) if is_packed else 0.0


def _valid_range(variable: "Variable") -> tuple[float, float]:
    attrs, encoding = variable.attrs, variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    given = np.ravel(attrs.get("valid_range", ()))
    low, high = given if len(given) == 2 else (attrs.get("valid_min"), attrs.get("valid_max"))
    limits, flipped = [-np.inf, np.inf], False
    for end, limit in enumerate(map(np.asarray, (low, high))):
        if limit.dtype.kind not in "iuf" or limit.size != 1:
            continue
        if limit.dtype.kind == "i" and encoding.get("_Unsigned") == "true":
            limit = limit.astype(f"u{stored.itemsize}")
        # Limits are those of the stored values. Floats on packed integers can only be of the unpacked ones.
        if stored.kind == "f" or limit.dtype.kind != "f":
            scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
            limit, flipped = limit.astype(stored if stored.kind == "f" else float) * scale + offset, scale < 0
        limits[1 - end if flipped else end] = limit.item()
    return limits[0], limits[1]
