"""The order in which a table's rows follow one another, along which their errors may be alike."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.autoregression import Autoregression
from eqdisc.data.cells import as_numbers, lat_lon, time_column, time_order
from eqdisc.data.target import RegressionData
from eqdisc.errors import InputError

# The share of the steps that go one way in sweeps or series of five rows or more.
_ONE_WAY = 0.8
# A first regression must leave most of the rows' freedom, and be quick.
_ROWS_PER_INPUT, _MAX_INPUTS = 10, 100


def sequence_of(data: RegressionData, matrix: Array) -> Array | None:
    """Return a key that sorts the rows by series and time, or else as in the table.

    There is none if they were sorted by the target, which makes even independent errors alike.

    Args:
        matrix: The inputs in use, shape (rows, inputs).
    """
    if (keys := _by_time(data)) is not None:
        return keys
    order = np.argsort(data.rows, kind="stable")
    table = pd.DataFrame(data.table).iloc[order]
    return None if _is_sorted_by_target(data.y[order], matrix[order], table) else data.rows


def drifts(data: RegressionData) -> bool:
    """Tell, before any model, whether successive rows are alike in what a regression on ranks leaves.

    A table that is sorted or grouped by a column does not drift: its order is that column's doing.
    """
    order = np.argsort(data.rows, kind="stable")
    inputs, y, keys = pd.DataFrame(data.inputs).iloc[order], data.y[order], data.rows[order]
    if not Autoregression.fit(ranks := pd.Series(y).rank().to_numpy() - (len(y) + 1) / 2, keys).order:
        return False
    numbers = inputs.select_dtypes("number").iloc[:, : min(len(y) // _ROWS_PER_INPUT, _MAX_INPUTS)]
    design = numbers.rank(pct=True).fillna(0.5).to_numpy(float)
    if any(_sets_the_order(cells) for _, cells in inputs.items()):
        return False
    if _is_sorted_by_target(y, design, pd.DataFrame(data.table).iloc[order]):
        return False
    design = np.column_stack([np.ones(len(y)), design])
    errors = ranks - design @ np.linalg.lstsq(design, ranks, rcond=None)[0]
    return Autoregression.fit(errors, keys).design_effect > 1


def _sets_the_order(cells: pd.Series) -> bool:
    codes, values = pd.factorize(cells)
    if 2 * len(values) <= len(codes):
        return is_monotonic(codes)
    return cells.dtype.kind in "iuf" and is_monotonic(as_numbers(cells.dropna()))


def is_monotonic(values: Array) -> bool:
    """Tell whether values in sequence never turn back. Misfit in such an input looks like dependence."""
    steps = np.diff(values)
    return bool(steps.any()) and _never_turn(steps)


def is_swept(values: Array) -> bool:
    """Tell whether values in sequence run one way again and again, as an experiment's inner loop does."""
    return not is_monotonic(values) and bool(np.diff(values).any()) and _go_one_way(np.diff(values))


def series_of(table: pd.DataFrame, times: Array, position: tuple[Array, Array] | None) -> Array | None:
    """Number the time series: the whole table, each place, or each label of a column such as the station."""
    labels = (cells for _, cells in table.select_dtypes(exclude="number").items())
    for keys in [np.zeros(len(table)), *([position[0] + 1j * position[1]] if position else []), *labels]:
        series = pd.factorize(keys)[0]
        if not pd.DataFrame({"series": series, "time": times})[times >= 0].duplicated().any():
            return series
    return None


def _by_time(data: RegressionData) -> Array | None:
    """Return the keys, if a column tells several times. A wide gap sets each series apart."""
    table = data.table
    try:
        if (name := time_column(table)) is None or (times := time_order(table[name])).max(initial=0) < 1:
            return None
    except InputError:
        return None
    series = series_of(table, times, lat_lon(table))
    if series is None and (np.diff(times) < 0).mean() < 1 - _ONE_WAY:
        # The table is in order of time, or is one such series after another.
        return data.rows
    if series is None or 2 * (series.max() + 1) > len(times):
        series = np.zeros(len(times), dtype=int)
    return np.argsort(np.lexsort([times, series])) + len(times) * series


def _is_sorted_by_target(y: Array, matrix: Array, table: pd.DataFrame) -> bool:
    """Tell whether the target never turns back, overall or within groups or among rows of equal inputs.

    A series with a trend does turn back, and a target that grows along an input may owe its order to that.
    """
    steps, moves = np.diff(y), np.sign(np.diff(matrix, axis=0))
    replicates = ~moves.any(axis=1)
    if replicates.sum() > (1 - _ONE_WAY) * len(steps) and _never_turn(steps[replicates]):
        return True
    return any(
        steps[within].any()
        and _never_turn(steps[within])
        and not (np.abs(moves[within].sum(axis=0)) == within.sum()).any()
        for within in [np.ones(len(steps), dtype=bool), *_steps_within_groups(table)]
    )


def _steps_within_groups(table: pd.DataFrame) -> list[Array]:
    """Mark the steps within runs of two rows or more: those of each column, and of columns that nest."""

    def grouped(marks: Iterable[Array]) -> list[Array]:
        return [within for within in marks if 2 * within.sum() >= len(within)]

    columns = (
        cells.to_numpy() if cells.dtype == float else pd.factorize(cells)[0] for _, cells in table.items()
    )
    single = grouped(values[1:] == values[:-1] for values in columns)
    return single + grouped(accumulate(sorted(single, key=np.sum, reverse=True), np.logical_and))


def _never_turn(steps: Array) -> bool:
    return bool((steps >= 0).all() or (steps <= 0).all())


def _go_one_way(steps: Array) -> bool:
    return bool(max((steps > 0).sum(), (steps < 0).sum()) >= _ONE_WAY * np.count_nonzero(steps))
