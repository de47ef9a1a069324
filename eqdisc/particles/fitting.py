"""Fitting a given structure: alternate between the kernels and the description of the errors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.particles.blocks import Block, Errors, instrumented, orthonormaliser, summarise
from eqdisc.particles.design import Estimate, Structure
from eqdisc.particles.dispersion import widen
from eqdisc.particles.evidence import maximise
from eqdisc.particles.noise import fit_variances, outlier_weights, sources
from eqdisc.particles.persistence import fit_persistence
from eqdisc.particles.posterior import Posterior
from eqdisc.particles.prior import Prior

MAX_ROUNDS, TURNS = 30, 3
# A round that changes the log density of each observation by less than this ends the fit.
SETTLED = 2e-3
# So must its step in any nonlinear parameter be below this many standard errors.
SMALL_STEP = 0.3
# Another average replaces the shortest only if it cuts the squared error by this factor. Noise that the
# averages share with the observations can change it by a few percent.
BETTER_AVERAGE = 1.3
# Drift is a common motion in each frame that exceeds chance by this many standard errors.
DRIFTING = 5.0


@dataclass(frozen=True)
class Fit:
    """A structure with all that was learned for it.

    Attributes:
        origin: The flat parameters that the posterior's step starts from.
    """

    structure: Structure
    estimate: Estimate
    errors: Errors
    posterior: Posterior
    origin: Array

    def predict(self, block: Block) -> Array:
        """Return the right-hand side at the block's points."""
        return block.linearise(self.structure, self.estimate).predicted


def first_fit(block: Block, structure: Structure, unit: float) -> Fit:
    """Take a first step, knowing only a typical distance between neighbours."""
    observations, kernels, errors = block.observations, len(structure.kernels), Errors()
    if observations.steps:
        variances = fit_variances(sources(observations), observations.target)
        errors = Errors(observations.steps + 1, variances=variances)
    ones = np.ones(len(observations.tracks.ids))
    estimate = Estimate(np.zeros((kernels, structure.grid.size)), structure.force.start, ones, ones)
    priors: Sequence[Prior] = [Prior(unit, structure.grid.low, structure.grid.high)] * kernels
    # φ multiplies strengths and mobilities, so joint steps need a good start. Fitting them in turn gives one.
    held = replace(structure, learn_strengths=False, learn_masses=False)
    for _ in range(TURNS * (held != structure)):
        fit = advance(block, held, estimate, errors, priors, explore=True)
        estimate, priors = fit.estimate, fit.posterior.priors
        summary = summarise([block], structure, estimate, errors, pinned=False)
        step = summary.best_step(estimate.values)
        estimate = _restrain(
            block, structure, estimate, structure.with_flat(estimate, structure.flat(estimate) + step)
        )
    return advance(block, structure, estimate, errors, priors, explore=True)


def advance(
    block: Block,
    structure: Structure,
    estimate: Estimate,
    errors: Errors,
    priors: Iterable[Prior],
    explore: bool,
    blocks: Iterable[Block] | None = None,
) -> Fit:
    """Take one Gauss–Newton step, which is exact for a linear structure, on `blocks` or else on this one."""
    posterior = maximise(
        summarise(blocks or [block], structure, estimate, errors), list(priors), explore=explore
    )
    origin = structure.flat(estimate)
    moved = structure.with_flat(replace(estimate, values=posterior.values), origin + posterior.step)
    if not structure.is_linear:
        moved = _restrain(block, structure, estimate, moved)
    return Fit(structure, moved, errors, posterior, origin)


def _restrain(block: Block, structure: Structure, old: Estimate, new: Estimate) -> Estimate:
    """Shorten the step to where the linearisation holds, and keep the largest strength and mobility at 1."""
    tracks, force = block.motion.estimated, structure.force
    x, v, step = tracks.x, tracks.velocity(structure.order), new.alpha - old.alpha
    here, slope = force(x, v, old.alpha), force.jacobian(x, v, old.alpha)
    with np.errstate(all="ignore"):
        for _ in range(30):
            error = force(x, v, old.alpha + step) - here - slope @ step
            if np.linalg.norm(error) <= 0.5 * np.linalg.norm(slope @ step) + 1e-12 * np.linalg.norm(here):
                break
            step = step / 2
    # A mass cannot pass through infinity, so one step changes it tenfold at most.
    mobilities = np.clip(new.mobilities, old.mobilities / 10, old.mobilities * 10)
    strongest = new.strengths[np.abs(new.strengths).argmax()]
    values = new.values * strongest * mobilities.max()
    return Estimate(values, old.alpha + step, new.strengths / strongest, mobilities / mobilities.max())


def is_settled(fit: Fit) -> bool:
    """Tell whether another linearisation would leave the flat parameters where they are."""
    posterior = fit.posterior
    return fit.structure.is_linear or bool(
        (np.abs(posterior.step) <= SMALL_STEP * posterior.step_errors).all()
    )


