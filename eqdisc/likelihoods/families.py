"""The families by name, and which of them suit a target."""

from dataclasses import replace
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.likelihoods.bernoulli import Bernoulli
from eqdisc.likelihoods.beta import Beta
from eqdisc.likelihoods.gamma import Gamma
from eqdisc.likelihoods.gaussian import Gaussian
from eqdisc.likelihoods.likelihood import Atom, Likelihood
from eqdisc.likelihoods.lognormal import LogNormal
from eqdisc.likelihoods.negative_binomial import NegativeBinomial
from eqdisc.likelihoods.poisson import Poisson
from eqdisc.likelihoods.student_t import StudentT

# A larger number is whole only because it has no digits left for a fraction.
_MAX_COUNT = 1e12
# Fewer exact 0s or 1s than this, in number or as a share, are taken for rounding and not for a point mass.
_MIN_TIES = 2
_MIN_TIED_SHARE = 0.002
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
_RANKS = {
    **dict.fromkeys(["gaussian", "poisson", "beta"], 0),
    **dict.fromkeys(["gamma", "lognormal", "log-link-gaussian", "negative-binomial"], 1),
    **dict.fromkeys(["heteroscedastic-gaussian", "bernoulli-gamma"], 2),
    "student-t": 3,
}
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
    if np.isin(y, likelihood.factors[-1].excluded_values).all():
        raise InputError(
            f"Column {target!r} has only the values {' and '.join(f'{v:g}' for v in np.unique(y))}, which "
            f"leaves {name!r} nothing to fit in between. Use likelihood='bernoulli', or check the column."
        )
    atoms = tuple(atom for atom in likelihood.atoms if atom.complement or (y == atom.value).any())
    return replace(likelihood, atoms=atoms)


def suitable_families(y: Array) -> dict[str, int]:
    """Return the families that suit the support of y, the plainest first, each with its rank."""
    zeros, ones = (np.count_nonzero(y == edge) for edge in (0, 1))
    if zeros + ones == len(y):
        return {"bernoulli": 0}
    min_ties = max(_MIN_TIES, _MIN_TIED_SHARE * len(y))
    are_counts = FAMILIES["poisson"].supports(y).all() and y.max() < _MAX_COUNT
    mass_at_zero = y.min() == 0 and zeros >= min_ties
    if FAMILIES["beta"].supports(y).all() and ones and (mass_at_zero or ones >= min_ties):
        return {"beta": 0}
    suitable = {
        "beta": y.max() > _FRACTION_REACH and (mass_at_zero or not (zeros or ones)),
        "poisson": are_counts,
        "negative-binomial": are_counts,
        "bernoulli-gamma": mass_at_zero,
        "log-link-gaussian": np.mean(y > 0) > _MIN_POSITIVE_SHARE,
    }
    # A point mass cannot be scored against a density, except where both give probabilities of whole numbers.
    names = ["bernoulli-gamma", "beta"] if mass_at_zero and not are_counts else list(_RANKS)
    return {
        name: _RANKS[name]
        for name in sorted(names, key=_RANKS.__getitem__)
        if suitable.get(name, True) and FAMILIES[name].supports(y).all()
    }


def from_json(state: dict[str, Any]) -> Likelihood:
    """Invert `Likelihood.to_json`."""
    likelihood = family(state["name"])
    atoms = tuple(atom for atom in likelihood.atoms if atom.value in state["atoms"])
    return replace(likelihood, atoms=atoms).rounded(state["resolution"])
