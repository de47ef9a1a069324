"""How often a new measurement falls in the 90% interval of a law that was discovered from a few rows."""

import logging
from pathlib import Path

import numpy as np

import eqdisc
from benchmarks import textbook

SIZES, NEW_ROWS = (8, 12, 25), 300


def coverage(rows: int, part: str = "report", seed: int = 0) -> float:
    """The new rows lie over the same ranges."""
    shares = []
    for law in textbook.laws(part).assign(rows=rows).itertuples():
        found = eqdisc.discover(textbook.case(law, seed).table, "y", engine="builtin")
        new = textbook.case(law._replace(rows=NEW_ROWS), seed + 1).table
        low, high = found.quantile(new, [0.05, 0.95])
        shares.append(np.mean((low <= new.y) & (new.y <= high)))
    error = np.std(shares) / np.sqrt(len(shares))
    print(f"{rows} rows: {np.mean(shares):.1%} ± {error:.1%}, over {len(shares)} laws", flush=True)
    return float(np.mean(shares))


def run(data: Path | None) -> None:
    logging.disable(logging.WARNING)
    for rows in SIZES:
        coverage(rows)
