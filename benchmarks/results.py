"""Using a result: `predict` beside the same formula written by hand, and fifty fits in one process."""

import resource
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import sympy

import eqdisc
from benchmarks.rainfall import rainfall
from benchmarks.wide_laws import random_law

SIZES = (10, 1000, 100_000, 1_000_000)


def _by_hand(found):
    """The mean as one line of NumPy, on the columns of a DataFrame, with no checks."""
    symbols = sorted(found.mean.free_symbols, key=str)
    formula = sympy.lambdify(symbols, found.mean, [{"Max": np.maximum}, "numpy"])
    return lambda table: formula(*(table[symbol.name].to_numpy() for symbol in symbols))


def _seconds(predict, table) -> float:
    number = max(1, 30_000 // max(len(table), 1000))
    return (
        min(timeit.repeat(lambda: predict(table), timer=time.process_time, number=number, repeat=7)) / number
    )


def against_numpy(title, found, table) -> None:
    with tempfile.TemporaryDirectory() as folder:
        found.save(Path(folder, "result.eqdisc"))
        loaded, by_hand = eqdisc.load(folder), _by_hand(found)
    print(f"{title}, {len(found.constants)} constants:", end="")
    for size in SIZES:
        rows = table[list(found.equation.inputs)].sample(size, replace=True, random_state=0).copy()
        assert np.allclose(loaded.predict(rows), by_hand(rows))
        ours, theirs = _seconds(loaded.predict, rows), _seconds(by_hand, rows)
        print(f"  {size:,} rows {1000 * ours:.2f} ms ({ours / theirs:.2f}x)", end="", flush=True)
    print()


def studies(data: Path | None):
    rain, wide = rainfall(20_000), random_law(100)[1]
    line = rain.X.assign(y=0.37 + 1.73 * rain.X.x0 + np.random.default_rng(1).normal(0, 0.1, len(rain.y)))
    for title, table in ("A line", line), ("Rainfall", rain.X.assign(y=rain.y)), ("A wide law", wide):
        yield title, eqdisc.discover(table, "y", engine="builtin"), table
    if data is not None:
        table = eqdisc.data.read_table(data / "climate" / "gfs_rain_20110115.csv.gz")
        scalars = ["precip", "cape", "cin", "pwat", "rh_column", "rh_850", "omega_700", "lhf", "t2m", "u10"]
        yield "GFS rain", eqdisc.discover(table[scalars], "precip", engine="builtin"), table


def fifty_fits() -> None:
    seconds, megabytes = [], []
    for seed in range(50):
        # The same five tables come round again, with new last digits, so that no cache can serve them.
        rain, start = rainfall(2000, seed=seed % 5), time.process_time()
        eqdisc.discover((rain.X * (1 + 1e-9 * seed)).assign(y=rain.y), "y", engine="builtin")
        seconds.append(time.process_time() - start)
        megabytes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(
        "Fifty fits, by tens: CPU s",
        *(f"{one:.2f}" for one in np.reshape(seconds, (5, 10)).mean(axis=1)),
        end="; ",
    )
    print("peak MB", *(f"{one:.0f}" for one in megabytes[9::10]))


def run(data: Path | None) -> None:
    fifty_fits()
    for study in studies(data):
        against_numpy(*study)
