"""How strongly the data calls for a term, beyond chance and beyond the method's own errors."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import fdtri

from eqdisc.arrays import Array
from eqdisc.particles.evidence import maximise
from eqdisc.particles.posterior import Posterior, Summary

# A term that the user did not ask for must add this many nats. Chance adds under five, 99 times in 100.
DECISIVE = 8.0
# The same in a classical test: the chance of adding a term that is not there.
CHANCE = 1e-4
# The method's own errors stay below this share of the signal, by whether the observations are differenced.
TRUNCATION = {False: 1e-4, True: 3e-3}


def allowance(summary: Summary, sigma: float, differenced: bool, share: float = 0.3) -> float:
    """Return the χ² that the method's own small errors can account for, as those do not average out.

    They add to the noise, so they are also below some `share` of its variance.
    """
    signal = float(summary.target @ summary.target) / sigma**2
    return min(share * summary.count, TRUNCATION[differenced] ** 2 * signal)


def support(posterior: Posterior, kernels: list[int], differenced: bool) -> float:
    """Return the log Bayes factor for these kernels against their being zero, less the allowance."""
    summary, kept = posterior.summary, ~np.isin(range(len(posterior.priors)), kernels)
    priors = [prior for prior, keep in zip(posterior.priors, kept, strict=True) if keep]
    columns = np.repeat(kept, summary.grid.size)
    if len(priors) < 3:
        without = maximise(replace(summary, design=summary.design[:, columns]), priors, explore=False)
        gain = posterior.log_evidence - without.log_evidence
    else:
        # Among many kernels, one less hardly moves the others' priors. The factor is then the prior density
        # of zero over its posterior density.
        upper = np.linalg.qr(posterior.white_root[~columns].T, mode="r")
        distance = solve_triangular(upper, posterior.white_mean[~columns], trans=1)
        gain = float(distance @ distance / 2 + np.log(np.abs(np.diag(upper))).sum())
    return gain - allowance(summary, posterior.sigma, differenced) / 2


def share_removed(before: Summary, after: Summary, differenced: bool) -> float:
    """Return the share of the noise's variance that more columns remove, or 0 if chance could do it."""
    added, spare = len(after.target) - len(before.target), after.count - len(after.target)
    if added < 1 or spare < added:
        return 0.0
    variance = after.rest / spare
    gain = (before.rest - after.rest) / variance - allowance(after, variance**0.5, differenced)
    if gain < added * fdtri(added, spare, 1 - CHANCE):
        return 0.0
    return 1 - variance * (spare + added) / before.rest


def chi_square(posterior: Posterior, parameters: list[int], change: Array) -> float:
    """Return how far a change in some flat parameters goes beyond their uncertainty."""
    return float((np.linalg.lstsq(posterior.step_root[parameters], change, rcond=None)[0] ** 2).sum())
