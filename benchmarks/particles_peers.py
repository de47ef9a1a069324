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
from scipy.integrate import solve_ivp

from benchmarks.particles_milling import TIMES, trajectory_errors
from eqdisc.particles import InteractionGP, milling

TRIALS, PARTICLES = 10, 5
Rate = Callable[[np.ndarray], np.ndarray]


def sindy(state: np.ndarray, acceleration: np.ndarray) -> Rate:
    """Sparse regression on polynomials of degree 2 and on sines and cosines of the whole state."""
    import pysindy

    library = (pysindy.PolynomialLibrary(degree=2) + pysindy.FourierLibrary()).fit(state)
    optimiser = pysindy.STLSQ(threshold=0.01).fit(np.asarray(library.transform(state)), acceleration)
    return lambda now: optimiser.coef_ @ np.asarray(library.transform(now[None]))[0]


def network(state: np.ndarray, acceleration: np.ndarray) -> Rate:
    from sklearn.neural_network import MLPRegressor

    model = MLPRegressor((40, 20), "tanh", solver="lbfgs", alpha=0.01, max_iter=500, random_state=0)
    model.fit(state, acceleration)
    return lambda now: model.predict(now[None])[0]


def integrate(rate: Rate, x0: np.ndarray) -> np.ndarray:
    """Return positions and velocities. A run that blows up stays where it passed 100."""

    def escapes(_: float, state: np.ndarray) -> float:
        return np.abs(state).max() - 100

    escapes.terminal = True
    start = np.concatenate([x0.ravel(), np.zeros(x0.size)])
    found = solve_ivp(
        lambda _, s: np.r_[s[x0.size :], rate(s)], (0, 10), start, t_eval=TIMES, events=escapes, rtol=1e-4
    ).y.T
    found = np.pad(found, ((0, len(TIMES) - len(found)), (0, 0)), mode="edge")
    return found.reshape(len(TIMES), 2, *x0.shape).swapaxes(0, 1)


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
