"""Learn a law, or take it from an earlier run that was cut short."""

import hashlib
import os
from dataclasses import replace

import numpy as np

from eqdisc.errors import InputError
from eqdisc.particles import saving
from eqdisc.particles.blocks import Motion
from eqdisc.particles.forces import Wall
from eqdisc.particles.law import Law
from eqdisc.particles.learning import learn, motion_of
from eqdisc.particles.settings import Settings
from eqdisc.particles.tracks import Tracks
from eqdisc.storage.checkpoint import Checkpoint


def learn_or_resume(
    tracks: Tracks, settings: Settings, path: str | os.PathLike[str] | None
) -> tuple[Law, Motion]:
    """Do what `learn` does: from `path` if that holds this very fit, else anew and saved there."""
    if path is None:
        return learn(tracks, settings)
    if any(map(callable, settings.forces)):
        raise InputError("A checkpoint cannot tell whether your own force has changed. Use save() instead.")
    forces = tuple(each.outline.tolist() if isinstance(each, Wall) else each for each in settings.forces)
    data = [
        hashlib.sha256(each.tobytes()).hexdigest() if isinstance(each, np.ndarray) else each
        for each in vars(tracks).values()
    ]
    checkpoint = Checkpoint(path, (replace(settings, forces=forces), data))
    if state := checkpoint.read():
        law = saving.law_from_state(state)
        return law, motion_of(tracks, settings, law.structure.order)
    law, motion = learn(tracks, settings)
    checkpoint.write(saving.law_state(law))
    return law, motion
