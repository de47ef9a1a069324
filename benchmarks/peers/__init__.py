"""The peers. Each runs in a process of its own, often in an environment that has no eqdisc.

A module here has a function `fit(task)`. It returns a function from new rows to the latents that the peer
models, on eqdisc's links and in its order.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

# A sample of the rows lets a direct search for formulas try many more of them.
SEARCH_ROWS = 2000


@dataclass(frozen=True)
class Task:
    """One density to fit. `pairs` are the true interactions, for a peer that cannot find its own."""

    folder: Path
    family: str
    variant: str
    x: np.ndarray
    y: np.ndarray
    pairs: list[list[int]]
