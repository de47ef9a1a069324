"""A table of any size, as all its rows in parts and a bounded sample of them in memory.

A large table is sampled by hashing: each row has a key that is uniform on [0, 1), and the sample holds the
rows whose key is under the sampling rate. So it depends neither on the rows' order nor on how they are cut
into parts. The few extreme rows are added, so that it shows the whole table's ranges, gaps and labels.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import sizes
from eqdisc.data.cells import as_numbers
from eqdisc.data.columns import MAX_CATEGORIES, check_width
from eqdisc.data.io.partitions import open_table
from eqdisc.data.numerals import normalise, parse_numbers
from eqdisc.data.target import RegressionData, RowCounts, TargetSplitter, split_target
from eqdisc.errors import InputError
from eqdisc.parallel.parts import LocalParts, Parts

T = TypeVar("T")

# Keys are counted in this many bins. The counts' variance over their mean is how often a row is repeated.
_KEY_BINS = 4096
# Copies of a row have one key, and would enter a sample together. Past this many, positions count as well.
_MAX_COPIES = 1.5
# Scoring needs less memory than fitting, so it takes this many times the rows.
_SCORING_FACTOR = 5
# Several spellings can be one label, so more are kept than a category may have.
_MAX_SPELLINGS = 4 * MAX_CATEGORIES
# 2⁶⁴ over the golden ratio. Multiplying by it carries each bit into all the higher ones.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class SampledTable:
    """The rows that have a target. Their weights, if any, have a mean of one.

    Attributes:
        sample: All the rows of a small table. Of a large one, those with keys under `rate`, and its
            extreme rows, in the order of their keys.
        parts, count: All the rows, and how many they are.
    """

    sample: RegressionData
    parts: Parts[RegressionData]
    count: int
    large: bool
    rate: float

    @classmethod
    def from_data(cls, data: RegressionData) -> "SampledTable":
        """Return a small table, which is its own sample."""
        return cls(data, LocalParts.of([data]), len(data.y), large=False, rate=1.0)

    @property
    def random_sample(self) -> RegressionData:
        """The sample without the extreme rows, which would bias a score."""
        return self.sample.take(self.sample.keys < self.rate) if self.large else self.sample

    @property
    def digest(self) -> str:
        """A text that changes with the rows and their weights, but not with their order."""
        checksum, weighted_sum = self.parts.sum(_key_sums)
        return f"{self.count} {checksum % 2**64} {weighted_sum / self.count:.11f}"

    def where(self, predicate: Callable[[RegressionData], Array], share: float = 1.0) -> "SampledTable":
        """Return the rows of a large table for which a predicate is true.

        Given what `share` of the rows they are, their sample is as large as this one.
        """
        assert self.large
        return self._redrawn(self.parts.map(partial(filtered, predicate)), self.rate / share)

    def _redrawn(self, parts: Parts[RegressionData], rate: float) -> "SampledTable":
        table = _draw_sample(parts, rate)
        return replace(table, sample=replace(table.sample, notes=self.sample.notes, roles=self.sample.roles))

    def keeping(self, predicate: Callable[[RegressionData], Array]) -> "SampledTable":
        """Return the rows of a table of any size for which a predicate is true."""
        if self.large:
            return self.where(predicate)
        return SampledTable.from_data(self.sample.take(predicate(self.sample)))

    def noting(self, *notes: str) -> "SampledTable":
        return replace(self, sample=replace(self.sample, notes=(*self.sample.notes, *notes)))

    def check(self, check: Callable[[Array], T]) -> T:
        """Apply a check of the target that its extreme rows are enough for."""
        try:
            return check(self.sample.y)
        except InputError as error:
            if self.large:
                error.args = (f"{error} (The count and the row are those of a sample of the table.)",)
            raise


def sample_table(
    table: Any,
    target: str,
    inputs: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    weights: str | None = "auto",
    seed: int = 0,
) -> SampledTable:
    """Choose the target and the inputs as `split_target` does, in a table of any size.

    A large table takes two passes: one counts its rows, and one draws the sample.
    """
    seed = check_seed(seed)
    source = open_table(table, [str(target)])
    if isinstance(source, pd.DataFrame):
        return SampledTable.from_data(split_target(source, target, inputs, exclude, weights))
    splits = source.map(partial(_split_part, TargetSplitter(target, inputs, exclude, weights), seed))
    census = splits.sum(_Census.of)
    census.counts.check()
    parts = splits.map(_in_whole_table, splits.align(np.cumsum([0, *census.part_lengths[:-1]])))
    if census.has_many_copies:
        parts = parts.map(partial(_hash_positions, seed))
    result = _draw_sample(parts, census.sampling_rate).noting(*census.notes)
    return replace(result, sample=census.counts.annotate(result.sample))


def scoring_rows(table: Any, target: str, weights: str | None) -> tuple[RegressionData, int]:
    """Return a table's rows, or a large sample if they are very many and not in memory, and their count."""
    if isinstance(table, pd.DataFrame):
        data = split_target(table, target, weights=weights)
        return data, len(data.y)
    rows = sample_table(table, target, weights=weights)
    if rows.large:
        rows = _draw_sample(rows.parts, rows.rate * _SCORING_FACTOR)
    return rows.random_sample, rows.count


