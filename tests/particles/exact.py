"""The exact dense GP on φ, which is cubic in the observations. It shares no code with the library."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

MATERN = {
    0.5: lambda s: 1.0,
    1.5: lambda s: 1 + s,
    2.5: lambda s: 1 + s + s * s / 3,
    4.5: lambda s: 1 + s * (1 + s * (3 / 7 + s * (2 / 21 + s / 105))),
}


def covariance(prior, a, b):
    def log_u(r):
        return np.log((r / prior.unit + prior.offset) / (1 + prior.offset))

    scale = np.sqrt(2 * prior.smoothness) / (prior.lengthscale * (log_u(prior.high) - log_u(prior.low)))
    s = np.abs(scale * log_u(a)[:, None] - scale * log_u(b))
    sd_a, sd_b = (prior.amplitude * np.exp(-prior.power * log_u(r)) for r in (a, b))
    return MATERN[prior.smoothness](s) * np.exp(-s) * sd_a[:, None] * sd_b


@dataclass
class Solution:
    mean: np.ndarray
    sd: np.ndarray
    alpha: np.ndarray
    alpha_sd: np.ndarray
    log_evidence: float


class ExactGP:
    """a = (γ − β|v|²) v + A φ(distances) + noise, for a table with every particle in every frame."""

    def __init__(self, table):
        n = table["id"].nunique()
        x, v, a = (table[[p + "x", p + "y"]].to_numpy().reshape(-1, n, 2) for p in ("", "v", "a"))
        i, j = np.triu_indices(n, 1)
        separation = x[:, j] - x[:, i]
        self.distances = np.linalg.norm(separation, axis=2).ravel()
        row = np.arange(x.size).reshape(x.shape)
        column = np.repeat(np.arange(len(self.distances)), 2)
        on_i, on_j = (
            sparse.csr_array(
                (separation.ravel() / n, (row[:, k].ravel(), column)), (x.size, len(column) // 2)
            )
            for k in (i, j)
        )
        self.operator = on_i - on_j
        self.linear = np.column_stack([v.ravel(), (-(v**2).sum(axis=2, keepdims=True) * v).ravel()])
        self.target = a.ravel()

    def gram(self, prior):
        """Return A K Aᵀ, a few columns of K at a time."""
        parts = np.array_split(self.distances, len(self.distances) // 32 + 1)
        return (
            self.operator @ np.hstack([self.operator @ covariance(prior, self.distances, p) for p in parts]).T
        )

    def solve(self, prior, sigma, r):
        """Condition on the data, with flat priors on γ and β."""
        factor = cho_factor(self.gram(prior) + sigma**2 * np.eye(len(self.target)))
        between = self.operator @ covariance(prior, self.distances, r)
        solved = cho_solve(factor, self.linear)
        alpha_covariance = np.linalg.inv(self.linear.T @ solved)
        alpha = alpha_covariance @ solved.T @ self.target
        residual = self.target - self.linear @ alpha
        weights, through_alpha = cho_solve(factor, residual), between.T @ solved
        variance = np.diag(covariance(prior, r, r)) - (between * cho_solve(factor, between)).sum(axis=0)
        variance += ((through_alpha @ alpha_covariance) * through_alpha).sum(axis=1)
        log_determinant = 2 * np.log(np.diag(factor[0])).sum() - np.linalg.slogdet(alpha_covariance)[1]
        log_evidence = -(residual @ weights + log_determinant) / 2
        return Solution(
            between.T @ weights, np.sqrt(variance), alpha, np.sqrt(np.diag(alpha_covariance)), log_evidence
        )
