"""The units of the columns, which an equation must respect."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from eqdisc.priors.base import Prior, as_tuple


@dataclass(frozen=True, repr=False)
class Units(Prior):
    """The equation is dimensionally consistent: `Units({"m": "kg", "v": "m/s", "E": "J"})`.

    Args:
        of: The unit of the target, and of each input or profile that has one.
        constants: The units of physical constants that the law holds but the table does not.
    """

    of: Mapping[str, str]
    constants: str | Sequence[str] = ()

    def check(self) -> None:
        self.need(isinstance(self.of, dict) and self.of, "give the units as {'v': 'm/s', 't': 's'}")
        for unit in (*self.of.values(), *as_tuple(self.constants)):
            self.need(
                isinstance(unit, str) or unit == 1, "give each unit as text, with '1' for a pure number"
            )

    def without(self, columns: Collection[str]) -> "Units":
        """Return the units of the other columns, so that one declaration serves any choice of inputs."""
        return replace(
            self, of={name: unit for name, unit in self.of.items() if name not in columns} or self.of
        )
