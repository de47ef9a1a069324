"""Everything that an equation says about new rows, as one table or grid."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.io.flattening import unflatten
from eqdisc.data.io.grids import grid_coordinates, is_grid
from eqdisc.data.io.partitions import concat_in_order, open_unless_in_memory
from eqdisc.discovery.result.findings import Findings
from eqdisc.discovery.validation.predictive import Predictive, WeightedForm
from eqdisc.errors import InputError
from eqdisc.names import find_column, listed

log = logging.getLogger(__name__)

# Below this no sum of products of a few inputs can overflow.
_HUGE = 1e25
# So few cells are quicker to take from pandas at once than a column at a time.
_FEW_CELLS = 20_000
# A gap gives NaN. The methods of an array take twice as long to call.
_MIN, _MAX = np.minimum.reduce, np.maximum.reduce
# A lighter rival moves no interval.
_LEAST_WEIGHT = 0.01


def plausible_forms(result: Findings) -> list[WeightedForm]:
    """Return the current equation, and its rivals unless the user has overruled the evidence.

    A rival may need no further input, since the tables to predict need not have one.
    """
    front, current = result.front, result.front.current
    if front.steps or any(entry.weight > current.weight for entry in front):
        return [WeightedForm(current.equation, current.uncertainty, 1.0)]
    rivals = [
        entry
        for entry in front
        if entry is not current
        and entry.weight > _LEAST_WEIGHT
        and set(entry.equation.inputs) <= set(current.equation.inputs)
    ]
    return [WeightedForm(entry.equation, entry.uncertainty, entry.weight) for entry in (current, *rivals)]


def predictive(result: Findings, table: Any) -> tuple[Predictive, Array]:
    """Return the target's distribution in each row, and which rows lie outside the training range."""
    names, schema = result.equation.inputs, result.schema
    imputed = [schema[name] for name in names if schema[name].imputations]
    matrix = schema.encode(table, names)
    columns, forms = dict(zip(names, matrix.T, strict=True)), plausible_forms(result)
    gaps = {c.name: (schema.gaps(table, c.name), np.array(c.imputations)) for c in imputed}
    distribution = Predictive(result.equation, columns, len(matrix), forms, gaps)
    return distribution, _warn_outside(result, names, matrix)


def expected(result: Findings, table: Any) -> Array:
    """Return E[target]. Columns that are finite numbers already are used where they lie."""
    equation, columns, beyond = result.equation, {}, []
    for name, values in _plain_columns(result, table):
        (least, _, greatest), low, high = equation.ranges[name], _MIN(values), _MAX(values)
        if low > -_HUGE and high < _HUGE:
            columns[name] = values
            if low < least or high > greatest:
                beyond.append(name)
    if not columns or len(columns) < len(equation.inputs):
        return equation.likelihood.mean(predictive(result, table)[0].values)
    if beyond:
        _warn_outside(result, beyond, np.array([columns[name] for name in beyond]).T)
    return equation.expected(columns, len(values))


def _plain_columns(result: Findings, table: Any) -> Iterator[tuple[str, Array]]:
    """Yield the equation's inputs up to the first that needs the schema. Units, in `attrs`, all do."""
    if not isinstance(table, pd.DataFrame) or table.attrs or not (cells := table.size):
        return
    names = table.columns
    block = table.to_numpy() if cells <= _FEW_CELLS else None
    for name in result.equation.inputs:
        column = result.schema[name]
        if column.categories or column.vertical or column.marks_gaps or column.gap_values:
            return
        if name not in names:
            return
        if block is not None and block.dtype == float and isinstance(index := names.get_loc(name), int):
            values = block[:, index]
        else:
            values = table[name].to_numpy()
        if values.dtype.kind not in "iuf" or values.ndim != 1:
            return
        yield name, values.astype(float, copy=False)


def _warn_outside(result: Findings, names: Sequence[str], matrix: Array) -> Array:
    """Mark the rows in which any of these inputs lies outside its training range, and warn of them."""
    outside, offending = np.zeros(len(matrix), bool), []
    for name, values in zip(names, matrix.T, strict=True):
        low, _, high = result.equation.ranges[name]
        if len(values) and (values.min() < low or values.max() > high):
            outside |= (values < low) | (values > high)
            offending.append(name)
    if offending:
        log.warning(
            f"{outside.sum():,} of {len(matrix):,} rows lie outside the training range of "
            f"{listed(offending)}."
        )
    return outside


def checked_levels(q: Any) -> Array:
    """Check the levels of quantiles."""
    levels = np.asarray(q, dtype=float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(f"q is {q!r}. Give probabilities from 0 to 1, such as 0.95.")
    return levels


def prediction_table(result: Findings, source: Any, quantiles: Sequence[float], keep: Sequence[str]) -> Any:
    """Return the columns that `Discovery.predictions` describes."""
    table, likelihood = open_unless_in_memory(source, result.schema.sources), result.equation.likelihood
    if isinstance(table, pd.DataFrame):
        frame = _copy_columns(keep, table)
    else:
        frame = concat_in_order(list(table.map(partial(_copy_columns, keep))))
    # A bare array is matched by position, which only the schema can do.
    distribution, outside = predictive(result, source if isinstance(source, np.ndarray) else table)
    values, levels = distribution.values, checked_levels(quantiles)
    outputs = {
        f"predicted_{result.target}": likelihood.mean(values),
        **values,
        **{f"quantile_{q:g}": y for q, y in zip(levels, distribution.quantile(levels), strict=True)},
        "outside_training_range": outside,
    }
    columns = {
        f"input_{name}" if name in outputs else name: frame[name].to_numpy() for name in frame
    } | outputs
    if not is_grid(source):
        index = source.index if isinstance(source, pd.DataFrame) else frame.index
        return pd.DataFrame(columns, index=index, copy=False)
    grid = grid_coordinates(source)
    dataset = unflatten(grid, frame.attrs["dims"], {k: v for k, v in columns.items() if k not in grid.coords})
    if result.units:
        for name in outputs:
            if name.startswith(("predicted_", "quantile_")):
                dataset[name].attrs["units"] = result.units
    return dataset


def _copy_columns(names: Sequence[str], frame: pd.DataFrame) -> pd.DataFrame:
    return frame[list(dict.fromkeys(find_column(frame.columns, name) for name in names))].copy()
