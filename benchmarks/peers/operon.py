"""Operon on the whole table, for the seconds of CPU that the variant names."""

import json
import time

import numpy as np
from pyoperon.sklearn import SymbolicRegressor

from benchmarks.peers import SEARCH_ROWS


def fit(task):
    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,exp,log,sin,cos,tanh,square,constant,variable",
        objectives=["r2", "length"],
        generations=5,
        max_evaluations=10**9,
        optimizer_iterations=5,
        n_threads=1,
        random_state=0,
        warm_start=True,
    )
    # Its own time limit is on the clock, so it runs a few generations at a time until the CPU time is spent.
    end = time.process_time() + float(task.variant)
    while time.process_time() < end:
        model.random_state += 1
        model.fit(np.asfortranarray(task.x[:SEARCH_ROWS]), task.y[:SEARCH_ROWS].copy())
    names = [f"x{j}" for j in range(task.x.shape[1])]
    front = [model.get_model_string(one["tree"], 9, names) for one in model.pareto_front_]
    (task.folder / "front").write_text(json.dumps(front))
    return lambda new: model.predict(np.asfortranarray(new))
