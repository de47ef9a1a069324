"""Fit the GP, or take it from an earlier run that was cut short."""

import os
from typing import TYPE_CHECKING

from eqdisc.data import Table
from eqdisc.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from eqdisc.gp import AdditiveGP


def fit_or_resume(model: "AdditiveGP", table: Table, path: str | os.PathLike[str] | None) -> "AdditiveGP":
    """Return the model fitted to the data: from `path` if that holds this very fit, else anew and saved."""
    inputs, target = table.sample.inputs, table.sample.target
    if path is None:
        return model.fit(table, target)
    about = model.get_params(), target, dict(inputs.dtypes), inputs.attrs.get("units"), table.digest
    checkpoint = Checkpoint(path, about)
    if state := checkpoint.read():
        return model.from_state(state)
    checkpoint.write(model.fit(table, target).to_state())
    return model
