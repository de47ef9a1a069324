"""Steer a result in a browser or a notebook. It needs the `explore` extra."""

import os
from importlib.util import find_spec
from typing import Any

from eqdisc.errors import InputError


def explore(result: Any, table: Any = None, folder: str | os.PathLike[str] = ".") -> Any:
    """Return the explorer as a Panel object, which a notebook shows. Its `result` is the present result.

    Args:
        result: A `Discovery`, an `InteractionGP` with its formulas, or the path of either.
        table: The training table, which a loaded `Discovery` needs again.
        folder: Where its Save button writes.
    """
    if find_spec("panel") is None:
        raise InputError("The explorer needs Panel. In eqdisc's folder, run: pip install '.[explore]'")
    from eqdisc.loading import load
    from eqdisc.report.explorer.app import Explorer
    from eqdisc.report.explorer.subjects import subject_of

    return Explorer(
        [subject_of(load(result) if isinstance(result, str | os.PathLike) else result, table)], folder
    )
