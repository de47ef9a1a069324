"""Does the interaction help to predict frames that the fit has not seen?"""

from dataclasses import dataclass, replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.particles.blocks import Block, Motion, pilot
from eqdisc.particles.design import Structure
from eqdisc.particles.fitting import converge, first_fit, stretches
from eqdisc.particles.law import Law
from eqdisc.particles.noise import fit_variances, sources
from eqdisc.particles.selection import fewest_observations

TRAINING_SHARE = 0.7


@dataclass(frozen=True)
class HeldOut:
    """How much better the model predicts the last frames than the same model without interaction.

    Attributes:
        gain: The rise in log density, in nats for each observed number.
        standard_error: That of the gain, from its spread between stretches of time.
        count: The observed numbers that were held out.
    """

    gain: float
    standard_error: float
    count: int

    def __str__(self) -> str:
        return (
            f"{self.gain:+.3g} ± {self.standard_error:.2g} nats for each of {self.count:,} held-out numbers, "
            "against no interaction"
        )


def held_out(motion: Motion, law: Law) -> HeldOut:
    """Refit on the earlier frames, with and without kernels, and score each one's forecasts of the later."""
    structure, unit, pairs = law.structure, law.posterior.priors[0].unit, law.distances.pairs
    frames = len(motion.measured.time)
    early = np.arange(frames) < TRAINING_SHARE * frames
    train, test = (
        pilot(motion.take(part), structure.order, pairs * part.mean()) if part.any() else None
        for part in (early, ~early)
    )
    if (
        not train
        or not test
        or min(each.observations.target.size for each in (train, test)) < fewest_observations(structure)
    ):
        raise InputError("There are too few frames to hold some out. Add frames or runs.")
    alone = replace(structure, kinds=(), learn_strengths=False, learn_masses=False)
    gains = _log_densities(train, test, structure, unit) - _log_densities(train, test, alone, unit)
    stretch = stretches(test)
    spread = np.bincount(stretch, gains - gains.mean()) if stretch.any() else gains - gains.mean()
    error = np.linalg.norm(spread) / len(gains)
    return HeldOut(float(gains.mean()), float(error), test.observations.target.size)


def _log_densities(train: Block, test: Block, structure: Structure, unit: float) -> Array:
    """Return each test row's log density for each number, from nothing but the state before it."""
    fit = converge(train, first_fit(train, structure, unit))
    forecasts = []
    for block in (train, test):
        measured = block.motion.measured
        past = (
            replace(block.motion.causal, x=measured.x) if block.observations.steps else block.motion.estimated
        )
        forecasts.append(
            Block(Motion(measured, past, past), structure.order).linearise(structure, fit.estimate).predicted
        )
    errors = replace(fit.errors, size=1, coarseness=0.0, outliers=False)
    residual = train.residual(forecasts[0], errors)
    residual = train.observations.centre(residual) if errors.drift else residual
    errors = replace(errors, variances=fit_variances(sources(train.observations), residual))
    square = (test.white_residual(forecasts[1], errors) ** 2).mean(axis=1)
    return -square / 2 - np.log(test.whitener(forecasts[1], errors).factor[0])
