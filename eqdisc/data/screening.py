"""Before any fit: which numbers stand for gaps, which label groups, and which columns are no inputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_numbers, holds_dates, holds_numbers
from eqdisc.data.columns import Roles
from eqdisc.data.fills import input_fills, target_fills
from eqdisc.data.labels import WholeNumbers
from eqdisc.data.sampling import SampledTable
from eqdisc.data.target import RegressionData, listed_rows


def screen(
    table: SampledTable, quantities: Collection[str] = (), groups: Collection[str] = ()
) -> SampledTable:
    """Return the table with its columns' `Roles`, and without the rows whose target is a fill value.

    Args:
        quantities: Columns that are known to be quantities, as are those that have units.
        groups: Columns by which rows are held out.
    """
    inputs, numbers = _numbers(table.sample)
    fills = target_fills(table.sample.y, numbers, inputs)
    if fills:
        table = without_target_fills(table, fills)
        inputs, numbers = _numbers(table.sample)
    data = table.sample
    gap_values = {name: found for name in numbers if (found := input_fills(name, numbers, inputs, data.y))}
    for name, values in gap_values.items():
        inputs[name] = numbers[name] = np.where(np.isin(numbers[name], values), np.nan, numbers[name])
    units = data.inputs.attrs.get("units", {})
    undecided = {n: x for n, x in numbers.items() if n not in {*quantities, *groups} and not units.get(n)}
    whole = WholeNumbers(undecided, inputs, data.y, table.count)
    set_aside = (
        dict.fromkeys(whole.identifiers(), "an identifier")
        | dict.fromkeys(whole.counters(), f"a count of the rows, which are sorted by {data.target!r}")
        | dict.fromkeys(groups, "the groups that are held out")
    )
    roles = Roles(gap_values, tuple(whole.labels()), set_aside, fills)
    return replace(table, sample=replace(data, roles=roles))


def without_target_fills(table: SampledTable, fills: Sequence[float]) -> SampledTable:
    """Return the table without the rows whose target is one of these values, and with a note on them."""
    if not (filled := np.isin(table.sample.y, fills)).any():
        return table
    kept = table.keeping(partial(has_target, fills))
    which = "" if table.large else f" ({listed_rows(table.sample.rows[filled])})"
    return kept.noting(
        f"Set aside {table.count - kept.count:,} of {table.count:,} rows{which}, where "
        f"{table.sample.target!r} is {' or '.join(f'{value:g}' for value in fills)}, which stands for a gap."
    )


def has_target(fills: Sequence[float], data: RegressionData) -> Array:
    return ~np.isin(data.y, fills)


def numeric_inputs(data: RegressionData) -> dict[str, Array]:
    columns = pd.DataFrame(data.inputs).items()
    return {
        name: as_numbers(cells) for name, cells in columns if holds_numbers(cells) and not holds_dates(cells)
    }


def _numbers(data: RegressionData) -> tuple[pd.DataFrame, dict[str, Array]]:
    """Return the inputs with their numbers parsed, and those numbers by name."""
    numbers, columns = numeric_inputs(data), pd.DataFrame(data.inputs).items()
    cells = {name: numbers.get(name, column.array) for name, column in columns}
    return pd.DataFrame(cells, index=pd.RangeIndex(len(data.y)), copy=False), numbers