def check_seed(seed: Any) -> int:
    """Return the seed, or for None a fresh one, since every pass over the rows must have the same."""
    if not isinstance(seed, Integral | None) or (seed or 0) < 0:
        raise InputError(f"seed is {seed!r}. Give a whole number ≥ 0.")
    return int(np.random.default_rng().integers(2**63) if seed is None else seed)


def uniform_hash(columns: Iterable[Array], seed: int) -> Array:
    """Hash columns of 64-bit words into one number on [0, 1) for each row."""
    state: Array = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    # Two more rounds, on zeros, mix the last column as well as the others.
    for words in [*columns, *np.zeros((2, 1), np.uint64)]:
        state = state ^ words
        # A float's information is in its high bits, which multiplying alone would never carry down.
        state ^= state >> np.uint64(32)
        state *= _MIXER
    return (state >> np.uint64(11)) * 2.0**-53


def hash_cells(cells: pd.Series) -> Array:
    """Return a 64-bit word for each cell, the same for the same value in any part of the table."""
    if cells.dtype.kind in "biufm":
        return _float_bits(as_numbers(cells))
    if cells.dtype.kind == "M":
        return cells.to_numpy("datetime64[us]").view(np.uint64)
    indices, values = pd.factorize(cells)
    words = pd.util.hash_array(np.asarray(values.astype(str), dtype=object), categorize=False)
    return np.append(words, np.uint64(0))[indices]


def _float_bits(numbers: Array) -> Array:
    return np.ascontiguousarray(numbers, dtype=float).view(np.uint64)


def _row_keys(data: RegressionData, seed: int) -> Array:
    """Return numbers that are uniform on [0, 1), from each row's target, inputs and coordinates on a grid."""
    coordinates = [name for name in data.others.attrs.get("coordinates", ()) if name in data.others]
    cells = dict(pd.DataFrame(data.inputs).items()) | {name: data.others[name] for name in coordinates}
    return uniform_hash([_float_bits(data.y), *(hash_cells(cells[name]) for name in sorted(cells))], seed)


def _in_whole_table(split: tuple[RegressionData, RowCounts], start: int) -> RegressionData:
    """Return a part's rows, with their positions counted from the table's first."""
    return replace(split[0], rows=start + split[0].rows)


def _hash_positions(seed: int, data: RegressionData) -> RegressionData:
    """Mix each row's position into its key, so that copies of a row get different keys."""
    positions = data.rows.astype(np.uint64)
    return replace(data, keys=uniform_hash([data.keys.view(np.uint64), positions], seed))


def _key_sums(data: RegressionData) -> tuple[int, float]:
    keys = data.keys if len(data.keys) else _row_keys(data, 0)
    return int(keys.view(np.uint64).sum()), float(keys.sum() if data.weights is None else keys @ data.weights)


def _split_part(splitter: TargetSplitter, seed: int, frame: pd.DataFrame) -> tuple[RegressionData, RowCounts]:
    try:
        data, counts = splitter.split(frame)
    except InputError as error:
        if ", in row " in str(error):
            error.args = (f"{error} (The count and the row are those of one part of the table.)",)
        raise
    check_width(data.inputs)
    return replace(data, keys=_row_keys(data, seed)), counts


