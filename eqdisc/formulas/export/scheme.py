"""Everything that an export needs to know about an equation."""

from collections.abc import Mapping
from dataclasses import dataclass

from eqdisc.formulas.expression import Digits, Expression, Variable

PRESSURE = Variable("p")


@dataclass(frozen=True)
class GapFilling:
    """NaN, ±infinity and any of `values` are gaps in a column, and `fill` takes their place."""

    fill: float
    values: tuple[float, ...] = ()


@dataclass(frozen=True)
class SchemeInput:
    """A column that the caller passes in.

    Attributes:
        categories: The labels of its codes 0, 1, …, if it is a category.
        marker: The name of the input that is 1 in a gap, if the equation uses one.
    """

    name: str
    gaps: GapFilling
    units: str = ""
    categories: tuple[str, ...] | None = None
    marker: str | None = None


@dataclass(frozen=True)
class VerticalIntegral:
    """An input derived from a profile x: Σ factor · Σ w x Δp / Σ w Δp, summed over its layers and the levels.

    Attributes:
        layers: Each layer's factor, and its weight w as a formula of PRESSURE, in hPa.
        levels: The gaps of each level of training, by its pressure, from the top down.
        surface: The gaps of the surface pressure, in hPa, if the levels below that are left out.
        least_weight: The floor of w, so that a layer under the ground still has a mean.
    """

    name: str
    profile: str
    layers: tuple[tuple[float, Expression], ...]
    levels: Mapping[float, GapFilling]
    surface: GapFilling | None
    least_weight: float

    @property
    def masked(self) -> bool:
        return self.surface is not None


@dataclass(frozen=True)
class Scheme:
    """A stochastic equation, as plain formulas.

    Attributes:
        family: The likelihood's name.
        latents: Each parameter's formula on its link's scale, in the inputs.
        values: Each parameter on its own scale, in variables that stand for the latents and have their names.
        mean: E[y], in the parameters.
        density: The name of the distribution apart from its point masses, such as "gamma". Its parameters
            are the last ones.
        masses: The probability of each point mass, by its value, in the parameters.
        ranges: The least, median and greatest training value of each variable in `latents`.
        guards: Formulas in the inputs. Where one is not positive, the row lies beyond a pole.
        printed: The parameters and E[y] as a paper would give them, with `digits` digits a constant.
    """

    target: str
    family: str
    inputs: tuple[SchemeInput, ...]
    latents: Mapping[str, Expression]
    values: Mapping[str, Expression]
    mean: Expression
    density: str
    masses: Mapping[float, Expression]
    ranges: Mapping[str, tuple[float, float, float]]
    guards: tuple[Expression, ...]
    integrals: tuple[VerticalIntegral, ...]
    printed: Mapping[str, Expression]
    digits: Digits
