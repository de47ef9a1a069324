"""Learn the kernel and the posterior together: screen, select, solve, and again until nothing gains."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from eqdisc import progress
from eqdisc.gp.inference.irls import irls_problems
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.posterior import Posterior
from eqdisc.gp.inference.rows import AnyRows, GridRows
from eqdisc.gp.inference.solver import FINE, ROUGH, SolverEffort, VariationalFit, solve
from eqdisc.gp.selection.dense import DenseFallback
from eqdisc.gp.selection.screening import screen
from eqdisc.gp.selection.serial import allow_for_sequence
from eqdisc.gp.selection.stepwise import select
from eqdisc.gp.selection.waves import screen_waves
from eqdisc.likelihoods import Factor, Likelihood

log = logging.getLogger(__name__)

RowsT = TypeVar("RowsT", bound=AnyRows)
# Gives a factor's first latents, each with an intercept alone, from the rows that it explains.
Initialiser = Callable[[AnyRows, Factor], Sequence[Latent]]

# A round that gains less than this, in nats and in nats a row, is the last.
_CONVERGED, _CONVERGED_PER_ROW = 1.0, 2e-4
# Dropping a term lowers the ELBO by design, but never by this many nats, and nats a row.
_SETBACK, _SETBACK_PER_ROW = 30.0, 0.05
# Spread waits this many rounds, or it would pass off the centre's missing terms as noise.
SPREAD_DELAY = 2
# Strong terms are found on a small sample. Each later sample is this much larger, and gets few rounds.
_MIN_SAMPLE, _GROWTH, _WARM_ROUNDS = 4000, 8, 3


def constant_latents(rows: AnyRows, factor: Factor) -> list[Latent]:
    """Return a latent with an intercept alone for each of the factor's parameters, given its rows."""
    starts = zip(factor.density.start(rows.local.y), factor.density.scales(rows.local.y), strict=True)
    return [Latent.constant(float(offset), float(scale), len(rows)) for offset, scale in starts]


def given_latents(latents: Sequence[Latent]) -> Initialiser:
    """Return the initialiser that starts from these latents, one for each of the likelihood's parameters."""
    return lambda rows, factor: latents[factor.latents]


def train(
    rows: AnyRows,
    likelihood: Likelihood,
    max_order: int,
    rng: np.random.Generator,
    effort: SolverEffort = FINE,
    start: Initialiser = constant_latents,
    dense: bool = False,
    waves: bool = False,
    serial: bool = False,
) -> Posterior:
    """Fit a latent for each parameter. The likelihood's factors share nothing, so each is fitted alone.

    Args:
        dense: Whether a dense kernel may take the place of crowded terms.
        waves: Whether terms may be waves.
        serial: Whether to allow for errors that are alike along the rows' sequence.
    """
    fitted: list[Latent] = []
    sample_effort = replace(ROUGH, rounds=effort.rounds)
    for factor in likelihood.for_fitting(rows.local.y).factors:
        observed = factor_rows(rows, factor)
        names = ", ".join(parameter.name for parameter in factor.density.parameters)
        with progress.step(f"Fitting the GP for {names}"):
            latents = start(observed, factor)
            fallback = DenseFallback(observed, factor, max_order, allowed=dense)
            for sample in _growing_samples(observed, rng):
                latents = _search(sample, factor, latents, max_order, sample_effort, fallback, waves).latents
            fit = _search(observed, factor, latents, max_order, effort, fallback, waves)
            fit = fallback.choose(fit)
            if serial:
                fit = allow_for_sequence(observed, factor, fit, effort, reselect=True)
            fitted += _with_ceilings(fit, factor)
    return Posterior(likelihood, tuple(fitted))


