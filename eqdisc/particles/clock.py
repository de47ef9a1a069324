"""From a column of times to frames."""

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import as_numbers
from eqdisc.data.cells import holds_dates
from eqdisc.errors import InputError

# Times closer than this share of their range differ by rounding only, as 0.1 + 0.2 and 0.3 do.
SAME_TIME = 1e-12
# Fewer frames than this could lie that close to an even clock by chance.
EVEN_FROM = 10


def as_times(column: pd.Series) -> Array:
    if column.dtype.kind == "M":
        column = column - column.min()
    elif holds_dates(column):
        raise InputError(
            f"Column {column.name!r} holds dates as text. Give times as numbers, such as seconds."
        )
    return as_numbers(column)


def frames(run: Array, time: Array) -> tuple[Array, Array, Array]:
    """Return each row's frame, and each frame's time and run."""
    order = np.lexsort((time, run))
    starts = np.r_[True, (np.diff(run[order]) != 0) | (np.diff(time[order]) > SAME_TIME * np.ptp(time))]
    frame = np.empty(len(time), dtype=np.intp)
    frame[order] = np.cumsum(starts) - 1
    runs = run[order][starts]
    times = np.split(time[order][starts], np.flatnonzero(np.diff(runs)) + 1)
    return frame, np.concatenate([_unrounded(each) for each in times]), runs


def _unrounded(times: Array) -> Array:
    """Return an even clock if the times are one with few decimals, such as 0.033, 0.067, 0.1, and else them.

    Differences would magnify the rounding into a false force.
    """
    if len(times) < EVEN_FROM:
        return times
    step = np.median(np.diff(times))
    decimals = next((count for count in range(7) if (np.round(times, count) == times).all()), None)
    if decimals is None or 10.0**-decimals > step / 10:
        return times
    ticks = np.cumsum(np.r_[0, np.rint(np.diff(times) / step)])
    even = times[0] + np.polynomial.Polynomial.fit(ticks, times - times[0], 1)(ticks)
    off = np.abs(even - times).max() * 10.0**decimals
    return even if 0.01 < off < 0.6 and np.diff(ticks).all() else times
