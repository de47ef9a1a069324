"""The start of the tracks, replayed under the learned law, for comparison with what was observed."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.particles.blocks import Motion
from eqdisc.particles.law import Law
from eqdisc.particles.pairs import iterate_pairs
from eqdisc.particles.paths import follow
from eqdisc.particles.tracks import Tracks, one_frame

MAX_FRAMES = 200
# A forecast ends after a few seconds' work. An evaluation costs as much as its pairs and this many more.
WORK, OVERHEAD = 3e7, 1500
# Pictures need no more than this relative accuracy.
TOLERANCE = 1e-5
# Noise below this share of the signal's variance is the method's error more than a random force.
NOISY = 0.01


@dataclass(frozen=True)
class Forecast:
    """Positions, each (time, particle, dimension), of the particles in the first frame.

    Attributes:
        observed: NaN where a particle is missing. Neither array jumps at the faces of the box.
        noisy: Whether the prediction is one draw of the random force, rather than the path without it.
    """

    t: Array
    observed: Array
    predicted: Array
    box: Array | None
    noisy: bool

    def radial_distributions(self, bins: int = 40) -> tuple[Array, Array, Array]:
        """Return bin edges, and the observed and the predicted distribution of distances.

        In a periodic box these are g(r), which is 1 for an ideal gas. Otherwise they are densities.
        """
        kept = np.linspace(len(self.t) // 2, len(self.t) - 1, 20).astype(int)
        present = ~np.isnan(self.observed[..., 0])
        distances = [
            np.concatenate([self._distances(positions[frame, present[frame]]) for frame in np.unique(kept)])
            for positions in (self.observed, self.predicted)
        ]
        volume = np.inf if self.box is None else float(self.box.prod())
        edges = np.linspace(0, max(each.max(initial=1e-300) for each in distances), bins + 1)
        shares = np.diff(edges)
        if self.box is not None and np.isfinite(volume):
            edges = np.linspace(0, self.box.min() / 2, bins + 1)
            shares = np.diff((2, np.pi, 4 * np.pi / 3)[len(self.box) - 1] * edges ** len(self.box)) / volume
        observed, predicted = (
            np.histogram(each, edges)[0] / (max(len(each), 1) * shares) for each in distances
        )
        return edges, observed, predicted

    def _distances(self, x: Array) -> Array:
        # A random subset of the particles has the same distribution of distances.
        x = x[np.random.default_rng(0).permutation(len(x))[:1000]]
        pairs = iterate_pairs(one_frame(x, 1.0, self.box), None) if len(x) > 1 else ()
        return np.concatenate([np.empty(0), *(each.distance for each in pairs)])


def forecast(law: Law, motion: Motion, seed: int = 0) -> Forecast:
    """Simulate from the first frame of the first run, for as many frames as is quick."""
    tracks = motion.estimated
    first = int(np.argmax(tracks.counts >= tracks.counts.mean() / 2))
    frames = np.flatnonzero(tracks.run == tracks.run[first])
    frames = frames[frames >= first][:MAX_FRAMES]
    start = tracks.take(np.flatnonzero(tracks.frame == first))
    system = law.system(*law.draw(None), start.x, [tracks.ids[each] for each in start.particle])
    allowed = iter(range(int(WORK / (law.distances.pairs / len(tracks.time) + OVERHEAD)) + 50))

    def counted(x: Array, v: Array) -> Array:
        if next(allowed, None) is None:
            raise TimeoutError
        return system.force(x, v)

    summary = law.posterior.summary
    noisy = bool(law.noise.get("diffusion")) and summary.noise_share(law.posterior.sigma) > NOISY
    crowd = replace(system.crowd, divisor=tracks.divisor[[first]])
    states = replace(system, force=counted, crowd=crowd, tolerance=TOLERANCE).states(
        start.x,
        start.velocity(2),
        tracks.time[frames],
        law.noise["diffusion"] if noisy else 0.0,
        np.random.default_rng(seed),
    )
    predicted = []
    # What was reached before time ran out, or before particles collided, is still worth showing.
    with suppress(TimeoutError, InputError), np.errstate(all="ignore"):
        for state in states:
            predicted.append(state[0])
    frames = frames[: len(predicted)]
    return Forecast(
        tracks.time[frames],
        _observed(motion.measured, frames, start),
        np.array(predicted),
        law.box,
        noisy,
    )


def _observed(tracks: Tracks, frames: Array, start: Tracks) -> Array:
    tracks = tracks.take(
        np.flatnonzero(np.isin(tracks.frame, frames) & np.isin(tracks.particle, start.particle))
    )
    paths = follow(replace(tracks, seen=np.ones_like(tracks.seen)))
    column = np.zeros(len(tracks.ids), dtype=int)
    column[start.particle] = np.arange(len(start))
    observed = np.full((len(frames), *start.x.shape), np.nan)
    observed[tracks.frame[paths.point] - frames[0], column[tracks.particle[paths.point]]] = paths.x
    return observed
