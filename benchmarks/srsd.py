"""The Feynman equations at physical scales (Matsubara et al. 2024), each from 400 exact rows."""

from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import sympy

from benchmarks.recovery import Case, measure_with_and_without_catalogue
from benchmarks.sampling import draw_columns
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Expression
from eqdisc.formulas.parsing import parse
from eqdisc.formulas.serialise import to_sympy

ROWS = 400


def _exactly(law: Expression, table: pd.DataFrame) -> np.ndarray:
    """Evaluate in high precision, since exp(u) − 1 at u = 1e-14 keeps two digits in a double."""
    function = sympy.lambdify([sympy.Symbol(name) for name in table], to_sympy(law), "mpmath")
    with mpmath.workdps(50):
        return np.array([float(function(*map(mpmath.mpf, row))) for row in table.to_numpy().tolist()])


def _case(name: str, formula: str, ranges: str, rng: np.random.Generator) -> Case:
    # Rows without a real value are dropped, so more are drawn than are needed.
    columns = draw_columns(ranges, 20 * ROWS, rng)
    law = parse(formula, columns)
    table = pd.DataFrame(columns)[np.isfinite(evaluate(law, columns))].head(ROWS).reset_index(drop=True)
    truth = _exactly(law, table)
    return Case(name, table.assign(y=truth), law, truth)


def cases(data: Path, seed: int = 0) -> list[Case]:
    laws = pd.read_csv(Path(data, "laws", "srsd.csv")).itertuples()
    return [
        _case(one.name, one.formula, one.ranges, np.random.default_rng([seed, one.Index])) for one in laws
    ]


def run(data: Path | None) -> None:
    if data is None:
        print("Needs --data, a folder with laws/srsd.csv.")
        return
    measure_with_and_without_catalogue("SRSD", cases(data))
