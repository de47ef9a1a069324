"""Rows that a fit leaves out, as rules that find them in any part of a table and in any order."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data.association import normal_scores
from eqdisc.data.cells import as_numbers
from eqdisc.data.columns import is_known
from eqdisc.data.sampling import SampledTable, filtered
from eqdisc.data.screening import numeric_inputs
from eqdisc.data.tails import count_isolated, descending, ends, gap_probability
from eqdisc.data.target import RegressionData, listed_rows
from eqdisc.names import find_column, listed

# A trip through a text file may change a number's last digits.
_TOLERANCE = 1e-12
# The risk of suspecting an honest row. That costs little, as it returns if it lies on the equation.
_LEVEL = 0.1
# A slip hits one cell. A target that stands out too, at this level, vouches for its row.
_VOUCHES = 0.25
# Slips fall on rows at random. Far rows whose targets are this many standard errors from that are a regime.
_REGIME = 2.5
# More rows than this, or fewer rows than this for each, are no longer exceptions.
MAX_OUTLIERS, ROWS_PER_OUTLIER = 20, 10
# More gross errors than this, and than one in a hundred, are a heavy tail, which the likelihood describes.
FEW_OUTLIERS = 3


@dataclass(frozen=True)
class Gaps:
    """The rows in which an input has a gap."""

    name: str
    gap_values: tuple[float, ...]

    def marks(self, data: RegressionData) -> Array:
        return ~is_known(_values(data, self.name), self.gap_values)

    def note(self, table: SampledTable) -> str:
        rows = table.sample.rows[self.marks(table.sample)]
        which = "the rows" if table.large else f"{len(rows):,} of {table.count:,} rows ({listed_rows(rows)})"
        return f"Set aside {which} where {self.name!r} has a gap, since the equation needs its value."


@dataclass(frozen=True)
class Outlier:
    """The rows whose cells lie within some bounds, which are usually those of one row."""

    bounds: Mapping[str, tuple[float, float]]

    @classmethod
    def of_row(cls, data: RegressionData, row: int, inputs: Sequence[str]) -> "Outlier":
        cells = {name: float(_values(data, name)[row]) for name in [*inputs, data.target]}
        margins = {name: _TOLERANCE * abs(value) for name, value in cells.items() if math.isfinite(value)}
        return cls({name: (cells[name] - margin, cells[name] + margin) for name, margin in margins.items()})

    def marks(self, data: RegressionData) -> Array:
        cells = ((_values(data, name), bounds) for name, bounds in self.bounds.items())
        return np.logical_and.reduce([(low <= values) & (values <= high) for values, (low, high) in cells])

    def note(self, table: SampledTable) -> str:
        data = table.sample.subset(self.marks(table.sample))
        others = " and any as far out" if table.sample.target not in self.bounds else ""
        # Notes are saved, so they hold no cells.
        return (
            f"Set aside {listed_rows(data.rows)}{others}: far off the equation that the other rows follow. "
            f"Look for a mistyped cell in {listed(self.bounds)}."
        )


Omission = Gaps | Outlier


@dataclass(frozen=True)
class OutlierPosition:
    """An outlier without its cells.

    Attributes:
        position: That of one of its rows in the table.
        is_sorted: Whether that is after sorting by the target and `inputs`, and so holds for any order.
    """

    inputs: tuple[str, ...]
    position: int
    is_sorted: bool

    @classmethod
    def of(cls, outlier: Outlier, table: SampledTable) -> "OutlierPosition":
        inputs = tuple(name for name in outlier.bounds if name != table.sample.target)
        if table.large:
            return cls(inputs, int(_rows_where(table, outlier.marks).rows[0]), is_sorted=False)
        marks = outlier.marks(table.sample)[_sorting(table.sample, inputs)]
        return cls(inputs, int(marks.argmax()), is_sorted=True)

    def found_in(self, table: SampledTable) -> list[Outlier]:
        """Return the outlier, or nothing if the table has no such row."""
        if self.is_sorted:
            data = RegressionData.concat(list(table.parts))
            data = data.subset(_sorting(data, self.inputs)[self.position : self.position + 1])
        else:
            data = _rows_where(table, self._marks)
        return [Outlier.of_row(data, row, self.inputs) for row in range(len(data.y))]

    def _marks(self, data: RegressionData) -> Array:
        return np.equal(data.rows, self.position)


def _sorting(data: RegressionData, inputs: Sequence[str]) -> Array:
    return np.lexsort([_values(data, name) for name in [*inputs, data.target]])


def _rows_where(table: SampledTable, predicate: Callable[[RegressionData], Array]) -> RegressionData:
    return RegressionData.concat(list(table.parts.map(partial(filtered, predicate))))


@dataclass(frozen=True)
class Omissions:
    """The rows that the search did not see: those that stay `dropped`, and those `restored` after it."""

    dropped: tuple[Omission, ...] = ()
    restored: tuple[Omission, ...] = ()


@dataclass(frozen=True)
class SavedOmissions:
    """`Omissions` as a result keeps them, with no row's cells."""

    dropped: tuple[Omission | OutlierPosition, ...]
    restored: tuple[Omission | OutlierPosition, ...]

    @classmethod
    def of(cls, omissions: Omissions, table: SampledTable) -> "SavedOmissions":
        def saved(rule: Omission) -> Omission | OutlierPosition:
            # Bounds on one input alone are a fence, and no row.
            if isinstance(rule, Gaps) or table.sample.target not in rule.bounds:
                return rule
            return OutlierPosition.of(rule, table)

        return cls(tuple(map(saved, omissions.dropped)), tuple(map(saved, omissions.restored)))

    def found_in(self, table: SampledTable) -> Omissions:
        def found(rules: Sequence[Omission | OutlierPosition]) -> Iterator[Omission]:
            for rule in rules:
                yield from rule.found_in(table) if isinstance(rule, OutlierPosition) else [rule]

        return Omissions(tuple(found(self.dropped)), tuple(found(self.restored)))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "SavedOmissions":
        return cls(*(tuple(map(_from_json, state.get(key, ()))) for key in ("dropped", "restored")))


