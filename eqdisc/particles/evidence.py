"""Choosing the priors and the noise level by the marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from eqdisc.arrays import Array
from eqdisc.particles.posterior import Posterior, Summary, condition
from eqdisc.particles.prior import MATERN, Prior

# Gaussians on log lengthscale, log offset and power. They decide only what the data leaves open. Left free,
# offset and power would fit φ's shape themselves, and the band would not show their uncertainty.
CENTRE = np.array([0.2, 1.8, 1.0])
SPREAD = np.array([0.7, 0.7, 0.5])
# Limits on the change in log amplitude, and on the same three. Within them the covariance stays finite.
LOWER = np.array([-20.0, -6.0, -16.0, -4.0])
UPPER = np.array([20.0, 1.4, 6.0, 18.0])
# A gain in evidence below this many nats changes no conclusion.
SETTLED = 2e-3
# L-BFGS-B's tolerance is relative, so the loss is shifted to this known size.
SIZE = 1e7


@dataclass(frozen=True)
class _Optimum:
    """Priors whose amplitudes are in units of `sigma`, and their penalised evidence."""

    priors: tuple[Prior, ...]
    sigma: float
    score: float


def maximise(summary: Summary, priors: Sequence[Prior], *, explore: bool) -> Posterior:
    """Return the posterior under the best priors near these.

    Args:
        explore: Also start from a regular and from a singular prior, and try each smoothness.
    """
    marginal = summary.marginal
    if not priors or not marginal.design.any():
        square = marginal.rest + float(marginal.target @ marginal.target)
        return condition(summary, priors, (square / marginal.count) ** 0.5)
    sigma = _noise_guess(marginal)
    warm = [replace(prior, amplitude=prior.amplitude / sigma) for prior in priors]
    if explore:
        plain = priors[0].plain()
        shapes = plain, replace(plain, offset=max(0.1 * plain.low / plain.unit, np.exp(LOWER[2])), power=3.0)
        fresh = [_scaled(marginal, shape, sigma) for shape in shapes]
        best = _vary_smoothness(
            marginal, _climb(marginal, min(fresh, key=lambda each: _loss(marginal, each)))
        )
        if -_loss(marginal, warm) > best.score:
            best = _climb(marginal, warm)
    else:
        best = _climb(marginal, warm)
    found = [replace(prior, amplitude=prior.amplitude * best.sigma) for prior in best.priors]
    return condition(summary, found, best.sigma)


def _noise_guess(summary: Summary) -> float:
    spare = summary.count - len(summary.target)
    if spare >= 1:
        return float(np.sqrt(summary.rest / spare))
    return 0.1 * float(np.sqrt((summary.rest + summary.target @ summary.target) / summary.count))


def _scaled(summary: Summary, prior: Prior, sigma: float) -> list[Prior]:
    """Return this prior for each kernel, with the amplitude at which they would explain the target."""
    nodes = summary.grid.nodes
    kernels = summary.design.shape[1] // len(nodes)
    explained = ((summary.design.reshape(-1, len(nodes)) @ prior.root(nodes)) ** 2).sum()
    amplitude = np.sqrt((summary.target @ summary.target / sigma**2 + 1) / explained) if explained else 1.0
    return [replace(prior, amplitude=float(amplitude))] * kernels


def _vary_smoothness(summary: Summary, best: _Optimum) -> _Optimum:
    """Go smoother for as long as the evidence rises, or else rougher."""
    start = best.priors[0].smoothness
    for choices in ([nu for nu in MATERN if nu > start], [nu for nu in reversed(MATERN) if nu < start]):
        for smoothness in choices:
            trial = _climb(summary, [replace(prior, smoothness=smoothness) for prior in best.priors])
            if trial.score <= best.score:
                break
            best = trial
        if best.priors[0].smoothness != start:
            break
    return best


def _pack(priors: Sequence[Prior]) -> Array:
    return np.concatenate([prior.free for prior in priors])


def _loss(summary: Summary, priors: Sequence[Prior]) -> float:
    return _Surface(summary, priors).evaluate(_pack(priors))[0]


def _climb(summary: Summary, priors: Sequence[Prior]) -> _Optimum:
    surface, start = _Surface(summary, priors), _pack(priors)
    origin = (start.reshape(-1, 4) * [1, 0, 0, 0]).ravel()
    lower, upper = (origin + np.tile(limit, len(priors)) for limit in (LOWER, UPPER))
    visited: list[tuple[float, float, Array]] = []

    # Given the bounds, L-BFGS-B would take the whole gradient as its first step and land in a corner.
    def loss(free: Array) -> tuple[float, Array]:
        inside = np.clip(free, lower, upper)
        value, gradient, sigma = surface.evaluate(inside)
        visited.append((value, sigma, inside))
        beyond = free - inside
        return value - visited[0][0] + SIZE + beyond @ beyond, np.where(beyond, 2 * beyond, gradient)

    options = {"ftol": SETTLED / SIZE, "gtol": 0.02, "maxfun": 200, "maxls": 8, "maxcor": 20}
    minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    value, sigma, free = min(visited, key=lambda each: each[0])
    return _Optimum(surface.unpack(free), sigma, -value)


class _Surface:
    """The evidence as a function of the hyperparameters: target ~ N(0, σ² (I + design K designᵀ))."""

    def __init__(self, summary: Summary, priors: Sequence[Prior]) -> None:
        self.summary, self.priors = summary, priors
        self.designs = np.split(summary.design, len(priors), axis=1)

    def unpack(self, free: Array) -> tuple[Prior, ...]:
        return tuple(map(Prior.with_free, self.priors, free.reshape(-1, 4)))

    def evaluate(self, free: Array) -> tuple[float, Array, float]:
        """Return the loss, its gradient and the best σ."""
        summary, nodes, priors = self.summary, self.summary.grid.nodes, self.unpack(free)
        roots = [design @ prior.root(nodes) for design, prior in zip(self.designs, priors, strict=True)]
        upper = _root_of_identity_plus_square(np.hstack(roots))
        white = lapack.dtrtrs(upper, np.column_stack([summary.design, summary.target]), trans=1)[0]
        misfit = float(white[:, -1] @ white[:, -1])
        variance = (summary.rest + misfit) / summary.count
        loss = -summary.log_evidence(misfit, 2 * np.log(np.abs(np.diag(upper))).sum())
        distance = (free.reshape(-1, 4)[:, 1:] - CENTRE) / SPREAD
        gradient = np.pad(distance / SPREAD, ((0, 0), (1, 0)))
        for index, prior in enumerate(priors):
            design = white[:, index * len(nodes) : (index + 1) * len(nodes)]
            pull = design.T @ white[:, -1]
            gradient[index] += prior.gradient(
                nodes, (design.T @ design - np.outer(pull, pull) / variance) / 2
            )
        return loss + (distance**2).sum() / 2, gradient.ravel(), variance**0.5


def _root_of_identity_plus_square(matrix: Array) -> Array:
    """Return the upper triangular R with RᵀR = I + matrix matrixᵀ."""
    size = len(matrix)
    # Forming the square is several times faster, but rounds the identity away when the square is huge.
    if np.vdot(matrix, matrix) < 1e11:
        return lapack.dpotrf(np.eye(size) + matrix @ matrix.T)[0]
    return lapack.dtpqrt(0, min(size, 16), np.eye(size), matrix.T)[0]
