"""Chained likelihoods: each parameter of a distribution has its own latent function (Saul et al. 2016).

- `links`: between a latent and its parameter.
- `density`: what a distribution provides. `gaussian`, `gamma` and the others hold one each.
- `recording`: exact, blurred or rounded observations.
- `likelihood`: a density with point masses and a recording.
- `families`: the likelihoods by name, and those that suit a target.
- `point_masses`: whether the inputs leave the rows at an edge to chance.
- `mixture`: a weighted average of distributions.
- `quadrature`: expectations under normal latents.
- `chained`: any family as a GPflow likelihood. Importing it loads TensorFlow.
"""

from eqdisc.likelihoods.density import Density, Parameter
from eqdisc.likelihoods.families import FAMILIES, family_for_target, from_json, suitable_families
from eqdisc.likelihoods.likelihood import Factor, Likelihood
from eqdisc.likelihoods.links import ARRAYS

__all__ = [
    "ARRAYS",
    "FAMILIES",
    "Density",
    "Factor",
    "Likelihood",
    "Parameter",
    "family_for_target",
    "from_json",
    "suitable_families",
]
