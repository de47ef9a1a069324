"""Several targets that are the components of one vector field."""

from collections.abc import Sequence
from dataclasses import dataclass

from eqdisc.priors.base import Prior, as_tuple

# For each component of the field, the derivatives that it sums: a sign, a potential and a coordinate.
Recipe = list[list[tuple[int, int, int]]]


@dataclass(frozen=True, repr=False)
class _Field(Prior):
    coordinates: Sequence[str]

    def check(self) -> None:
        self.need_names(self.coordinates)
        count = len(as_tuple(self.coordinates))
        self.need(len(set(as_tuple(self.coordinates))) == count in (2, 3), "list two or three coordinates")
        self.need(self.parameter is None, "leave parameter out: it binds the targets' means")

    def potentials(self) -> tuple[tuple[str, ...], Recipe]:
        """Return the names of the functions from which the field derives, and how it does."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class DivergenceFree(_Field):
    """The targets are a flow without sources: `DivergenceFree(["x", "y"])`, in the targets' order."""

    def potentials(self) -> tuple[tuple[str, ...], Recipe]:
        if len(self.coordinates) == 2:
            return ("psi",), [[(1, 0, 1)], [(-1, 0, 0)]]
        curl = [[(1, (i + 2) % 3, (i + 1) % 3), (-1, (i + 1) % 3, (i + 2) % 3)] for i in range(3)]
        return ("A1", "A2", "A3"), curl


@dataclass(frozen=True, repr=False)
class CurlFree(_Field):
    """The targets are the gradient of a potential: `CurlFree(["x", "y"])`, in the targets' order."""

    def potentials(self) -> tuple[tuple[str, ...], Recipe]:
        return ("phi",), [[(1, 0, i)] for i in range(len(self.coordinates))]
