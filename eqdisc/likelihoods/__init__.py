"""Chained likelihoods: each parameter of a distribution has its own latent function."""

from eqdisc.likelihoods.density import Density, Parameter
from eqdisc.likelihoods.families import FAMILIES, candidates, for_target, from_json
from eqdisc.likelihoods.likelihood import Factor, Likelihood
from eqdisc.likelihoods.links import ARRAYS, Link, Ops

__all__ = [
    "ARRAYS",
    "FAMILIES",
    "Density",
    "Factor",
    "Likelihood",
    "Link",
    "Ops",
    "Parameter",
    "candidates",
    "for_target",
    "from_json",
]
