"""Inputs that are a copy or an effect of the target, against which no held-out rows guard."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.association import RankRegression, explained
from eqdisc.data.target import RegressionData

# An input is suspect when it alone explains this share of the variance of the target's ranks.
_LEAK_SHARE = 0.97
_LEAK_BINS, _LEAK_ROWS = 50, 20_000


def leaks(data: RegressionData, causes: Collection[str] = ()) -> list[str]:
    """Return a sentence on each input that all but determines the target, other than its known `causes`."""
    rows = slice(None, None, 1 + len(data.y) // _LEAK_ROWS)
    ranks, inputs = pd.Series(data.y[rows]).rank().to_numpy(), pd.DataFrame(data.inputs.iloc[rows])
    inputs = inputs.drop(columns=list(data.roles.set_aside))
    ranks = ranks - ranks.mean()
    # A lone input is meant to determine the target, and in a few rows any input may seem to.
    if inputs.shape[1] < 2 or len(ranks) < 2 * _LEAK_BINS or not ranks.any():
        return []
    if not (suspects := [name for name, column in inputs.items() if _determines(column, ranks)]):
        return []
    regression = RankRegression(inputs.drop(columns=suspects), ranks)
    others = explained(regression.response, regression.without(), [])
    # A law of one input leaves the others nothing to explain. A copy of the target leaves its causes intact.
    if not (others.is_significant and others.share > 2 * (1 - _LEAK_SHARE)):
        return []
    return [
        f"{name!r} all but determines {data.target!r}, which other inputs explain too. If it is derived from "
        "it, or would not be known in time, exclude it."
        for name in suspects
        if name not in causes or inputs[name].nunique() <= 2
    ]


def _determines(column: pd.Series, ranks: Array) -> bool:
    """Compare the variance of the ranks between bins of the column with their whole variance."""
    known = column.notna().to_numpy()
    if known.mean() < 0.5:
        return False
    column, ranks = column[known], ranks[known] - ranks[known].mean()
    max_bins = min(_LEAK_BINS, len(ranks) // 5)
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float)
        edges = np.unique(np.sort(values)[np.linspace(0, len(values) - 1, max_bins).astype(int)])
        bins = np.searchsorted(edges, values)
    elif (bins := pd.factorize(column)[0]).max() >= max_bins:
        return False
    counts = np.bincount(bins)
    if len(counts) == 2 and counts.min() >= _LEAK_BINS:
        # A yes or no explains little variance even when it is just the target against a threshold.
        low, high = sorted((ranks[bins == 0], ranks[bins == 1]), key=np.mean)
        return bool(np.quantile(low, 0.995) < np.quantile(high, 0.005))
    between = (np.bincount(bins, ranks) ** 2 / np.maximum(counts, 1)).sum()
    return bool(between > _LEAK_SHARE * (ranks @ ranks))
