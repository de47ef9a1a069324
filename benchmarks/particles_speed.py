"""The cost of a particle fit: beside the exact dense GP, and as the pairs grow."""

import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize

from eqdisc.particles import InteractionGP, Simulator, milling
from tests.particles.exact import ExactGP


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def fit_exactly(exact: ExactGP, prior, sigma: float) -> int:
    """Maximise the dense evidence over amplitude, lengthscale and σ by L-BFGS. Return the evaluations."""

    def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
        amplitude, lengthscale, noise = np.exp(free)
        gram = exact.gram(replace(prior, amplitude=amplitude, lengthscale=lengthscale))
        longer = exact.gram(replace(prior, amplitude=amplitude, lengthscale=lengthscale * 1.001))
        factor = cho_factor(gram + noise**2 * np.eye(len(gram)))
        solved = cho_solve(factor, exact.linear)
        residual = exact.target - exact.linear @ np.linalg.solve(
            exact.linear.T @ solved, solved.T @ exact.target
        )
        weights, inverse = cho_solve(factor, residual), np.triu(lapack.dpotri(factor[0])[0])
        sensitivity = inverse + np.triu(inverse, 1).T - np.outer(weights, weights)
        gradient = [
            np.vdot(sensitivity, gram),
            np.vdot(sensitivity, longer - gram) / 0.002,
            noise**2 * np.trace(sensitivity),
        ]
        return residual @ weights / 2 + np.log(np.diag(factor[0])).sum(), np.array(gradient)

    start = np.log([prior.amplitude, 1.0, 2 * sigma])
    return minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-5, "gtol": 0.1}).nfev


def growth() -> None:
    crowd = Simulator(
        lambda rng: (rng.uniform(0, 30, (1000, 2)), rng.standard_normal((1000, 2))),
        lambda r: np.exp(-r / 4) - 2 * np.exp(-r),
    )
    table = crowd.tracks([0], runs=100, noise=0.01)
    for frames in (10, 100):
        model, seconds = timed(lambda frames=frames: InteractionGP().fit(table[table["run"] < frames]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"1,000 particles, {model.law_.distances.pairs:,} pairs: {seconds:.1f} s, peak {peak:.2f} GB")


def against_exact() -> None:
    table, r = milling().tracks(np.linspace(0, 5, 20), runs=10, noise=0.1), np.linspace(0.01, 1.76, 100)
    fits = [timed(lambda: InteractionGP(order=2, force="self-propelled").fit(table)) for _ in range(5)]
    model, ours = fits[0][0], np.median([seconds for _, seconds in fits])
    exact, prior, sigma = ExactGP(table), model.law_.posterior.priors[0], model.parameters["sigma"]
    solution, once = timed(lambda: exact.solve(prior, sigma, r))
    gap = np.abs((model.phi(r) - solution.mean) / solution.sd).max()
    print(f"4,000 observations: whole fit {ours:.3f} s; φ within {gap:.1e} sd of the exact GP's")
    print(f"exact GP, one solve at given hyperparameters: {once:.1f} s ({once / ours:.0f}x)")
    evaluations, whole = timed(lambda: fit_exactly(exact, prior, sigma))
    print(f"exact GP, fitted by {evaluations} evaluations: {whole:.0f} s ({whole / ours:.0f}x)")


def run(data: Path | None) -> None:
    growth()
    against_exact()
