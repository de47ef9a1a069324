"""Inputs drawn from ranges, written as `name:low:high:spacing:sign` and separated by `;`.

The spacing is `uni` (the default), `log` or `int`. The sign `signed` gives each value a random sign.
"""

import numpy as np


def draw_columns(
    ranges: str, rows: int, rng: np.random.Generator, even: bool = False
) -> dict[str, np.ndarray]:
    """`even` takes equal steps from low to high, in the place of random values."""
    columns = {}
    for span in ranges.split(";"):
        name, first, last, *kind = span.split(":")
        low, high, share = float(first), float(last), np.linspace(0, 1, rows) if even else rng.random(rows)
        if "log" in kind:
            values = low * (high / low) ** share
        elif "int" in kind:
            values = np.minimum(np.floor(low + (high + 1 - low) * share), high)
        else:
            values = low + (high - low) * share
        columns[name] = values * rng.choice([-1, 1], rows) if "signed" in kind else values
    return columns