def refit_posterior(rows: AnyRows, posterior: Posterior) -> Posterior:
    """Return the optimal posterior on these rows, for the same kernels."""
    latents: list[Latent] = []
    for factor in posterior.likelihood.for_fitting(rows.local.y).factors:
        observed = factor_rows(rows, factor)
        fit = solve(observed, factor, posterior.latents[factor.latents], FINE)
        latents += _with_ceilings(allow_for_sequence(observed, factor, fit, FINE), factor)
    return replace(posterior, latents=tuple(latents))


def _search(
    rows: AnyRows,
    factor: Factor,
    latents: Sequence[Latent],
    max_order: int,
    effort: SolverEffort,
    fallback: DenseFallback,
    waves: bool,
) -> VariationalFit:
    """Screen, select and solve in rounds. Only the last solve takes the full effort."""
    is_cold = all(len(latent.terms) == 1 for latent in latents)
    rounds = effort.rounds if is_cold else min(effort.rounds, _WARM_ROUNDS)
    spread_delay = SPREAD_DELAY if is_cold and factor.density.varying_spread else 0
    fit = solve(rows, factor, latents, ROUGH)
    for number in range(rounds):
        sizes = [(len(latent.terms), len(latent.mean)) for latent in fit.latents]
        log.debug("ELBO %.1f on %d rows, with (terms, features) %s.", fit.elbo, len(rows), sizes)
        with_spread = number >= spread_delay

        problems = irls_problems(rows, factor, fit)
        shortlists = screen(problems, factor, max_order, with_spread)
        if waves:
            shortlists = {
                i: [*terms, *screen_waves(problems[i], max_order)] for i, terms in shortlists.items()
            }
        selected, gain = select(problems, shortlists, effort.looks_ahead)
        converged = gain < _CONVERGED + _CONVERGED_PER_ROW * len(rows)
        is_last = (converged and with_spread) or number == rounds - 1
        trial = _solve_safely(rows, factor, selected, fit, effort if is_last else ROUGH)

        if trial is fit:
            return solve(rows, factor, fit.latents, effort)
        fit = trial
        if is_last or fallback.is_far_ahead(fit, gain):
            break
        if converged:
            spread_delay = 0
    return fit


def _solve_safely(
    rows: AnyRows, factor: Factor, selected: list[Latent], before: VariationalFit, effort: SolverEffort
) -> VariationalFit:
    """Solve with the selected terms. After a setback try each latent's alone, and then keep `before`."""
    attempts = [selected]
    if len(selected) > 1:
        attempts += [
            [*before.latents[:i], latent, *before.latents[i + 1 :]] for i, latent in enumerate(selected)
        ]
    for latents in attempts:
        fit = solve(rows, factor, latents, effort)
        if not is_setback(fit, before):
            return fit
    return before


def is_setback(fit: VariationalFit, before: VariationalFit) -> bool:
    """Say whether new terms did clear harm, as they can where the likelihood is far from quadratic."""
    lowest_elbo = before.elbo - _SETBACK - _SETBACK_PER_ROW * fit.rows
    return not (fit.elbo > lowest_elbo and np.isfinite(fit.predicted_gain))


def factor_rows(rows: RowsT, factor: Factor) -> RowsT:
    """Return the rows that a factor explains, with its outcome as their y."""
    return cast(RowsT, rows.map(partial(_observe, factor)))


def _observe(factor: Factor, rows: GridRows) -> GridRows:
    observed, outcome = factor.observe(rows.y)
    return replace(rows[observed], y=outcome)


def _growing_samples(rows: AnyRows, rng: np.random.Generator) -> list[GridRows]:
    """Return nested samples of the rows, smallest first. A small table has none."""
    if len(rows) < _MIN_SAMPLE * _GROWTH / 2:
        return []
    sample = rows.sample(max(len(rows) // _GROWTH, _MIN_SAMPLE), rng)
    return [*_growing_samples(sample, rng), sample]


def _with_ceilings(fit: VariationalFit, factor: Factor) -> list[Latent]:
    return list(map(Latent.with_ceiling, fit.latents, factor.density.parameters, fit.peaks))
