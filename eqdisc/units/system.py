"""A unit's dimension and size from its text, and the system of one table's units.

pint does the arithmetic in a text that it parses, and never returns from m**9**9**9. So our own parser reads
the products and powers, and pint is asked about one name at a time.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import null_space

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.formulas.evaluation import Columns
from eqdisc.formulas.expression import Apply, Expression, Number, Variable, multiply
from eqdisc.formulas.parsing import parse

# pint's base dimensions, each with its SI unit.
BASES = {
    "[mass]": "kg",
    "[length]": "m",
    "[time]": "s",
    "[current]": "A",
    "[temperature]": "K",
    "[substance]": "mol",
    "[luminosity]": "cd",
    "[printing_unit]": "pixel",
}
MAX_CHARACTERS, MAX_POWER = 100, 20
# A number, or a name with the power that netCDF files write straight after it, as in "kg m-2 s-1".
_TOKEN = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d+)?)|([%‰]|(?:°|[^\W\d])(?:\w*[^\W\d])?)([-−]?\d+)?")
_SIDE_BY_SIDE = re.compile(r"(?<=[\d`)])[\s.]*(?=[`(])|(?<=[\d`)])\s+(?=\d)")
# Powers are simple fractions, so anything this small is zero.
ZERO = 1e-7


@dataclass(frozen=True)
class Unit:
    """A value x in this unit is factor · (x + offset) in SI units, which have these powers of the bases."""

    powers: tuple[float, ...] = (0.0,) * len(BASES)
    factor: float = 1.0
    offset: float = 0.0


def read_unit(text: str) -> Unit:
    """Return the unit of a text such as "km/h", "W m-2" or "°C". An empty one is a pure number."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A unit has {len(text):,} characters; the limit is {MAX_CHARACTERS}.")
    names: list[str] = []

    def hide(match: re.Match[str]) -> str:
        number, name, power = match.groups()
        names.append(name)
        return number or f"(`{len(names) - 1}`^({power or 1}))"

    hidden = _SIDE_BY_SIDE.sub(
        _product_sign, _TOKEN.sub(hide, unicodedata.normalize("NFKC", text).strip() or "1")
    )
    unreadable = InputError(f"Cannot read the unit {text!r}. Write it like 'kg*m/s^2' or 'kg m s-2'.")
    try:
        tree = parse(hidden, [str(index) for index, name in enumerate(names) if name])
    except InputError as error:
        raise unreadable from error
    if isinstance(tree, Variable):
        return _look_up(names[int(tree.name)])
    with np.errstate(all="ignore"):
        *powers, log_factor = _log_unit(tree, names).tolist()
    if not (abs(log_factor) < math.log(1e200) and all(abs(power) <= MAX_POWER for power in powers)):
        raise unreadable
    return Unit(tuple(powers), math.exp(log_factor))


def _product_sign(match: re.Match[str]) -> str:
    """Return the product sign that a gap stands for. The inside of a hidden name is no gap."""
    before = match.string[: match.start()]
    return match[0] if before.count("`") % 2 else "*"


def _log_unit(tree: Expression, names: list[str]) -> Array:
    """Return the powers and the log of the factor. Within a product, °C is a difference of temperatures."""
    match tree:
        case Variable(index):
            unit = _look_up(names[int(index)])
            return np.array([*unit.powers, math.log(unit.factor)])
        case Number(value):
            return np.array([*Unit().powers, np.log(value)])
        case Apply("mul", factors):
            return np.sum([_log_unit(factor, names) for factor in factors], axis=0)
        case Apply("pow", (base, Number(power))):
            return power * _log_unit(base, names)
    return np.full(len(BASES) + 1, np.nan)


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _in_base_units(value: float, name: str) -> Any:
    import pint

    try:
        return _registry().Quantity(value, _registry().Unit(name)).to_base_units()
    except (pint.PintError, ValueError) as error:
        raise InputError(
            f"There is no unit {name!r}. Use one that pint knows, such as 'km', 'hPa' or 'degC', or '1' for "
            "a pure number."
        ) from error


