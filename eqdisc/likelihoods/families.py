"""The families by name, and which of them suit a target."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.likelihoods.bernoulli import Bernoulli
from eqdisc.likelihoods.beta import Beta
from eqdisc.likelihoods.gamma import Gamma
from eqdisc.likelihoods.gaussian import Gaussian
from eqdisc.likelihoods.likelihood import Atom, Likelihood
from eqdisc.likelihoods.lognormal import LogNormal
from eqdisc.likelihoods.negative_binomial import NegativeBinomial
from eqdisc.likelihoods.point_masses import is_point_mass
from eqdisc.likelihoods.poisson import Poisson
from eqdisc.likelihoods.student_t import StudentT

# A larger number is whole only because it has no digits left for a fraction.
_MAX_COUNT = 1e12
# A positive mean with added noise can still give negative values, but seldom more than one in four.
_MIN_POSITIVE_SHARE = 0.75

FAMILIES = {
    family.name: family
    for family in (
        Likelihood("gaussian", Gaussian(constant_sd=True)),
        Likelihood("log-link-gaussian", Gaussian(constant_sd=True, log_mean=True)),
        Likelihood("heteroscedastic-gaussian", Gaussian()),
        Likelihood("student-t", StudentT()),
        Likelihood("beta", Beta(), (Atom(0, "p_zero"), Atom(1, "p_one"))),
        Likelihood("bernoulli-gamma", Gamma("wet_mean"), (Atom(0, "p_wet", complement=True),)),
        Likelihood("bernoulli", Bernoulli()),
        Likelihood("gamma", Gamma()),
        Likelihood("lognormal", LogNormal()),
        Likelihood("poisson", Poisson()),
        Likelihood("negative-binomial", NegativeBinomial()),
    )
}
# A family is chosen over one of a lower rank only if it scores clearly better.
RANKS = {
    "gaussian": 1,
    "poisson": 0,
    "beta": 1,
    **dict.fromkeys(["gamma", "lognormal", "log-link-gaussian"], 2),
    "negative-binomial": 1,
    **dict.fromkeys(["heteroscedastic-gaussian", "bernoulli-gamma"], 3),
    "student-t": 4,
}
# Sizes that stay within the reach of the log link, e^±300, as do their rounding errors.
_SIZES = (1e-110, 1e120)
# Values that stay under 1 may only be in large units. They pass for fractions if they reach above this.
_FRACTION_REACH = 0.5


def family(name: str) -> Likelihood:
    """Return the family of that name, with all its point masses."""
    if name not in FAMILIES:
        raise InputError(f"There is no likelihood {name!r}. Use 'auto' or one of: {', '.join(FAMILIES)}.")
    return FAMILIES[name]


def family_for_target(name: str, y: Array, target: str = "y") -> Likelihood:
    """Return the named family with the point masses that y needs, after checking that it can give y."""
    likelihood = family(name)
    likelihood.check(y, target)
    if (size := np.abs(y).max()) and not _SIZES[0] < size < _SIZES[1]:
        raise InputError(
            f"Column {target!r} has values of about {size:.0e}. Its largest must lie between {_SIZES[0]:g} "
            f"and {_SIZES[1]:g}, since its errors are squared. Give it in other units, or as its logarithm."
        )
    if np.isin(y, likelihood.factors[-1].excluded_values).all():
        raise InputError(
            f"Column {target!r} has only the values {' and '.join(f'{v:g}' for v in np.unique(y))}, which "
            f"leaves {name!r} nothing to fit in between. Use likelihood='bernoulli', or check the column."
        )
    atoms = tuple(atom for atom in likelihood.atoms if atom.complement or (y == atom.value).any())
    return replace(likelihood, atoms=atoms)


def could_be_counts(y: Array) -> bool:
    return bool(FAMILIES["poisson"].supports(y).all() and y.max() < _MAX_COUNT)


def suitable_families(y: Array, inputs: pd.DataFrame | None = None) -> list[str]:
    """Return the families that could give y. The first asks the least of it."""
    zeros, ones = y == 0, y == 1
    if (zeros | ones).all():
        return ["bernoulli"]
    by_chance, are_counts = _with_masses(y, inputs), could_be_counts(y)
    if by_chance and not are_counts:
        # A point mass cannot be scored against a density, except in probabilities of whole numbers.
        return by_chance
    suitable = {
        "beta": y.max() > _FRACTION_REACH and not (zeros | ones).any(),
        "poisson": are_counts,
        "negative-binomial": are_counts,
        "bernoulli-gamma": False,
        "log-link-gaussian": np.mean(y > 0) > _MIN_POSITIVE_SHARE,
    }
    plain = [name for name in RANKS if suitable.get(name, True) and FAMILIES[name].supports(y).all()]
    # Even where the inputs decide the rows at an edge, a mass may suit the other rows best.
    return plain + _with_masses(y, None)


def _with_masses(y: Array, inputs: pd.DataFrame | None) -> list[str]:
    """Return the families for the masses at the edges of y. With `inputs`, only for those left to chance."""
    are_fractions, ones = FAMILIES["beta"].supports(y).all(), y == 1
    mass_at_zero = y.min() == 0 and is_point_mass(y == 0, inputs)
    if are_fractions and ones.any() and (mass_at_zero or is_point_mass(ones, inputs)):
        return ["beta"]
    if not mass_at_zero:
        return []
    return ["bernoulli-gamma", "beta"] if are_fractions and y.max() > _FRACTION_REACH else ["bernoulli-gamma"]


def from_json(state: dict[str, Any]) -> Likelihood:
    """Invert `Likelihood.to_json`."""
    likelihood = family(state["name"])
    atoms = tuple(atom for atom in likelihood.atoms if atom.value in state["atoms"])
    return replace(likelihood, atoms=atoms).rounded(state["resolution"])
