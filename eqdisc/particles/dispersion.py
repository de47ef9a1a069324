"""Widening the posterior where the errors are less independent than the noise model says.

Stretches of time each pull the kernels their own way. The spread of those pulls, over the spread that
independent errors would give, is the sandwich variance over the model's. Errors that are correlated in time
or between neighbours raise it, and so do errors that are larger where the kernels are informed.
"""

import numpy as np

from eqdisc.arrays import Array
from eqdisc.particles.blocks import Block, Errors, instrumented
from eqdisc.particles.design import Estimate, Structure
from eqdisc.particles.evidence import maximise
from eqdisc.particles.posterior import Posterior

# The posterior is widened when this many stretches disagree by this many standard errors too much.
STRETCHES, OVERDISPERSED = 24, 4.0
# Widening leaves only smooth changes of a kernel in play, which correlated errors pull harder. So it repeats.
MAX_WIDENINGS, CLOSE = 5, 1.15


def stretches(block: Block) -> Array:
    """Return the stretch of time that each observation is in."""
    frame = np.unique(block.motion.measured.frame[block.observations.points], return_inverse=True)[1]
    return frame * STRETCHES // (frame.max() + 1)


def widen(
    block: Block, structure: Structure, estimate: Estimate, errors: Errors, posterior: Posterior
) -> tuple[Posterior, float]:
    """Return the posterior, and how many observations are worth one independent one."""
    size, stretch, dispersion = estimate.values.size, stretches(block), errors.dispersion
    if not size:
        return posterior, dispersion
    members = np.unique(stretch)[:, None] == stretch
    pulls, gram = np.zeros((len(members), size)), np.zeros((size, size))
    for instruments, residual, _ in instrumented(block, structure, estimate, errors):
        pulls += (members * residual) @ instruments[:, :size]
        gram += instruments[:, :size].T @ instruments[:, :size]
    most = posterior.summary.count * dispersion / (2 * len(posterior.summary.target) + 1)
    for index in range(MAX_WIDENINGS):
        ratio, chance = _ratio(posterior, pulls, gram)
        wanted = max(min(ratio, most), 1.0) if index or ratio > 1 + OVERDISPERSED * chance else 1.0
        if wanted < CLOSE * dispersion and (index or wanted > dispersion / CLOSE):
            break
        posterior = maximise(posterior.summary.thinned(wanted / dispersion), posterior.priors, explore=True)
        dispersion = wanted
    return posterior, dispersion


def _ratio(posterior: Posterior, pulls: Array, gram: Array) -> tuple[float, float]:
    """Return the ratio of the two variances, weighted by the posterior's own, and its sd by chance."""
    grid = posterior.summary.grid
    at_nodes = (posterior.factor @ posterior.white_root).reshape(-1, grid.size, len(gram))
    spread = (grid.interpolation @ at_nodes).reshape(gram.shape)
    expected = posterior.sigma**2 * spread.T @ gram @ spread
    total = np.trace(expected)
    if not total > 0:
        return 1.0, 0.0
    return ((pulls @ spread) ** 2).sum() / total, np.sqrt(2 / len(pulls)) * np.linalg.norm(expected / total)
