"""What each kind of prior gains on scarce data, and what a direction costs on the GFS clouds."""

import logging
import time

import numpy as np
import pandas as pd

import eqdisc
from benchmarks.prior_cases import CASES
from eqdisc.priors import Monotonic

SEEDS, _EXACT = 20, 1e-3


def scarce(names=CASES):
    print("Median test RMSE. GP: plain, with an idle prior, with the prior, gain over the better of the two.")
    print("Equation: plain, with the prior, gain.")
    gains = []
    for name in names:
        case = CASES[name]
        idle, plain, informed, equation, bound = np.median(
            [[case.idle_error(seed), *case.errors(seed)] for seed in range(SEEDS)], axis=0
        )
        # An equation whose constants all snap to the truth's has no error but rounding.
        gains.append([min(plain, idle) / informed, max(equation, _EXACT) / max(bound, _EXACT)])
        cells = (
            f"{plain:.3f} | {idle:.3f} | {informed:.3f} | {gains[-1][0]:.1f} | {equation:.3f} | {bound:.3f}"
        )
        print(f"| {name} | {case.rows} | {cells} | {gains[-1][1]:.1f} |", flush=True)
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
