"""Hold out about a fifth of the rows, so that few have a near neighbour among the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, SampledTable
from eqdisc.data.cells import lat_lon, time_column, time_order
from eqdisc.data.sampling import hash_cells, uniform_hash
from eqdisc.data.sequence import drifts
from eqdisc.errors import InputError
from eqdisc.names import find_column

_HELD_OUT = 0.2
# In a smaller table every row is needed, and a fifth of them would score little.
_MIN_ROWS = 100
# With fewer times or tiles than this, one block is too coarse a share of the data.
_MIN_BLOCKS = 10
# Tiles a side: about 20° on a global grid, which is wider than a weather system.
_TILES = (9, 18)
# Dates that are enough to show whether the day or the month comes first.
_DATES = 1000

# Marks the held-out rows in any part of a large table, as they were chosen in its sample.
TestMask = Callable[[RegressionData], Array]
# How the validation "auto" holds out the rows of a table that has no times or places.
RowScheme = Literal["auto", "random", "runs"]


@dataclass(frozen=True)
class Split:
    """Which rows are held out, if any.

    Attributes:
        test: Marks them among the rows at hand.
        description: Says which they are, as in "a random 20% of the rows".
        row_scheme: What gives this split again, with no new test for drift.
    """

    test: Array
    description: str
    mask: TestMask
    row_scheme: RowScheme = "random"

    @property
    def holds_out(self) -> bool:
        return bool(self.test.any())

    def training_rows(self, table: SampledTable) -> SampledTable:
        if not self.holds_out:
            return table
        if table.large:
            return table.where(partial(_complement, self.mask))
        return SampledTable.from_data(table.sample.take(~self.test))

    def test_rows(self, table: SampledTable) -> tuple[RegressionData, str]:
        """Return the rows to score on, which in a large table are a sample, and say which they are."""
        if not table.large:
            return table.sample.take(self.test), self.description
        held_out = table.where(self.mask, self.test.mean())
        sample = held_out.random_sample
        return sample, ("a sample of " if len(sample.y) < held_out.count else "") + self.description


def choose_split(
    data: RegressionData, validation: str | None, seed: int, row_scheme: RowScheme = "auto"
) -> Split:
    """Return the split that `discover`'s argument asks for."""
    if validation is None or (validation == "auto" and len(data.y) < _MIN_ROWS):
        return Split(np.zeros(len(data.y), dtype=bool), "", _no_rows)
    return _sparing(hold_out(data, validation, seed, row_scheme), data)


def carry_split(split: Split, data: RegressionData, other: RegressionData) -> Split:
    """Return the split of some data on other rows of the same table."""
    test = split.mask(other) if len(other.keys) else np.isin(other.rows, data.rows[split.test])
    return _sparing(replace(split, test=test), other)


def _sparing(split: Split, data: RegressionData) -> Split:
    y, test = data.y, split.test.copy()
    # The likelihood is chosen on the other rows, so they must show every kind of value that it has to give.
    for kind in y < 0, y == 0, y == 1, y > 1, y % 1 != 0:
        if kind.any() and test[kind].all():
            test[np.flatnonzero(kind)[y[kind].argmin()]] = False
    spared = data.subset(split.test & ~test).keys
    return replace(split, test=test, mask=partial(_without_keys, split.mask, spared))


def hold_out(data: RegressionData, by: str = "auto", seed: int = 0, row_scheme: RowScheme = "auto") -> Split:
    """Choose the rows to hold out.

    Args:
        by: "time" takes the last times, "space" whole tiles of latitude and longitude, "random" single
            rows, and a column's name whole groups. "auto" takes the first of the three that the table allows,
            but runs of rows in place of single ones if the target drifts along them.
        row_scheme: Settles that last choice, as a saved result does.
    """
    rng, min_blocks = np.random.default_rng(seed), _MIN_BLOCKS if by == "auto" else 2
    if by in ("auto", "time") and (split := _by_time(data.table, min_blocks)):
        return split
    if by in ("auto", "space") and (split := _by_space(data.table, min_blocks, rng)):
        return split
    if by in ("time", "space"):
        needed = "a column of times" if by == "time" else "columns 'lat' and 'lon'"
        raise InputError(f"Holding out by {by} needs {needed} with several values. Name a column of groups.")
    if by == "auto" and (drifts(data) if row_scheme == "auto" else row_scheme == "runs"):
        return _by_runs(data, rng)
    if by in ("auto", "random"):
        test = _at_random(data) if len(data.keys) else _random_blocks(_row_ranks(data), rng)
        return Split(test, f"a random {test.mean():.0%} of the rows", _at_random)
    return _by_groups(data.table, find_column(data.table.columns, by), rng)


