"""How fine the splines are: a first grid from the distances, and a finer one from a fit."""

from dataclasses import replace

from eqdisc.particles.distances import Distances
from eqdisc.particles.posterior import Posterior
from eqdisc.particles.splines import Grid

# A grid starts with this many cells and may double twice, within a budget for all kernels together.
CELLS, MAX_CELLS, ALL_CELLS = 48, 192, 768
# The grid is close to even in r up to the distance within which this share of particles has a neighbour.
CLOSE = 0.01
# Clusters that collapse give distances over many decades. Only a singular kernel needs a grid on all of them.
FIRST_RANGE = 100.0
# No grid is refined once the error is below this share of the signal.
EXACT = 1e-6


def first_grid(distances: Distances, points: int, kernels: int) -> Grid:
    low, high = distances.edges[[0, -1]].tolist()
    if high < 1.01 * low:
        low, high = low / 1.01, high * 1.01
    even_below = max(
        distances.below(CLOSE * points / 2), distances.below(0.9 * distances.pairs) / FIRST_RANGE
    )
    return Grid(low, high, max(even_below - low, 0.0), min(CELLS, ALL_CELLS // kernels))


def logarithmic(grid: Grid, kernels: int) -> Grid:
    """Return a finer grid that is even in log r all the way down."""
    return replace(grid, offset=0.0, cells=min(2 * grid.cells, ALL_CELLS // kernels))


def finer_grid(posterior: Posterior) -> Grid | None:
    """Return a finer grid to try, if a kernel uses a good part of this one's freedom."""
    summary, priors = posterior.summary, posterior.priors
    grid, cells = summary.grid, 2 * summary.grid.cells
    if cells > min(MAX_CELLS, ALL_CELLS // len(priors)):
        return None
    if posterior.freedom.max() < grid.size / 5 or summary.noise_share(posterior.sigma) < EXACT**2:
        return None
    steep = [prior for prior in priors if prior.sd(grid.nodes[0]) > 1.5 * prior.sd(grid.nodes[2])]
    return replace(grid, cells=cells, offset=min([grid.offset, *(each.offset * each.unit for each in steep)]))
