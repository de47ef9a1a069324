"""Learn the kernel and the posterior together: screen, select, solve, and again until nothing gains."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqdisc import progress
from eqdisc.gp.latent import Latent
from eqdisc.gp.rows import Rows
from eqdisc.gp.screening import shortlist
from eqdisc.gp.selection import select
from eqdisc.gp.solver import FINE, ROUGH, solve
from eqdisc.gp.sparsity import InclusionPrior
from eqdisc.gp.working import working_problems
from eqdisc.likelihoods import Density, Likelihood

log = logging.getLogger(__name__)

_MAX_ROUNDS = 12
# A round that gains less than this, in nats and in nats a row, is the last.
_SETTLED, _SETTLED_PER_ROW = 1.0, 5e-4
# Spread waits this many rounds, or it would pass off the centre's missing terms as noise.
_CENTRE_FIRST = 2
# Strong terms are found on a small sample. Each later sample is this much larger, and needs few rounds.
_MIN_SAMPLE, _GROWTH = 4000, 8


def train(rows: Rows, likelihood: Likelihood, max_order: int, rng: np.random.Generator) -> tuple[Latent, ...]:
    """Return a latent for each parameter. The likelihood's factors share nothing, so each is fitted alone."""
    latents: list[Latent] = []
    for factor in likelihood.factors:
        chosen, outcome = factor.observe(rows.y)
        own, density = replace(rows[chosen], y=outcome), factor.density
        with progress.step(f"Fitting the GP for {', '.join(p.name for p in density.parameters)}"):
            starts = zip(density.start(outcome), density.scales(outcome), strict=True)
            found: Sequence[Latent] = [
                Latent.constant(float(at), float(scale), len(own)) for at, scale in starts
            ]
            for sample in _samples(own, rng):
                found = _search(sample, density, found, max_order)
            latents += solve(own, density, found, FINE).latents
    return tuple(latents)


def _samples(rows: Rows, rng: np.random.Generator) -> list[Rows]:
    if len(rows) < _MIN_SAMPLE * _GROWTH / 2:
        return [rows]
    return [*_samples(rows.sample(max(len(rows) // _GROWTH, _MIN_SAMPLE), rng), rng), rows]


def _search(rows: Rows, density: Density, latents: Sequence[Latent], max_order: int) -> Sequence[Latent]:
    prior = InclusionPrior(len(rows.axes), rows.weights.sum())
    fresh = all(len(latent.terms) == 1 for latent in latents)
    waiting = _CENTRE_FIRST if fresh and any(p.spread and not p.constant for p in density.parameters) else 0
    for number in range(_MAX_ROUNDS):
        fit = solve(rows, density, latents, ROUGH)
        latents, gain = [], 0.0
        for parameter, problem in zip(density.parameters, working_problems(rows, density, fit), strict=True):
            if parameter.constant or (parameter.spread and number < waiting):
                latents.append(problem.latent)
                continue
            terms, own_gain = select(problem, shortlist(problem, prior, max_order), prior)
            latents.append(problem.rebased(terms))
            gain += own_gain
        log.debug("Round %d on %d rows: ELBO %.1f, new terms gain %.1f.", number, len(rows), fit.elbo, gain)
        if gain < _SETTLED + _SETTLED_PER_ROW * prior.rows:
            if number >= waiting:
                break
            waiting = 0
    return latents