def _by_time(table: pd.DataFrame, min_blocks: int) -> Split | None:
    if (name := time_column(table)) is None or (order := time_order(table[name])).max() + 1 < min_blocks:
        return None
    # Rows with no time come first, and so are trained on.
    test = _last_blocks(order + 1)
    first = np.flatnonzero(test)[order[test].argmin()]
    dates = table[name].iloc[[*np.flatnonzero(order >= 0)[:_DATES], first]]
    return Split(test, f"the last {test.mean():.0%} of the rows by {name!r}", partial(_since, name, dates))


def _since(name: str, dates: pd.Series, data: RegressionData) -> Array:
    """Mark the rows from the last of the `dates` on. The others show how the table spells its dates."""
    order = time_order(pd.concat([dates, data.table[name]]))
    return order[len(dates) :] >= order[len(dates) - 1]


def _by_runs(data: RegressionData, rng: np.random.Generator) -> Split:
    edges = np.quantile(data.rows, np.linspace(0, 1, _MIN_BLOCKS + 1)[1:-1])
    runs = np.searchsorted(edges, data.rows)
    test = _random_blocks(runs, rng)
    mask = partial(_in_runs, edges, np.unique(runs[test]))
    return Split(test, f"{test.mean():.0%} of the rows, in runs of successive rows", mask, "runs")


def _in_runs(edges: Array, held_out: Array, data: RegressionData) -> Array:
    return np.isin(np.searchsorted(edges, data.rows), held_out)


def _by_space(table: pd.DataFrame, min_blocks: int, rng: np.random.Generator) -> Split | None:
    if (position := lat_lon(table)) is None:
        return None
    edges = [
        pd.cut(x, count, labels=False, retbins=True)[1] for x, count in zip(position, _TILES, strict=True)
    ]
    tiles, blocks = np.unique(_tile_numbers(position, edges), return_inverse=True)
    if len(tiles) < min_blocks:
        return None
    test = _random_blocks(blocks, rng)
    mask = partial(_in_tiles, edges, np.unique(tiles[blocks[test]]))
    return Split(test, f"{test.mean():.0%} of the rows, in whole tiles of the map", mask)


def _tile_numbers(position: tuple[Array, Array], edges: list[Array]) -> Array:
    """Number the tile of the map that each row lies in. Rows with no position are in the first."""
    row, column = (
        np.where(np.isnan(x), 0, np.searchsorted(ends[1:-1], x))
        for x, ends in zip(position, edges, strict=True)
    )
    return row * (len(edges[1]) - 1) + column


def _in_tiles(edges: list[Array], held_out: Array, data: RegressionData) -> Array:
    position = lat_lon(data.table)
    return np.isin(_tile_numbers(position, edges) if position else np.zeros(len(data.y)), held_out)


def _by_groups(table: pd.DataFrame, name: str, rng: np.random.Generator) -> Split:
    groups = pd.factorize(table[name].astype(str), sort=True, use_na_sentinel=False)[0]
    if not groups.any():
        raise InputError(f"Column {name!r} has one value, so no group can be held out. Choose another.")
    test, hashes = _random_blocks(groups, rng), hash_cells(table[name])
    mask = partial(_in_groups, name, np.unique(hashes[test]), np.unique(hashes[~test]))
    return Split(test, f"{test.mean():.0%} of the rows, in whole groups of {name!r}", mask)


def _in_groups(name: str, held_out: Array, kept: Array, data: RegressionData) -> Array:
    """Mark the groups that are held out, and a share of those that the sample did not show."""
    hashes = hash_cells(data.table[name])
    return np.isin(hashes, held_out) | (~np.isin(hashes, kept) & (uniform_hash([hashes], 0) < _HELD_OUT))


def _at_random(data: RegressionData) -> Array:
    # A key's last digits are independent of its first, which decide the sample.
    return data.keys * 2**24 % 1 < _HELD_OUT


def _row_ranks(data: RegressionData) -> Array:
    """Number the rows by their content, so that neither their order nor any units decide the split."""
    order = np.argsort(data.y)
    if (np.diff(data.y[order]) == 0).any():
        keys = data.inputs.select_dtypes("number").sort_index(axis=1).iloc[:, :3]
        order = np.lexsort([*keys.to_numpy(float, na_value=np.nan).T, data.y])
    return np.argsort(order)


def _last_blocks(blocks: Array) -> Array:
    """Hold out the blocks of the highest numbers, as near to the wanted share as whole blocks come."""
    numbers, counts = np.unique(blocks, return_counts=True)
    shares = 1 - np.cumsum(counts)[: max(len(counts) - 1, 1)] / len(blocks)
    return blocks > numbers[np.argmin(np.abs(shares - _HELD_OUT))]


def _random_blocks(blocks: Array, rng: np.random.Generator) -> Array:
    return _last_blocks(rng.permutation(blocks.max() + 1)[blocks])


def _no_rows(data: RegressionData) -> Array:
    return np.zeros(len(data.y), dtype=bool)


def _without_keys(mask: TestMask, keys: Array, data: RegressionData) -> Array:
    return mask(data) & ~np.isin(data.keys, keys)


def _complement(mask: TestMask, data: RegressionData) -> Array:
    return ~mask(data)
