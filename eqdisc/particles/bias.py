"""How far coarse or noisy frames may have moved the kernels, which no amount of data averages away.

Each cause is made worse on the pilot block, and the change in the kernels is taken for the size of its bias.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from eqdisc.arrays import Array
from eqdisc.particles.blocks import Block, Errors, Motion, summarise
from eqdisc.particles.fitting import Fit
from eqdisc.particles.posterior import Posterior, condition

# A change passes through zero where the bias itself need not, so it is averaged over this many nodes.
NEIGHBOURS = 5
# Noise alone moves a kernel by about this share of its variance when the method changes a little.
BY_CHANCE = 0.25


def systematic_sd(pilot: Block, fit: Fit, measurement_sd: float) -> Array:
    """Return the size of the bias at the nodes, shape (kernels, nodes)."""
    posterior, errors = fit.posterior, fit.errors

    def refitted(block: Block, errors: Errors) -> Posterior:
        return condition(
            summarise([block], fit.structure, fit.estimate, errors), posterior.priors, posterior.sigma
        )

    same = refitted(pilot, errors)
    # As in an adaptive integrator, the rule of the next lower order measures the error of the step.
    squares = (refitted(pilot, replace(errors, size=max(errors.size - 2, 1))).values - same.values) ** 2
    if measurement_sd and pilot.motion.measured.v is None:
        noise = measurement_sd * np.random.default_rng(0).standard_normal(pilot.motion.measured.x.shape)
        # Opposite shakes cancel what the noise does at first order, and leave the blur.
        shaken = [refitted(_shaken(pilot, sign * noise), errors).values for sign in (1, -1)]
        squares += (np.mean(shaken, axis=0) - same.values) ** 2
    chance = BY_CHANCE * np.maximum(_variances(same) - _variances(posterior), 0)
    return np.sqrt(np.maximum(uniform_filter1d(squares, NEIGHBOURS, axis=1) - chance, 0))


def _shaken(block: Block, noise: Array) -> Block:
    motion = block.motion
    estimated, causal = (tracks.moved(tracks.x + noise) for tracks in (motion.estimated, motion.causal))
    return Block(Motion(motion.measured, estimated, causal), block.observations.order)


def _variances(posterior: Posterior) -> Array:
    return ((posterior.factor @ posterior.white_root) ** 2).sum(axis=1).reshape(posterior.values.shape)
