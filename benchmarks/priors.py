"""What each kind of prior gains on scarce data, and what a direction costs on the GFS clouds."""

import logging
import time

import numpy as np
import pandas as pd

import eqdisc
from benchmarks.prior_cases import CASES
from eqdisc.priors import Monotonic

SEEDS = 20


def scarce(names=CASES):
    print("Median test RMSE over the seeds: the GP without, with, gain; the equation without, with, gain")
    gains = []
    for name in names:
        start = time.process_time()
        errors = np.median([CASES[name].errors(seed) for seed in range(SEEDS)], axis=0)
        # An equation whose constants all snap to the truth's has no error but rounding.
        gains.append(errors[::2] / np.maximum(errors[1::2], 1e-3))
        gp, equation = (
            f"{a:.3f} | {b:.3f} | {gain:.1f}"
            for (a, b), gain in zip(errors.reshape(2, 2), gains[-1], strict=True)
        )
        seconds = (time.process_time() - start) / SEEDS
        print(f"| {name} | {CASES[name].rows} | {gp} | {equation} | {seconds:.1f} s |", flush=True)
    print("Median gain: GP {:.1f}, equation {:.1f}".format(*np.median(gains, axis=0)))


def clouds(data):
    train, test = (pd.read_csv(data / f"climate/gfs_cloud_{day}.csv.gz") for day in (20110115, 20111011))
    exclude, y = ["lat", "lon", "cloud_low", "cloud_mid", "cloud_high"], test.cloud_total
    for priors in [], [Monotonic("rh"), Monotonic("rh_column")]:
        start = time.process_time()
        found = eqdisc.discover(train, "cloud_total", exclude=exclude, priors=priors, engine="builtin")
        rmse = [np.sqrt(np.mean((one.predict(test) - y) ** 2)) for one in (found.model, found)]
        nll = [-found.model.log_prob(test, y).mean(), -found.log_prob(test).mean()]
        print(priors, "RMSE: GP {:.4f}, equation {:.4f}. NLL: {:.4f}, {:.4f}.".format(*rmse, *nll), end=" ")
        print(f"{time.process_time() - start:.0f} s of CPU", flush=True)
    print(found.prior_checks[["prior", "gp", "equation", "evidence", "contradicted"]])


def run(data):
    logging.disable(logging.WARNING)
    scarce()
    if data:
        clouds(data)
