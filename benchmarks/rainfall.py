"""Synthetic Bernoulli-gamma rainfall, which several benchmarks and tests share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

ROWS = 100_000


@dataclass(frozen=True)
class Rainfall:
    X: pd.DataFrame
    y: np.ndarray
    latents: np.ndarray
    nll: float
    components = frozenset(
        tuple(one.split())
        for one in [
            "p_wet x0",
            "p_wet x1",
            "p_wet x0 x2",
            "wet_mean x0",
            "wet_mean x3",
            "wet_mean x0 x4",
            "shape x5",
        ]
    )


def rainfall(rows, inputs=11, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (inputs, rows))
    p_wet = special.expit(0.2 + 2.5 * x[0] - 1.5 * x[1] ** 2 + 1.2 * x[0] * x[2])
    wet_mean = np.exp(0.5 + 1.2 * x[0] + 0.8 * np.sin(3 * x[3]) - 0.9 * x[0] * x[4])
    shape = np.exp(0.7 + 0.6 * x[5])
    y = (rng.random(rows) < p_wet) * rng.gamma(shape, wet_mean / shape)
    latents = np.array([special.logit(p_wet), np.log(wet_mean), np.log(shape)])
    return Rainfall(pd.DataFrame(x.T).add_prefix("x"), y, latents, _nll(y, p_wet, wet_mean, shape))


def _nll(y, p_wet, wet_mean, shape):
    wet = np.log(p_wet) + stats.gamma.logpdf(np.where(y > 0, y, 1), shape, scale=wet_mean / shape)
    return -np.where(y > 0, wet, np.log1p(-p_wet)).mean()
