"""Tracks made by brute force, without the library's simulators."""

import numpy as np
import pandas as pd


def table(dt=1.0, **vectors):
    """Return a long table from arrays x, v and a of shape (time, particle, dimension)."""
    frames, particles, _ = vectors["x"].shape
    columns = {"t": np.repeat(dt * np.arange(frames), particles), "id": np.tile(np.arange(particles), frames)}
    for name, values in vectors.items():
        for axis, along in zip("xyz", np.moveaxis(values, 2, 0), strict=False):
            columns[name.strip("x") + axis] = along.ravel()
    return pd.DataFrame(columns)


def pair_rate(x, kernel, *, box=None, of=None, strengths=1.0):
    """Return (1/N) Σⱼ sⱼ kernel(rᵢⱼ)(xⱼ − xᵢ), or the same sum of the differences of `of`."""
    separation = x[..., None, :, :] - x[..., :, None, :]
    if box is not None:
        separation -= np.nan_to_num(box, posinf=0) * np.rint(separation / box)
    r = np.sqrt(np.einsum("...d,...d->...", separation, separation)) + np.eye(x.shape[-2])
    vectors = separation if of is None else of[..., None, :, :] - of[..., :, None, :]
    return np.einsum("...ij,...ijd->...id", kernel(r) * strengths, vectors) / x.shape[-2]


def bump(r):
    return -3 * np.exp(-(r**2))


def snapshots(rate, *, frames=40, particles=10, dimensions=2, noise=0.01, seed=0):
    """Return unrelated frames in a cube of side 3, with accelerations rate(x, v) plus noise."""
    rng, shape = np.random.default_rng(seed), (frames, particles, dimensions)
    x, v = rng.uniform(0, 3, shape), rng.standard_normal(shape)
    return table(x=x, v=v, a=rate(x, v) + noise * rng.standard_normal(shape))


def yukawa(r):
    """The force 8 (1 + r) exp(−r) / r² between two of 36 particles."""
    return -36 * 8 * (1 + r) * np.exp(-r) / r**3


def brownian(kernel, frames, *, dt=0.005, substeps=4, box=10.0, seed=0):
    """Return 36 particles with D = 1 in a periodic square."""
    rng, step = np.random.default_rng(seed), dt / substeps
    x, seen = box / 6 * np.stack(np.divmod(np.arange(36.0), 6), axis=1), []
    for _ in range(frames):
        for _ in range(substeps):
            x = x + step * pair_rate(x, kernel, box=box) + np.sqrt(2 * step) * rng.standard_normal(x.shape)
        seen.append(x % box)
    return table(dt, x=np.array(seen))


def blurred(tracks, sd, seed=0):
    """Add localisation noise."""
    axes = [axis for axis in "xyz" if axis in tracks]
    noise = sd * np.random.default_rng(seed).standard_normal((len(axes), len(tracks)))
    return tracks.assign(**{axis: tracks[axis] + each for axis, each in zip(axes, noise, strict=True)})
