"""Terms and bands, where the errors are alike along the rows' sequence.

Two series that drift seem to explain each other, so the terms are judged again by generalised least squares.
The posterior's mean stays that of independent rows, which predicts best even if the model is wrong. Its
covariance becomes the sandwich.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqdisc.data.autoregression import Autoregression
from eqdisc.data.sequence import is_monotonic
from eqdisc.gp.inference.irls import LatentIRLS, irls_problems
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.rows import AnyRows, GridRows
from eqdisc.gp.inference.serial import SerialIRLS
from eqdisc.gp.inference.solver import ROUGH, SolverEffort, VariationalFit, solve
from eqdisc.gp.kernels.terms import Term
from eqdisc.gp.selection.evidence import InclusionPrior
from eqdisc.gp.selection.stepwise import select
from eqdisc.likelihoods import Factor

# Each term that comes or goes changes the errors, and so the evidence for the others.
_MAX_ROUNDS = 3
# In nats: odds of 150 to 1.
_CLEAR_LAG = 5.0


def allow_for_sequence(
    rows: AnyRows, factor: Factor, fit: VariationalFit, effort: SolverEffort, reselect: bool = False
) -> VariationalFit:
    """Return the fit with wider bands, and with `reselect` other terms, if its errors are dependent."""
    if not isinstance(rows, GridRows) or rows.sequence is None:
        return fit
    order = np.argsort(rows.sequence, kind="stable")
    is_sorted = any(is_monotonic(rows.positions[axis.column, order]) for axis in fit.latents[0].axes)
    # Terms can hide the dependence by fitting it, so it is enough that the target shows some.
    suspects = [fit.row_values.only.gradient[0], *([rows.y] if reselect and not is_sorted else [])]
    if not any(
        Autoregression.fit(values[order] - values.mean(), rows.sequence[order]).order for values in suspects
    ):
        return fit
    rows = rows[order]
    fit_in_order = solve(rows, factor, fit.latents, effort)
    if reselect:
        trial, process = _reselect(rows, factor, fit_in_order, effort)
        if not process.is_noise(along_input=is_sorted):
            return fit
        # Hausman's test. If the model is wrong, neighbours' differences mislead as to the rows themselves.
        lag = (fit.elbo - trial.elbo) / max(process.design_effect, 1)
        if lag < _penalty(rows, fit.latents) - _penalty(rows, trial.latents) + _CLEAR_LAG:
            fit_in_order = trial
    problems = [SerialIRLS.of(p, p.latent) for p in irls_problems(rows, factor, fit_in_order)]
    if not problems[0].process.is_noise(along_input=is_sorted and not reselect):
        return fit_in_order
    return replace(
        fit_in_order, latents=tuple(p.widened() if p.process.order else p.latent for p in problems)
    )


def _reselect(
    rows: GridRows, factor: Factor, fit: VariationalFit, effort: SolverEffort
) -> tuple[VariationalFit, Autoregression]:
    """Return the fit with each latent's terms chosen anew, and the process of the centre's errors."""
    centre, *spreads = irls_problems(rows, factor, fit)
    # A spread that follows the drift would weight the rows in favour of the centre's own such terms.
    plain = [centre.latent, *(spread.project(spread.latent.terms[:1]) for spread in spreads)]
    trial, processes = solve(rows, factor, plain, ROUGH), []
    for i, latent in enumerate(fit.latents):
        if i and len(latent.terms) == 1:
            continue
        best = _best_terms(irls_problems(rows, factor, trial)[i], latent)
        trial = solve(rows, factor, [*trial.latents[:i], best.latent, *trial.latents[i + 1 :]], effort)
        processes.append(best.process)
    return trial, processes[0]


def _best_terms(problem: LatentIRLS, latent: Latent) -> SerialIRLS:
    """Work down from all its terms, and up from none, since terms that fit the drift vouch for each other."""
    offers = [Term(term.bases, 1.0, term.degrees) for term in latent.terms[1:]]
    ends = _settle(problem, latent, []), _settle(problem, problem.project(latent.terms[:1]), offers)
    return max(ends, key=lambda serial: serial.log_evidence - _penalty(problem.rows, [serial.latent]))


def _penalty(rows: AnyRows, latents: Sequence[Latent]) -> float:
    return sum(InclusionPrior(len(rows.axes), len(rows)).total(latent.terms[1:]) for latent in latents)


def _settle(problem: LatentIRLS, latent: Latent, offers: list[Term]) -> SerialIRLS:
    """Select terms and fit the process in turn, until the same terms stay."""
    serial = SerialIRLS.of(problem, latent)
    for _ in range(_MAX_ROUNDS):
        present = {term.inputs for term in latent.terms}
        (latent,), _gain = select([serial], {0: [term for term in offers if term.inputs not in present]})
        serial = SerialIRLS.of(problem, latent)
        if {term.inputs for term in latent.terms} == present:
            break
    return serial
