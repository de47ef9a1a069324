"""Whether the rows at an edge of the target's range fall there by chance, and so need a point mass.

Blanks at a dose of 0, or all the rows below a threshold, do not. Such rows are put down to the inputs when
naming a few conditions on those takes fewer nats than naming the rows.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from eqdisc.arrays import Array

# Fewer rows than this, in number or as a share, are taken for rounding.
_MIN_TIES, _MIN_TIED_SHARE = 2, 0.002


def is_point_mass(at_edge: Array, inputs: pd.DataFrame | None) -> bool:
    """Tell whether the marked rows are common, and the inputs leave to chance which they are."""
    if at_edge.sum() < max(_MIN_TIES, _MIN_TIED_SHARE * len(at_edge)):
        return False
    return inputs is None or not _is_determined(at_edge, inputs)


def _is_determined(marked: Array, inputs: pd.DataFrame) -> bool:
    count, rows = int(marked.sum()), len(marked)
    conditions = [held for _, cells in inputs.items() for held in _conditions(cells, marked) if held.any()]
    if not conditions or not np.any(conditions, axis=0).all():
        return False
    # A condition names its input, one of three kinds, and how far it reaches.
    spare = -math.log(rows + 1) - special.betaln(rows - count + 1, count + 1)
    left, nats = np.ones(count, dtype=bool), math.log(3 * inputs.shape[1] * count)
    while left.any() and (spare := spare - nats) > 0:
        left &= ~max(conditions, key=lambda held: (held & left).sum())
    return not left.any()


def _conditions(cells: pd.Series, marked: Array) -> Iterator[Array]:
    """Yield, for each condition that no other row meets, which of the marked rows meet it."""
    if cells.dtype.kind in "biuf":
        x = cells.to_numpy(float, na_value=np.nan)
        own, others = x[marked], x[~marked]
        yield own < np.fmin.reduce(others, initial=np.inf)
        yield own > np.fmax.reduce(others, initial=-np.inf)
        yield (own == 0) & (others != 0).all()
    else:
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        # Labels that occur once, as names do, set nothing apart.
        apart = (np.bincount(codes) > 1) & ~np.bincount(codes, ~marked).astype(bool)
        yield apart[codes[marked]]