def _from_json(state: Mapping[str, Any]) -> Omission | OutlierPosition:
    if "position" in state:
        inputs = tuple(map(str, state["inputs"]))
        return OutlierPosition(inputs, int(state["position"]), bool(state["is_sorted"]))
    if "bounds" not in state:
        return Gaps(str(state["name"]), tuple(map(float, state["gap_values"])))
    return Outlier({str(name): (float(low), float(high)) for name, (low, high) in state["bounds"].items()})


def is_kept(omissions: Sequence[Omission], data: RegressionData) -> Array:
    """Mark the rows that none of these leaves out."""
    return ~np.logical_or.reduce([np.zeros(len(data.y), bool), *(rule.marks(data) for rule in omissions)])


def without(table: SampledTable, omissions: Sequence[Omission]) -> SampledTable:
    return table.keeping(partial(is_kept, omissions)) if omissions else table


def isolated_rows(table: SampledTable) -> list[Outlier]:
    """Return the rows in which an input stands apart from its column, and the target does not.

    Such a row has all the leverage there is: any term that bends towards it costs nothing in the others.
    """
    data, outliers = table.sample, []
    numbers = {
        n: x for n, x in numeric_inputs(data).items() if n not in {*data.roles.labels, *data.roles.set_aside}
    }
    for name, cells in numbers.items():
        values = np.where(is_known(cells, data.roles.gap_values.get(name, ())), cells, np.nan)
        # A sample holds the whole table's extremes, which lie further out than its own.
        for rows, fence in _isolated(values, _LEVEL * table.rate / len(numbers)):
            if vouches_for(data.y, rows):
                continue
            if table.large:
                beyond = (fence, math.inf) if values[rows[0]] > fence else (-math.inf, fence)
                outliers.append(Outlier({name: beyond}))
            else:
                outliers += [Outlier.of_row(data, row, [name]) for row in rows]
    return outliers


def _isolated(values: Array, level: float) -> Iterator[tuple[Array, float]]:
    """Yield for each end its isolated rows, and a value between them and the rest. Replicates are meant."""
    for order in ends(values):
        ordered = values[order]
        single = np.append(np.diff(ordered[: MAX_OUTLIERS + 1]) != 0, False).argmin()
        most = min(int(single), len(order) // ROWS_PER_OUTLIER)
        if most and (count := count_isolated(descending(ordered, ordered), most, level)):
            inner, outer = ordered[count], ordered[count - 1]
            yield order[:count], float(inner + min((outer - inner) / 2, inner - ordered[-1], key=abs))


def vouches_for(y: Array, rows: Array) -> bool:
    """Tell whether these rows hold the target's most extreme values by some margin, or agree in theirs."""
    if len(rows) > 1 and abs(normal_scores(y)[rows].sum()) > _REGIME * math.sqrt(len(rows)):
        return True
    return any(
        set(order[: len(rows)]) == set(rows)
        and gap_probability(descending(y[order], y), len(rows)) < _VOUCHES
        for order in ends(y)
    )


def _values(data: RegressionData, name: str) -> Array:
    return data.y if name == data.target else as_numbers(data.inputs[find_column(data.inputs.columns, name)])
