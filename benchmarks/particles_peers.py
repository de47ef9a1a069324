"""Five milling particles, one run, nine times and noise 0.1: the GP beside SINDy and a small network.

PySINDy 2 needs NumPy 2, and fitting particles does not need NumPy 1. Give it an environment of its own.
"""

import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.particles_milling import TIMES, trajectory_errors
from eqdisc.particles import InteractionGP, milling

TRIALS, PARTICLES = 10, 5
# The true positions and velocities stay below 3.
ESCAPED = 20.0
Rate = Callable[[np.ndarray], np.ndarray]


def sindy(state: np.ndarray, acceleration: np.ndarray) -> Rate:
    """Sparse regression on polynomials of degree 2 and on sines and cosines of the whole state."""
    import pysindy

    library = (pysindy.PolynomialLibrary(degree=2) + pysindy.FourierLibrary()).fit(state)
    features = np.asarray(library.transform(state))
    coefficients, upper = (
        pysindy.STLSQ(threshold=0.01).fit(features, acceleration).coef_,
        np.triu_indices(state.shape[1]),
    )

    # The library's own transform is too slow to integrate with.
    def terms(now: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [[1], now, np.outer(now, now)[upper], np.column_stack([np.sin(now), np.cos(now)]).ravel()]
        )

    assert np.allclose(terms(state[-1]), features[-1])
    return lambda now: coefficients @ terms(now)


def network(state: np.ndarray, acceleration: np.ndarray) -> Rate:
    from sklearn.neural_network import MLPRegressor

    model = MLPRegressor(
        hidden_layer_sizes=(40, 20),
        activation="tanh",
        solver="lbfgs",
        alpha=0.01,
        max_iter=500,
        random_state=0,
    )
    model.fit(state, acceleration)
    return lambda now: model.predict(now[None])[0]


def integrate(rate: Rate, x0: np.ndarray) -> np.ndarray:
    """Return positions and velocities, by Runge–Kutta steps. A run that blows up stays at its last state."""

    def change(state: np.ndarray) -> np.ndarray:
        return np.r_[state[x0.size :], rate(np.clip(state, -ESCAPED, ESCAPED))]

    states, step = [np.r_[x0.ravel(), np.zeros(x0.size)]], TIMES[1]
    while len(states) < len(TIMES):
        slopes = [change(states[-1])]
        for share in (0.5, 0.5, 1):
            slopes.append(change(states[-1] + share * step * slopes[-1]))
        state = states[-1] + step * np.array([1, 2, 2, 1]) / 6 @ slopes
        states += [state] if np.abs(state).max() < ESCAPED else states[-1:] * (len(TIMES) - len(states))
    return np.reshape(states, (len(TIMES), 2, *x0.shape)).swapaxes(0, 1)


def run(data: Path | None) -> None:
    warnings.simplefilter("ignore")
    system, rows = milling(PARTICLES), []
    peers = {"network": network} | ({"PySINDy": sindy} if find_spec("pysindy") else {})
    for seed in range(TRIALS):
        table = system.tracks(np.linspace(0, 5, 9), noise=0.1, seed=seed)
        x, v, a = (table[[p + "x", p + "y"]].to_numpy().reshape(9, -1) for p in ("", "v", "a"))
        x0 = x[0].reshape(-1, 2)
        truth = system.simulate(x0, None, TIMES)
        for name in ("eqdisc", *peers):
            start = time.process_time()
            fitted = (
                peers[name](np.hstack([x, v]), a)
                if name in peers
                else InteractionGP(order=2, force="self-propelled").fit(table)
            )
            seconds = time.process_time() - start
            predicted = integrate(fitted, x0) if name in peers else fitted.simulate(x0, None, TIMES)
            rows.append([name, *trajectory_errors(predicted, truth), seconds])
    errors = pd.DataFrame(rows, columns=["method", "error on [0, 5]", "error on [5, 10]", "CPU seconds"])
    print(errors.groupby("method").agg(["median", "mean"]).to_string(float_format="{:.2g}".format))
    if "PySINDy" not in peers:
        print("PySINDy is not installed.")
