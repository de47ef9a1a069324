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


def for_target(name: str, y: Array, target: str = "y") -> Likelihood:
    """Return the named family with the point masses that y needs, after checking that it can give y."""
    if name not in FAMILIES:
        raise InputError(f"There is no likelihood {name!r}. Use 'auto' or one of: {', '.join(FAMILIES)}.")
    family = FAMILIES[name]
    family.check(y, target)
    if np.isin(y, family.factors[-1].skips).all():
        raise InputError(
            f"Column {target!r} has only the values {' and '.join(f'{v:g}' for v in np.unique(y))}, which "
            f"leaves {name!r} nothing to fit in between. Use likelihood='bernoulli', or check the column."
        )
    return replace(family, atoms=tuple(a for a in family.atoms if a.complement or (y == a.value).any()))


def from_json(state: dict[str, Any]) -> Likelihood:
    family = FAMILIES[state["name"]]
    return replace(family, atoms=tuple(atom for atom in family.atoms if atom.value in state["atoms"]))
