"""A worker in which Operon or PySR searches a table for a set time, and chooses a formula by its own rule.

It runs in the peer's environment, and answers each JSON line with another.
"""

import json
import math
import os

import numpy as np


def operon(x, y, noise, seconds, iterations, threads):
    """Its rule is the least description length, which needs the noise's sd."""
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,pow,exp,log,sqrt,square,sin,cos,tanh,constant,variable",
        objectives=["r2", "length"],
        generations=iterations,
        max_evaluations=10**12,
        max_time=math.ceil(seconds),
        optimizer_iterations=5,
        uncertainty=[noise],
        n_threads=threads,
        random_state=0,
    )
    model.fit(np.asfortranarray(x), np.array(y))
    return model.get_model_string(model.model_, 12, [f"x{j}" for j in range(len(x[0]))])


def pysr(x, y, noise, seconds, iterations, threads):
    """Its rule is the steepest fall in loss among the formulas near the least. Julia sets the threads."""
    from pysr import PySRRegressor

    model = PySRRegressor(
        binary_operators=["+", "-", "*", "/", "^"],
        unary_operators=["exp", "log", "sqrt", "square", "sin", "cos", "tanh"],
        constraints={"^": (-1, 1)},
        maxsize=30,
        niterations=iterations,
        timeout_in_seconds=seconds,
        temp_equation_file=True,
        progress=False,
        verbosity=0,
        update=False,
    )
    return model.fit(np.array(x), np.array(y)).get_best()["equation"]


if __name__ == "__main__":
    incoming, outgoing = map(int, os.environ["EQDISC_PIPES"].split())
    # The pipe stays open until the process ends, so that an error is in the log before the caller reads it.
    with os.fdopen(incoming) as requests, os.fdopen(outgoing, "w", closefd=False) as replies:
        for request in map(json.loads, requests):
            search = {"operon": operon, "pysr": pysr}[request.pop("peer")]
            print(json.dumps(search(**request)), file=replies, flush=True)
