"""The few rows from which a sample learns the whole table's ranges, gaps and labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_numbers
from eqdisc.data.keys import codes
from eqdisc.data.schema import MAX_CATEGORIES
from eqdisc.data.target import Labelled

# Several spellings can be one label, so more are kept than a category may have.
_SPELLINGS = 4 * MAX_CATEGORIES


def landmarks(data: Labelled) -> Array:
    """Return the positions of a row for each input's extremes, gaps and labels, and each kind of target.

    Of rows that tie, the least key is taken. So the landmarks of a table are among those of its parts.
    """
    y, keys = data.y, data.keys
    between = np.where((y == 0) | (y == 1), np.nan, y)
    kinds = [y == 0, y == 1, y % 1 != 0, *_ends(between)]
    found = [_first(kind, keys) for kind in kinds]
    for _, cells in pd.DataFrame(data.inputs).items():
        if cells.dtype.kind in "biufm":
            found += [_first(kind, keys) for kind in _ends(as_numbers(cells))]
        elif cells.dtype.kind != "M":
            least = pd.Series(keys).groupby(codes(cells)).idxmin()
            found.append(least.to_numpy(int)[:_SPELLINGS])
    return np.unique(np.concatenate(found))


def _ends(values: Array) -> Iterator[Array]:
    """Mark the gaps, the least values and the greatest."""
    finite = np.isfinite(values)
    known = values if finite.all() else values[finite]
    yield ~finite
    yield values == known.min(initial=np.inf)
    yield values == known.max(initial=-np.inf)


def _first(marked: Array, keys: Array) -> Array:
    rows = np.flatnonzero(marked)
    return rows[[keys[rows].argmin()]] if len(rows) else rows
