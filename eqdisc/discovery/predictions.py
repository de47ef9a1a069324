"""Everything that an equation says about new rows, as one table or grid."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import find_column, read_table
from eqdisc.data.grids import flatten, open_grid, unflatten
from eqdisc.discovery.validation import outside_range
from eqdisc.errors import InputError

if TYPE_CHECKING:
    from eqdisc.discovery.result import Discovery


log = logging.getLogger(__name__)


def latents(found: "Discovery", table: Any) -> tuple[Array, Array]:
    """Return the latents, shape (parameters, rows), and which rows lie outside the training range."""
    names, ranges = found.equation.inputs, found.equation.ranges
    matrix = found.schema.encode(table, names)
    outside, sentence = outside_range({name: ranges[name] for name in names}, matrix)
    if sentence:
        log.warning(sentence)
    return found.equation.evaluate(dict(zip(names, matrix.T, strict=True)), len(matrix)), outside


def levels(q: Any) -> Array:
    """Check the levels of quantiles."""
    chances = np.asarray(q, dtype=float)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise InputError(f"q is {q!r}. Give probabilities from 0 to 1, such as 0.95.")
    return chances


def predictions(found: "Discovery", source: Any, quantiles: Sequence[float], keep: Sequence[str]) -> Any:
    grid, likelihood = open_grid(source), found.equation.likelihood
    frame = read_table(source) if grid is None else flatten(grid, found.schema.sources)
    # A bare array is matched by position, which only the schema can do.
    f, outside = latents(found, source if isinstance(source, np.ndarray) else frame)
    values = likelihood.values(f)
    own = {
        f"predicted_{found.target}": likelihood.mean(values),
        **values,
        **{f"quantile_{q:g}": likelihood.quantile(q, values) for q in levels(quantiles)},
        "outside_training_range": outside,
    }
    kept = [find_column(frame.columns, name) for name in keep]
    columns = {f"input_{name}" if name in own else name: frame[name].to_numpy() for name in kept} | own
    if grid is None:
        return pd.DataFrame(columns, index=frame.index)
    placed = unflatten(grid, frame.attrs["dims"], {k: v for k, v in columns.items() if k not in grid.coords})
    if found.units:
        for name in own:
            if name.startswith(("predicted_", "quantile_")):
                placed[name].attrs["units"] = found.units
    return placed
