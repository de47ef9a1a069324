"""Does the interaction help to predict frames that the fit has not seen?"""

from dataclasses import dataclass, replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.particles.blocks import Block, Forecasts, Motion, pilot
from eqdisc.particles.design import Structure
from eqdisc.particles.dispersion import stretches
from eqdisc.particles.fitting import converge, first_fit
from eqdisc.particles.law import Law
from eqdisc.particles.resolution import CELLS
from eqdisc.particles.selection import fewest_observations

TRAINING_SHARE = 0.7
# Errors are scored by a Student-t with these degrees of freedom, so that a few tracking faults do not decide.
FREEDOM = 5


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
    # A forecast from one state is never exact enough to need a refined grid.
    structure = replace(structure, grid=replace(structure.grid, cells=min(structure.grid.cells, CELLS)))
    alone = replace(structure, kinds=(), learn_strengths=False, learn_masses=False)
    gains = _log_densities(train, test, structure, unit) - _log_densities(train, test, alone, unit)
    stretch = stretches(test)
    spread = np.bincount(stretch, gains - gains.mean()) if stretch.any() else gains - gains.mean()
    error = np.linalg.norm(spread) / len(gains)
    return HeldOut(float(gains.mean()), float(error), test.observations.target.size)


def _log_densities(train: Block, test: Block, structure: Structure, unit: float) -> Array:
    """Return each test row's log density for each number, from nothing but the state before it."""
    train, test = Forecasts(train), Forecasts(test)
    fit = converge(train, first_fit(train, structure, unit))
    forecasts = [fit.predict(block) for block in (train, test)]
    errors = replace(fit.errors, outliers=False)
    dimensions = train.motion.measured.dimensions
    known, new = (
        (block.white_residual(each, errors) ** 2).sum(axis=1)
        for block, each in zip((train, test), forecasts, strict=True)
    )
    # The squared scale of the Student-t, by expectation–maximisation.
    scale = known.mean() / dimensions or 1.0
    for _ in range(30):
        scale = np.mean(known / (FREEDOM + known / scale)) * (FREEDOM / dimensions + 1) or scale
    misfit = (FREEDOM / dimensions + 1) * np.log1p(new / (FREEDOM * scale))
    return -(misfit + np.log(scale)) / 2 - test.whitener(forecasts[1], errors).log_new_sd
