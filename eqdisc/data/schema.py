"""How the columns of a table become a matrix of finite numbers, in training and ever after."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data.cells import as_numbers
from eqdisc.data.columns import NO_ROLES, Column, Roles, WarningCounts, check_width, infer_columns
from eqdisc.data.io.partitions import concat_in_order, open_unless_in_memory
from eqdisc.data.io.tables import read_table
from eqdisc.errors import InputError
from eqdisc.formulas.expression import Expression, variables
from eqdisc.names import find_column
from eqdisc.units.conversion import SAME, TrainingUnits
from eqdisc.units.groups import group_values
from eqdisc.units.transform import NO_UNITS, Transform

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schema:
    """The encoding learned from a training table.

    Attributes:
        columns: One for each column of the encoded matrix. There may be none.
        notes: What was filled or set aside, in sentences.
        sources: All the training table's columns, in order. They name the columns of a bare array.
        levels: The columns of profiles, which enter only through derived inputs.
        transform: What the units make of the inputs. Its groups are the last of the columns.
        units: Those into which a later table is converted.
        target_gap_values: Numbers that stand for a gap in the target.
    """

    columns: tuple[Column, ...]
    notes: tuple[str, ...]
    sources: tuple[str, ...]
    levels: tuple[Column, ...] = ()
    transform: Transform = NO_UNITS
    units: TrainingUnits = field(default_factory=TrainingUnits)
    target_gap_values: tuple[float, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def groups(self) -> Mapping[str, Expression]:
        """The inputs that units derive from the others."""
        return self.transform.groups

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The range of each column in training."""
        return {name: (column.lower, column.upper) for name, column in self._by_name.items()}

    @classmethod
    def learn(cls, table: Any, roles: Roles = NO_ROLES) -> "Schema":
        """Decide how each column is encoded, and set aside those that cannot help."""
        frame = read_table(table)
        check_width(frame)
        if not len(frame):
            raise InputError("The table has no rows. Check the filter or the file that it came from.")
        frame, units = _without_attrs(frame)
        columns, notes = infer_columns(frame, units, roles)
        stated = {str(name): str(unit) for name, unit in units.items() if unit}
        return cls(
            tuple(columns),
            tuple(notes),
            tuple(frame.columns),
            units=TrainingUnits(stated),
            target_gap_values=roles.target_gap_values,
        )

    def encode(self, table: Any, names: Sequence[str] | None = None, warn: bool = True) -> Array:
        """Return the float64 matrix (rows, inputs), stored column by column, in the units of training.

        Args:
            table: Its columns are matched by name; those of a bare array, by position.
            names: The encoded columns wanted, in order; by default all. The table needs only their sources.
            warn: Whether to warn of gaps and labels that training did not see.
        """
        source = open_unless_in_memory(table, self.sources)
        if isinstance(source, pd.DataFrame):
            if isinstance(table, np.ndarray | list | tuple):
                source = self._name_array_columns(source)
            matrix, warnings = _Encoder(self, source).encode(names)
        else:
            pieces, counts = zip(*source.map(partial(self._encode_part, names)), strict=True)
            matrix = np.asfortranarray(concat_in_order(pieces))
            warnings = sum(counts, WarningCounts())
        if warn:
            for (before, after), count in warnings.items():
                log.warning(f"{before}{count:,}{after}" if after else before)
        return matrix

    def gaps(self, table: Any, name: str) -> Array:
        """Mark the rows of a table in which a numeric column has a gap."""
        marker = replace(self[name], name=f"{name}_missing")
        return replace(self, columns=(marker,), levels=()).encode(table)[:, 0] > 0

    def _name_array_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give the columns x0, x1, … of a bare array the names that they had in training."""
        if list(frame.columns) != [f"x{j}" for j in range(frame.shape[1])]:
            return frame
        if frame.shape[1] != len(self.sources):
            raise InputError(
                f"The array has {frame.shape[1]} columns, but training had {len(self.sources)}. "
                "Pass the same columns in the same order, or a DataFrame."
            )
        return frame.set_axis(self.sources, axis=1)

    def _encode_part(
        self, names: Sequence[str] | None, part: pd.DataFrame
    ) -> tuple[pd.DataFrame, WarningCounts]:
        matrix, warnings = _Encoder(self, part).encode(names)
        piece = pd.DataFrame(matrix, part.index, copy=False)
        piece.attrs = part.attrs
        return piece, warnings

    def __getitem__(self, name: str) -> Column:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in (*self.columns, *self.levels)}

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": tuple(map(asdict, self.columns)),
            "notes": self.notes,
            "sources": self.sources,
            "levels": tuple(map(asdict, self.levels)),
            "recasting": self.transform.to_json(),
            "units": asdict(self.units),
            "target_gap_values": self.target_gap_values,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Schema":
        columns, levels = (tuple(map(Column.from_json, state[key])) for key in ("columns", "levels"))
        needed = {name for column in columns if column.vertical for name in column.vertical.profile.sources}
        if not needed <= {column.name for column in columns + levels}:
            raise ValueError("A derived input needs a column that the schema lacks.")
        notes, sources = (tuple(map(str, state[key])) for key in ("notes", "sources"))
        stated = {column.name: column.units for column in columns + levels if column.units}
        units = TrainingUnits.from_json(state["units"]) if "units" in state else TrainingUnits(stated)
        fills = tuple(map(float, state.get("target_gap_values", ())))
        schema = cls(columns, notes, sources, levels, units=units, target_gap_values=fills)
        return replace(schema, transform=Transform.from_json(state.get("recasting"), schema.ranges))


class _Encoder:
    """Encodes one table, or one part, by a schema, and counts what training did not see."""

    def __init__(self, schema: Schema, table: pd.DataFrame) -> None:
        self._schema = schema
        self._frame, self._units = _without_attrs(table)
        self._warnings = WarningCounts()
        # The inputs of one profile come together, so only the last profile's values are kept.
        self._last_profile: dict[tuple[str, ...], Array] = {}

    def encode(self, names: Sequence[str] | None) -> tuple[Array, WarningCounts]:
        columns = self._schema.columns if names is None else [self._schema[name] for name in names]
        matrix = np.empty((len(self._frame), len(columns)), order="F")
        for j, column in enumerate(columns):
            matrix[:, j] = self._evaluate(column)
        return matrix, self._warnings

    def _evaluate(self, column: Column) -> Array:
        """Return a dimensionless group, a vertical input, or a column of the table."""
        if group := self._schema.groups.get(column.name):
            return group_values(
                group, {name: self._evaluate(self._schema[name]) for name in variables(group)}
            )
        if column.vertical:
            return column.vertical.evaluate(self._read_profile(column.vertical.profile.sources))
        return self._read(column)

    def _read_profile(self, sources: tuple[str, ...]) -> Array:
        if sources not in self._last_profile:
            self._last_profile = {sources: np.array([self._read(self._schema[name]) for name in sources]).T}
        return self._last_profile[sources]

    def _read(self, column: Column) -> Array:
        source = column.source if column.source in self._frame else self._find_respelled(column.source)
        cells = self._frame[source]
        if column.categories is not None or column.marks_gaps:
            return column.encode(cells, self._warnings)
        convert = self._schema.units.conversion(column.source, self._units.get(source))
        if convert is SAME:
            return column.encode(cells, self._warnings)
        # The number that stands for a gap is the same in any unit.
        values = as_numbers(cells)
        values = np.where(np.isin(values, column.gap_values), np.nan, convert(values))
        return replace(column, gap_values=()).encode(pd.Series(values), self._warnings)

    def _find_respelled(self, name: str) -> str:
        # A missing 'T' must not be taken from a 't' that training knew as another column.
        unknown = self._frame.columns.difference(self._schema.sources, sort=False)
        if unknown.empty:
            raise InputError(f"There is no column {name!r}, which the result needs. Add it to the table.")
        return find_column(unknown, name)


def _without_attrs(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Take the units off a table, since pandas copies all `attrs` whenever a column is read."""
    units = frame.attrs.get("units")
    return pd.DataFrame(frame, copy=False), units if isinstance(units, dict) else {}
