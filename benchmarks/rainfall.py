"""The GP on synthetic Bernoulli-gamma rainfall, beside InterpretML's EBM."""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from eqdisc import AdditiveGP

ROWS = 100_000


@dataclass(frozen=True)
class Rainfall:
    X: pd.DataFrame
    y: np.ndarray
    shape: np.ndarray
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
    return Rainfall(pd.DataFrame(x.T).add_prefix("x"), y, shape, _nll(y, p_wet, wet_mean, shape))


def _nll(y, p_wet, wet_mean, shape):
    wet = np.log(p_wet) + stats.gamma.logpdf(np.where(y > 0, y, 1), shape, scale=wet_mean / shape)
    return -np.where(y > 0, wet, np.log1p(-p_wet)).mean()


def _show(name, train, seconds, excess):
    rows, inputs = train.X.shape
    print(f"{name}, {rows:,} × {inputs}: {seconds:.1f} s, test NLL {excess:.4f} above the truth's")


def _ours(train, test):
    start = time.perf_counter()
    model = AdditiveGP().fit(train.X, train.y)
    seconds, found = time.perf_counter() - start, {(c.parameter, *c.inputs) for c in model.components_}
    excess = -model.log_prob(test.X, test.y).mean() - test.nll
    _show("eqdisc", train, seconds, excess)
    print(
        f"  true components missed: {len(train.components - found)}, false: {len(found - train.components)}"
    )
    return seconds


def _ebm(train, test):
    """A classifier and a gamma regressor with default settings, on all cores, and told the true shape."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    start, wet = time.perf_counter(), train.y > 0
    occurrence = ExplainableBoostingClassifier(n_jobs=-1).fit(train.X, wet)
    amount = ExplainableBoostingRegressor(objective="gamma_deviance", n_jobs=-1).fit(
        train.X[wet], train.y[wet]
    )
    seconds = time.perf_counter() - start
    nll = _nll(test.y, occurrence.predict_proba(test.X)[:, 1], amount.predict(test.X), test.shape)
    _show("EBM", train, seconds, nll - test.nll)
    return seconds


def run(data):
    print(f"Wall time of the fit, and the score on {ROWS:,} new rows")
    train, test = rainfall(ROWS), rainfall(ROWS, seed=1)
    ours = _ours(train, test)
    print(f"eqdisc is {_ebm(train, test) / ours:.0f} times faster")
    _ours(rainfall(ROWS, 110), rainfall(ROWS, 110, seed=1))
    _ours(rainfall(10 * ROWS), test)
