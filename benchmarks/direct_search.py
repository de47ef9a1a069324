"""PySR alone and Operon on the wide laws, each with ten times the CPU time that eqdisc takes.

Operon needs NumPy 2, so it runs in the Python that OPERON_PYTHON names. A peer scores a hit if any formula
on its front holds the law, whatever else that formula holds.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import eqdisc
from benchmarks.wide_laws import NAMES, NOISE, has_just_these_terms, holds_the_law, random_law
from eqdisc.errors import InputError
from eqdisc.formulas.parsing import parse
from eqdisc.symbolic.engine import SearchTarget, open_engines
from eqdisc.symbolic.pysr import PySREngine

SEEDS = range(100, 103)
# A sample of the rows lets the peers try ten times as many formulas.
PEER_ROWS = 2000
OPERON = """
import json, sys, time, numpy as np
from pyoperon.sklearn import SymbolicRegressor
table, seconds = np.load(sys.argv[1]), float(sys.argv[2])
model = SymbolicRegressor(allowed_symbols="add,sub,mul,div,exp,log,sin,cos,tanh,square,constant,variable",
    objectives=["r2", "length"], generations=5, max_evaluations=10**9, optimizer_iterations=5,
    n_threads=1, random_state=0, warm_start=True)
# Its own time limit is on the clock, so it goes on a few generations at a time until the CPU time is spent.
start = time.process_time()
while (spent := time.process_time() - start) < seconds:
    model.random_state += 1
    model.fit(np.asfortranarray(table[:, :-1]), table[:, -1].copy())
names = [f"x{i}" for i in range(table.shape[1] - 1)]
print(json.dumps([spent, [model.get_model_string(one["tree"], 9, names) for one in model.pareto_front_]]))
"""


def _operon(table, seconds):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "table.npy", table.to_numpy())
        command = [os.environ["OPERON_PYTHON"], "-c", OPERON, str(path), str(seconds)]
        spent, texts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return spent, [tree for text in texts if (tree := _read(text))]


def _read(text):
    try:
        return parse(text, NAMES)
    except InputError:
        # Longer than any formula that could be read.
        return None


def _pysr(engine, table, seconds):
    target = SearchTarget(
        tuple(NAMES), table[NAMES].to_numpy(), table.y.to_numpy(), np.full(len(table), NOISE)
    )
    # The budget counts evaluations of a few hundred points, so on these rows it lasts longer than asked.
    start = time.perf_counter()
    found = engine.search(replace(target, seconds=seconds, noisy=True, evidence=len(table)))
    return time.perf_counter() - start, [one.expression for one in found]


def run(data: Path | None) -> None:
    results = {}
    with ExitStack() as stack:
        peers = {"Operon": _operon} if "OPERON_PYTHON" in os.environ else {}
        if not PySREngine.missing():
            peers["PySR alone"] = partial(_pysr, stack.enter_context(open_engines("pysr"))[0])
        for seed in SEEDS:
            law, table = random_law(seed)
            start = time.process_time()
            found = eqdisc.discover(table, "y", engine="builtin").equation.mean
            seconds = time.process_time() - start
            results.setdefault("eqdisc", []).append((has_just_these_terms(found, law, table), seconds))
            for name, peer in peers.items():
                spent, front = peer(table.head(PEER_ROWS), 10 * seconds)
                hit = any(holds_the_law(tree, law, table) for tree in front)
                results.setdefault(name, []).append((hit, spent))
            print(f"  law {seed}:", {name: runs[-1][0] for name, runs in results.items()}, flush=True)
    for name, runs in results.items():
        hits, seconds = zip(*runs, strict=True)
        print(f"{name}: {sum(hits)} of {len(hits)}, median {np.median(seconds):.1f} s")