def converge(block: Block, fit: Fit, rounds: int = MAX_ROUNDS) -> Fit:
    """Improve a fit to one block, whose pairs stay in memory."""
    structure, log_sd = fit.structure, np.inf
    for index in range(rounds):
        predicted = fit.predict(block)
        errors = _reassess(block, fit, predicted)
        previous, log_sd = log_sd, block.log_sd(predicted, errors)
        plain = [
            len(each.variances) == 1 and not (each.outliers or each.persistence)
            for each in (errors, fit.errors)
        ]
        if ((all(plain) and not block.observations.steps) or log_sd > previous - SETTLED) and is_settled(fit):
            break
        fit = advance(block, structure, fit.estimate, errors, fit.posterior.priors, index == 2)
    posterior, dispersion = widen(block, structure, fit.estimate, fit.errors, fit.posterior)
    return replace(fit, errors=replace(fit.errors, dispersion=dispersion), posterior=posterior)


def _reassess(block: Block, fit: Fit, predicted: Array) -> Errors:
    """Describe what this fit leaves unexplained."""
    observations, errors = block.observations, fit.errors
    if observations.steps:
        errors = _choose_average(block, fit, predicted)
        errors = replace(errors, drift=_drifts(block, predicted, replace(errors, drift=False)))
    return _describe_noise(block, predicted, errors)


def _describe_noise(block: Block, predicted: Array, errors: Errors) -> Errors:
    """Return the errors with the variances, persistence and outliers that these predictions leave."""
    observations, residual = block.observations, block.residual(predicted, errors)
    residual = observations.centre(residual) if errors.drift else residual
    if errors.outliers:
        residual = residual * outlier_weights(residual / block.whitener(predicted, errors).sd)
    # Errors in proportion to the force need a force that is known well.
    known = (predicted[observations.points] ** 2).sum() > 3 * (residual**2).sum()
    variances = fit_variances(sources(observations, predicted if known else None), residual)
    errors = replace(errors, variances=variances, outliers=False, persistence=())
    # What a precise fit leaves is the method's own smooth error, which the filter would only magnify.
    if not known:
        white = block.white_residual(predicted, replace(errors, outliers=True))
        errors = replace(errors, persistence=fit_persistence(white, observations))
    return replace(errors, outliers=bool(outlier_weights(block.white_residual(predicted, errors)).min() < 1))


def _choose_average(block: Block, fit: Fit, predicted: Array) -> Errors:
    """Return the errors with the average that leaves least for a new fit to explain."""
    observations, whiten = block.observations, block.whitener(predicted, fit.errors)
    sizes = [observations.steps + extra for extra in (1, 3, 5, 7)]
    averages = [block.average(size) @ predicted for size in [*sizes, observations.step_size]]
    residuals = np.stack([whiten(observations.target - average) for average in averages], axis=2)
    if fit.errors.outliers:
        residuals *= outlier_weights(whiten(block.residual(predicted, fit.errors)))[..., None]
    # Averages that hardly differ cannot be told apart, whatever the kernels then do.
    if ((residuals - residuals[..., :1]) ** 2).sum(axis=(0, 1)).max() < 0.05 * (residuals[..., 0] ** 2).sum():
        return replace(fit.errors, size=sizes[0], coarseness=0.0)
    instruments = [parts[0] for parts in instrumented(block, fit.structure, fit.estimate, fit.errors)]
    basis = orthonormaliser(np.sum([each.T @ each for each in instruments], axis=0))
    absorbed = basis.T @ basis @ sum(each.T @ residuals[:, axis] for axis, each in enumerate(instruments))
    left = np.vstack([residuals[:, axis] - each @ absorbed for axis, each in enumerate(instruments)])
    towards = left[:, -1:] - left[:, :-1]
    coarseness = np.clip(-(left[:, :-1] * towards).sum(axis=0) / ((towards**2).sum(axis=0) + 1e-300), 0, 1)
    squares = ((left[:, :-1] + coarseness * towards) ** 2).sum(axis=0)
    best = int(squares.argmin())
    if squares[best] * BETTER_AVERAGE > left[:, 0] @ left[:, 0]:
        return replace(fit.errors, size=sizes[0], coarseness=0.0)
    return replace(fit.errors, size=sizes[best], coarseness=float(coarseness[best]))


def _drifts(block: Block, predicted: Array, errors: Errors) -> bool:
    observations = block.observations
    white = block.white_residual(predicted, errors)
    within = float((observations.centre(white) ** 2).sum())
    between, frames = float((white**2).sum()) - within, observations.frames
    spare = len(white) - frames
    # With fewer than three particles a frame, a common motion cannot be told from their forces.
    if spare < 2 * frames:
        return False
    # Inertial particles may well accelerate together, as a school does, so there drift has to dominate.
    if observations.order == 2 and between < within:
        return False
    return between / frames > within / spare * (1 + DRIFTING * np.sqrt(2 / (frames * white.shape[1])))