@dataclass(frozen=True, eq=False)
class _Census:
    """What the first pass counts. `zeros_and_ones` are the numbers of targets that are 0, and 1."""

    counts: RowCounts
    key_histogram: Array
    zeros_and_ones: Array
    part_lengths: tuple[int, ...]
    columns: int
    notes: tuple[str, ...]

    @classmethod
    def of(cls, part: tuple[RegressionData, RowCounts]) -> "_Census":
        data, counts = part
        key_histogram = np.bincount((data.keys * _KEY_BINS).astype(int), minlength=_KEY_BINS)
        zeros_and_ones = np.array([np.count_nonzero(data.y == value) for value in (0, 1)])
        columns = 1 + data.inputs.shape[1] + data.others.shape[1]
        return cls(counts, key_histogram, zeros_and_ones, (counts.total,), columns, data.notes)

    def __add__(self, other: "_Census") -> "_Census":
        additive = ("counts", "key_histogram", "zeros_and_ones", "part_lengths")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in additive})

    @property
    def has_many_copies(self) -> bool:
        return self.key_histogram.var() > _MAX_COPIES * self.key_histogram.mean()

    @property
    def sampling_rate(self) -> float:
        """The share of the rows to sample. An event is a target other than the commoner of 0 and 1."""
        rows = int(self.key_histogram.sum())
        event_rate = max(rows - self.zeros_and_ones.max(), 1) / rows
        return sizes.sample_rows(self.columns, event_rate) / rows


@dataclass(frozen=True, eq=False)
class _PartialSample:
    """What some parts give to a sample in the second pass, with their count of rows and total weight."""

    random: tuple[RegressionData, ...]
    extremes: RegressionData
    count: int
    weight: float

    @classmethod
    def of(cls, rate: float, data: RegressionData) -> "_PartialSample":
        weight = len(data.y) if data.weights is None else data.weights.sum()
        return cls((data.subset(data.keys < rate),), _extreme_rows(data), len(data.y), weight)

    def __add__(self, other: "_PartialSample") -> "_PartialSample":
        extremes = _extreme_rows(RegressionData.concat([self.extremes, other.extremes]))
        return _PartialSample(
            self.random + other.random, extremes, self.count + other.count, self.weight + other.weight
        )


def _draw_sample(parts: Parts[RegressionData], rate: float) -> SampledTable:
    total = parts.sum(partial(_PartialSample.of, rate))
    sample = RegressionData.concat([*total.random, total.extremes.subset(total.extremes.keys >= rate)])
    sample = replace(sample.take(np.argsort(sample.keys, kind="stable")), notes=())
    parts = parts.map(partial(RegressionData.scale_weights, factor=total.count / total.weight))
    return SampledTable(sample, parts, total.count, large=True, rate=rate)


def _extreme_rows(data: RegressionData) -> RegressionData:
    """Return a row for each input's least and greatest value, gaps and labels, and each kind of target.

    Of rows that tie, the least key is taken. So the extreme rows of a table are among those of its parts.
    """
    y = data.y
    masks = [y == 0, y == 1, y % 1 != 0, *_extreme_masks(np.where((y == 0) | (y == 1), np.nan, y))]
    rows = [_row_of_least_key(mask, data.keys) for mask in masks]
    for _, cells in pd.DataFrame(data.inputs).items():
        if cells.dtype.kind in "biufm":
            rows += [_row_of_least_key(mask, data.keys) for mask in _extreme_masks(as_numbers(cells))]
        elif cells.dtype.kind != "M":
            row_of_label = pd.Series(data.keys).groupby(hash_cells(cells)).idxmin()
            rows.append(row_of_label.to_numpy(int)[:_MAX_SPELLINGS])
            # Text may spell numbers, as in 36%.
            codes, spellings = pd.factorize(cells)
            numbers = np.append(parse_numbers(normalise(pd.Series(spellings))), np.nan)[codes]
            rows += [_row_of_least_key(mask, data.keys) for mask in _extreme_masks(numbers)]
    return data.subset(np.unique(np.concatenate(rows)))


def _extreme_masks(values: Array) -> Iterator[Array]:
    """Mark the gaps, the least values and the greatest."""
    finite = np.isfinite(values)
    known = values if finite.all() else values[finite]
    yield ~finite
    yield values == known.min(initial=np.inf)
    yield values == known.max(initial=-np.inf)


def _row_of_least_key(mask: Array, keys: Array) -> Array:
    rows = np.flatnonzero(mask)
    return rows[[keys[rows].argmin()]] if len(rows) else rows


def filtered(predicate: Callable[[RegressionData], Array], data: RegressionData) -> RegressionData:
    return data.subset(predicate(data)) if len(data.y) else data
