"""Whether a law that comes back from a clean table still does when that is spoiled in one or two ways."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
from scipy import signal

import eqdisc
from benchmarks import generated_laws
from benchmarks.recovery import Case, attempt, centre, is_recovered, nodes, rate

DEVELOPMENT_SEED, REPORT_SEED = 2000, 3000
# Longer laws are often missed in a clean table too.
_MOST_NODES = 14


def _some_rows(table, rng, share):
    return rng.choice(table.index, max(int(share * len(table)), 1), replace=False)


def _an_input(table, rng):
    return rng.choice(table.filter(regex=r"^x\d$").columns)


def _fill(table, column, rng):
    """A number of nines, as many as it takes to lie beyond the column."""
    digits = max(np.ceil(np.log10(table[column].abs().max())), 0) + 2
    table.loc[_some_rows(table, rng, rng.uniform(0.02, 0.15)), column] = rng.choice([-1, 1]) * (
        10**digits - 1
    )


def drifting_noise(table, case, rng):
    rho, noise = rng.uniform(0.5, 0.95), case.table.y - case.truth
    sd = np.abs(case.truth) * generated_laws.NOISE if "relative" in case.name else noise.std()
    table["y"] = case.truth + sd * signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise / sd)


def huge_target(table, case, rng):
    table["y"] *= 1e22 / table.y.abs().median()


def filled_target(table, case, rng):
    _fill(table, "y", rng)


def filled_input(table, case, rng):
    _fill(table, _an_input(table, rng), rng)


def mistyped_input(table, case, rng):
    table.loc[_some_rows(table, rng, 0), _an_input(table, rng)] *= 10


def gaps(table, case, rng):
    table.loc[_some_rows(table, rng, rng.uniform(0.02, 0.2)), _an_input(table, rng)] = np.nan


def run_numbers(table, case, rng):
    table["run"] = np.arange(len(table)) * 8 // len(table) + 1


def sorted_and_counted(table, case, rng):
    table.sort_values("y", inplace=True, ignore_index=True)
    table["no"] = table.index + 1


def indexed(table, path):
    return table.set_index("x0")


def with_error_bars(table, path):
    table.assign(x0=table.x0.map("{0!r} ± 0.1".format, na_action="ignore")).to_csv(path, index=False)


def with_units_row(table, path):
    header, rows = table.to_csv(index=False).split("\n", 1)
    path.write_text("\n".join([header, ",".join(["µm"] * table.shape[1]), rows]), encoding="cp1252")


def with_comments(table, path):
    path.write_text("# logged by the rig, channel 2\n" * 80 + table.to_csv(index=False), encoding="utf-16")


def as_r_table(table, path):
    table.rename(index=lambda row: str(row + 1)).to_csv(
        path, sep=" ", index_label=False, quoting=2, na_rep="NA"
    )


def as_fortran(table, path):
    header, rows = table.to_csv(index=False, float_format="%.15E").split("\n", 1)
    path.write_text(f"{header}\n{rows.replace('E', 'D')}", encoding="utf-8")


# In the order in which they can follow each other.
FAULTS = (
    drifting_noise,
    huge_target,
    run_numbers,
    sorted_and_counted,
    mistyped_input,
    filled_target,
    filled_input,
    gaps,
)
SPELLINGS = (indexed, with_error_bars, with_units_row, with_comments, as_r_table, as_fortran)


def clean_cases(first_seed: int) -> Iterator[tuple[int, Case]]:
    cases = ((seed, generated_laws.case(seed)) for seed in count(first_seed))
    return ((seed, c) for seed, c in cases if nodes(c.law) <= _MOST_NODES and attempt(c).recovered)


def spoil(case: Case, seed: int, path: Path):
    """Return the table or its file, what was done to it, and the case in its units."""
    rng, table = np.random.default_rng(seed), case.table.copy()
    first = rng.integers(len(FAULTS))
    second = rng.integers(len(FAULTS) + len(SPELLINGS))
    ways = [(*FAULTS, *SPELLINGS)[index] for index in sorted({first, second})]
    source = table
    for way in ways:
        if way is huge_target:
            factor = 1e22 / table.y.abs().median()
            case = replace(case, law=factor * case.law, truth=factor * case.truth)
        if way in FAULTS:
            way(table, case, rng)
        elif (source := way(table, path)) is None:
            source = path
    return source, " and ".join(way.__name__.replace("_", " ") for way in ways), case


def sweep(tables: int, first_seed: int = REPORT_SEED) -> None:
    hits, wrong_laws = [], 0
    with tempfile.TemporaryDirectory() as folder:
        for seed, clean in islice(clean_cases(first_seed), tables):
            source, ways, case = spoil(clean, seed, Path(folder, "table.csv"))
            found = eqdisc.discover(source, "y", engine="builtin")
            hits.append(is_recovered(centre(found), case))
            if not hits[-1]:
                wrong_laws += found.status == "law"
                print(f"  missed seed {seed}, {ways}: {case.law}\n      as {centre(found)} ({found.status})")
    print(f"Spoiled tables: {rate(hits)} give the clean table's law; {wrong_laws} give another as a law")


def run(data: Path | None) -> None:
    sweep(60)
