"""A new table's columns in the units that they had in training."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.units.system import ZERO, Unit, pure_scales, read_unit


@dataclass(frozen=True)
class Conversion:
    """x ↦ factor · (x + source_offset) − target_offset."""

    factor: float = 1.0
    source_offset: float = 0.0
    target_offset: float = 0.0

    @classmethod
    def between(cls, source: str, target: str) -> "Conversion":
        """Return the conversion between two units' texts, or refuse them."""
        old, new = read_unit(source), read_unit(target)
        if not _same_dimension(old, new) or pure_scales(source) != pure_scales(target):
            raise InputError("They do not measure the same thing.")
        # A unit's factor is a sum of logarithms. Without its rounding errors, 100% is exactly 1.
        factor = float(f"{old.factor / new.factor:.13g}")
        return SAME if (factor, old.offset) == (1, new.offset) else cls(factor, old.offset, new.offset)

    def __call__(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.factor * (values + self.source_offset) - self.target_offset


SAME = Conversion()


@dataclass(frozen=True)
class TrainingUnits:
    """The units of the training table's columns, the target among them.

    Attributes:
        stated: By the table itself.
        declared: By a `Units` prior, which overrules the table.
    """

    stated: Mapping[str, str] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> str:
        """Return a column's unit, which is empty if it is not known."""
        return self.declared.get(name) or self.stated.get(name, "")

    def conversion(self, name: str, unit: str | None) -> Conversion:
        """Return the conversion from what a new table states for a column. It takes a unit on both sides."""
        if not unit or not self[name] or unit in (self[name], self.stated.get(name)):
            return SAME
        try:
            return Conversion.between(str(unit), self[name])
        except InputError as error:
            if _spelling(str(unit)) == _spelling(self[name]) or are_fractions(str(unit), self[name]):
                return SAME
            raise InputError(
                f"{name!r} is in {unit!r} here, which cannot be converted to the {self[name]!r} of training. "
                f"{error} Check that it is the right column, and state its values in {self[name]!r}."
            ) from error

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "TrainingUnits":
        """Undo `dataclasses.asdict`."""
        return cls(
            *({name: str(unit) for name, unit in state[key].items()} for key in ("stated", "declared"))
        )


def stated_unit(source: Any, name: str) -> str | None:
    """Return the unit that a table or a Series states for a column, or a DataArray for itself."""
    units = getattr(source, "attrs", {}).get("units")
    return units.get(name) if isinstance(units, dict) else units


def are_fractions(one: str, other: str) -> bool:
    """Say whether one unit is "1", as that of 36% is, and the other "kg/kg" or a word such as "fraction"."""
    if "1" not in (one, other):
        return False
    text = other if one == "1" else one
    try:
        return read_unit(text) == Unit() and not pure_scales(text)
    except InputError:
        return not re.search("%|‰|cent", text.lower())


def _same_dimension(one: Unit, other: Unit) -> bool:
    return all(abs(a - b) < ZERO for a, b in zip(one.powers, other.powers, strict=True))


def _spelling(unit: str) -> str:
    """Return one spelling for "deg C" and "degC", "m s-1" and "ms-1", and the like."""
    return re.sub(r"[\s*^.]", "", unit)