def _is_level(name: str) -> bool:
    """Say whether a unit is a level on a logarithmic scale, such as dBm, which is a pure number."""
    zero, one, two = (_in_base_units(x, name).magnitude for x in (0.0, 1.0, 2.0))
    return not math.isclose(two - one, one - zero)


def _look_up(name: str) -> Unit:
    if _is_level(name):
        return Unit()
    zero, one = _in_base_units(0.0, name), _in_base_units(1.0, name)
    factor = float(f"{one.magnitude - zero.magnitude:.12g}")
    powers = tuple(float(one.dimensionality.get(base, 0)) for base in BASES)
    return Unit(powers, factor, round(zero.magnitude / factor, 8))


def has_unusual_prefix(name: str) -> bool:
    """Say whether a name is a unit only as a metric prefix on a unit that is not metric, such as the day."""
    readings = _registry().parse_unit_name(name)
    return bool(readings) and all(
        prefix and abs(math.remainder(math.log10(_look_up(unit).factor), 1)) > ZERO
        for prefix, unit, _ in readings
    )


def pure_scales(text: str) -> set[str]:
    """Return what tells a readable unit from others of its dimension: the radian, the bit, or a level's name.

    Since an angle is a pure number, 60 rpm would otherwise be 2π Hz.
    """
    scales = set()
    for _, name, _ in _TOKEN.findall(unicodedata.normalize("NFKC", text)):
        if name and _is_level(name):
            scales.add(str(_registry().Unit(name)))
        elif name:
            scales |= {base for base, _ in _in_base_units(1.0, name).unit_items()} & {"radian", "bit"}
    return scales


def in_si(powers: Array) -> str:
    """Return the SI unit of a dimension, such as "m³/(kg·s²)"."""
    rounded = np.where(
        np.abs(6 * powers - np.round(6 * powers)) < 1e-3, np.round(6 * powers) / 6, powers.round(3)
    )
    return str(
        multiply(*(Variable(unit) ** power for unit, power in zip(BASES.values(), rounded, strict=True)))
    )


@dataclass(frozen=True, eq=False)
class UnitSystem:
    """The units of the inputs and of the target. An input that is not listed is a pure number.

    Attributes:
        constants: The dimensions that fitted constants may have, shape (constants, bases). A quantity whose
            dimension they can make up is as good as a pure number.
    """

    inputs: Mapping[str, Unit]
    target: Unit
    constants: Array

    @cached_property
    def directions(self) -> Array:
        """The changes of the base units that leave all constants as they are, shape (bases, directions)."""
        return null_space(np.vstack([self.constants, np.zeros(len(BASES))]), ZERO)

    def unit(self, name: str) -> Unit:
        """Return an input's unit."""
        return self.inputs.get(name, Unit())

    def degree(self, unit: Unit) -> Array:
        """Return the power by which a quantity grows along each of the `directions`."""
        degree = unit.powers @ self.directions
        return np.where(np.abs(degree) < ZERO, 0.0, degree)

    def is_pure(self, name: str) -> bool:
        """Say whether an input is the same in every similar system."""
        return not self.degree(self.unit(name)).any()

    @cached_property
    def offset(self) -> float:
        """What makes the target an absolute quantity, if it has to scale."""
        return self.target.offset if self.degree(self.target).any() else 0.0

    def rescaled(self, columns: Columns, logs: Array) -> dict[str, Array]:
        """Return the columns of a similar system, whose base quantities are exp(logs) times as large."""
        return {
            name: x + np.expm1(self.unit(name).powers @ logs) * (x + self.unit(name).offset)
            for name, x in columns.items()
        }

    def to_json(self) -> dict[str, Any]:
        inputs = {name: asdict(unit) for name, unit in self.inputs.items()}
        return {"inputs": inputs, "target": asdict(self.target), "constants": self.constants.tolist()}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "UnitSystem":
        def unit(saved: Mapping[str, Any]) -> Unit:
            powers = np.reshape(saved["powers"], len(BASES)).astype(float)
            return Unit(tuple(powers.tolist()), float(saved["factor"]), float(saved["offset"]))

        inputs = {name: unit(saved) for name, saved in state["inputs"].items()}
        return cls(inputs, unit(state["target"]), np.array(state["constants"], float).reshape(-1, len(BASES)))
