"""How many of the Feynman equations come back, from 10,000 noisy rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.recovery import Case, measure_with_and_without_catalogue, noise_sd
from benchmarks.sampling import draw_columns
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.parsing import parse

ROWS = 10_000


def _case(name: str, formula: str, ranges: str, noise: float, seed: int) -> Case:
    rng = np.random.default_rng(seed)
    columns = draw_columns(ranges, ROWS, rng)
    law = parse(formula, columns)
    truth = evaluate(law, columns)
    y = rng.normal(truth, noise_sd(truth, noise, relative=False))
    return Case(name, pd.DataFrame(columns).assign(y=y), law, truth)


def cases(data: Path, noise: float, seed: int = 0) -> list[Case]:
    """The noise is a share of the target's RMS."""
    laws = pd.read_csv(Path(data, "laws", "feynman.csv")).itertuples(index=False)
    return [_case(*law, noise, seed) for law in laws]


def run(data: Path | None) -> None:
    if data is None:
        print("Needs --data, a folder with laws/feynman.csv.")
        return
    for noise in (0.01, 0.1):
        measure_with_and_without_catalogue(f"Feynman, noise {noise:.0%}", cases(data, noise))
