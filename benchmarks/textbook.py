"""Eighty textbook laws from six sciences, each from 10 to 100 rows at 2–4% noise.

The constants, ranges and noise in `textbook.csv` are model-written, to resemble an experiment on each law.
A random half is for work on the search, and the other half for the figures.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.recovery import Case, measure_with_and_without_catalogue, noise_sd
from benchmarks.sampling import draw_columns
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.parsing import parse

PARTS = ("development", "report")


def laws(part: str) -> pd.DataFrame:
    table = pd.read_csv(Path(__file__).with_suffix(".csv"))
    halves = np.split(np.random.default_rng(0).permutation(len(table)), 2)
    return table.iloc[np.sort(halves[PARTS.index(part)])]


def case(row, seed: int) -> Case:
    rng = np.random.default_rng([seed, row.Index])
    # An experimenter steps a lone input evenly.
    columns = draw_columns(row.ranges, row.rows, rng, even=";" not in row.ranges)
    law = parse(row.formula, columns)
    truth = evaluate(law, columns)
    y = rng.normal(truth, noise_sd(truth, row.noise, row.kind == "relative"))
    return Case(row.name, pd.DataFrame(columns).assign(y=y), law, truth)


def cases(part: str = "report", seed: int = 0) -> list[Case]:
    return [case(row, seed) for row in laws(part).itertuples()]


def run(data: Path | None) -> None:
    measure_with_and_without_catalogue("Textbook laws", cases())
