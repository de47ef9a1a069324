"""From the sums over all pairs to the posterior. Nothing here grows with the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, qr, solve_triangular

from eqdisc.arrays import Array
from eqdisc.particles.prior import Prior
from eqdisc.particles.splines import Grid

# Parameters whose effects differ by less than this share cannot be told apart.
COLLINEAR = 1e-7


@dataclass(frozen=True)
class Summary:
    """All that the tracks say: target = design · values + linear · step + white noise.

    `values` are the kernels at the grid's nodes, one kernel after another. `step` is the change in the
    other parameters, which have flat priors.

    Attributes:
        rest: The squared residual that no column can explain.
        count: The number of independent observations.
    """

    grid: Grid
    design: Array
    linear: Array
    target: Array
    rest: float
    count: float

    @cached_property
    def _linear_parts(self) -> tuple[Array, Array, Array]:
        """A basis of what `linear` cannot explain, its pseudo-inverse, and which steps are undetermined."""
        norms = np.linalg.norm(self.linear, axis=0)
        norms[norms == 0] = 1
        left, values, right = np.linalg.svd(self.linear / norms)
        rank = int((values > COLLINEAR).sum())
        inverse = (right[:rank].T / values[:rank]) @ left[:, :rank].T / norms[:, None]
        return left[:, rank:], inverse, np.linalg.norm(right[rank:], axis=0) > COLLINEAR**0.5

    @cached_property
    def marginal(self) -> "Summary":
        """The same information about the kernels, with the other parameters integrated out."""
        outside = self._linear_parts[0]
        spent = len(self.target) - outside.shape[1]
        design, target = outside.T @ self.design, outside.T @ self.target
        return Summary(self.grid, design, design[:, :0], target, self.rest, self.count - spent)

    def best_step(self, values: Array) -> Array:
        """Return the step that fits best beside kernels with these values."""
        return self._linear_parts[1] @ (self.target - self.design @ values.ravel())

    def noise_share(self, sigma: float) -> float:
        """Return the variance of noise at this level over the signal's."""
        return self.count * sigma**2 / (float(self.target @ self.target) or float(np.finfo(float).tiny))

    def thinned(self, factor: float) -> "Summary":
        """Count every `factor` observations as one."""
        scale = factor**-0.5
        scaled = {name: scale * getattr(self, name) for name in ("design", "linear", "target")}
        return replace(self, **scaled, rest=self.rest / factor, count=self.count / factor)

    def log_evidence(self, misfit: float, log_determinant: float = 0.0) -> float:
        """Return the log marginal likelihood at the best noise level, up to a constant."""
        return -0.5 * (self.count * float(np.log((self.rest + misfit) / self.count)) + log_determinant)


@dataclass(frozen=True)
class Posterior:
    """The joint Gaussian posterior of the kernels and the other parameters.

    Attributes:
        sigma: The noise level of the summary.
        factor: The priors' Cholesky factor. The kernels' values are `factor` times white variables.
        white_mean: The mean of those variables. Their covariance is `white_root` times its transpose.
    """

    summary: Summary
    priors: tuple[Prior, ...]
    sigma: float
    factor: Array
    white_mean: Array
    white_root: Array
    log_evidence: float

    @property
    def values(self) -> Array:
        """The mean at the nodes, shape (kernels, nodes)."""
        return (self.factor @ self.white_mean).reshape(-1, self.summary.grid.size)

    @property
    def step(self) -> Array:
        return self.summary.best_step(self.values)

    @cached_property
    def step_root(self) -> Array:
        """How `step` varies with the noise behind `white_root`, and then with noise of its own."""
        inverse = self.summary._linear_parts[1]
        return np.hstack(
            [-inverse @ self.summary.design @ self.factor @ self.white_root, self.sigma * inverse]
        )

    @property
    def step_errors(self) -> Array:
        return np.where(self.summary._linear_parts[2], np.inf, np.linalg.norm(self.step_root, axis=1))

    @property
    def freedom(self) -> Array:
        """The number of degrees of freedom that each kernel uses."""
        return (1 - (self.white_root**2).sum(axis=1)).reshape(-1, self.summary.grid.size).sum(axis=1)

    def columns(self, kernel: int) -> slice:
        size = self.summary.grid.size
        return slice(kernel * size, (kernel + 1) * size)

    def features(self, kernel: int, r: Array) -> Array:
        """Return the matrix that takes a kernel's white variables to its values at r."""
        columns = self.columns(kernel)
        between = self.priors[kernel].covariance(self.summary.grid.nodes, r)
        return solve_triangular(self.factor[columns, columns], between, lower=True).T

    def predict(self, kernel: int, r: Array) -> tuple[Array, Array]:
        """Return a kernel's mean and standard deviation at r."""
        features, columns = self.features(kernel, r), self.columns(kernel)
        between_nodes = np.maximum(self.priors[kernel].sd(r) ** 2 - (features**2).sum(axis=1), 0)
        variance = ((features @ self.white_root[columns]) ** 2).sum(axis=1) + between_nodes
        return features @ self.white_mean[columns], np.sqrt(variance)


def condition(summary: Summary, priors: Sequence[Prior], sigma: float) -> Posterior:
    """Return the posterior under these priors and this noise level."""
    marginal = summary.marginal
    factor = block_diag(np.empty((0, 0)), *(prior.root(summary.grid.nodes) for prior in priors))
    mean, root, *fit = solve(marginal.design @ factor, marginal.target, sigma)
    return Posterior(summary, tuple(priors), sigma, factor, mean, root, marginal.log_evidence(*fit))


def solve(design: Array, target: Array, sigma: float) -> tuple[Array, Array, float, float]:
    """Return the mean and root of w ~ N(0, I) given the target, and the arguments of `log_evidence`."""
    size = design.shape[1]
    # Least squares by QR: the normal equations lose too many digits on data without noise.
    data = np.column_stack([design, target]) / sigma
    upper = qr(np.vstack([data, np.eye(size, size + 1), np.zeros(size + 1)]), mode="r")[0]
    root = solve_triangular(upper[:size, :size], np.eye(size)) if size else np.eye(0)
    log_determinant = 2 * np.log(np.abs(np.diag(upper)[:size])).sum()
    return root @ upper[:size, size], root, (sigma * upper[size, size]) ** 2, log_determinant
