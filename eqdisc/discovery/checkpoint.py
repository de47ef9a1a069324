"""Keep the GP's fit on disk, so that a run which is cut short need not fit it again."""

import hashlib
import logging
import os
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from eqdisc import storage
from eqdisc.data import Table
from eqdisc.errors import InputError

if TYPE_CHECKING:
    from eqdisc.gp import AdditiveGP

log = logging.getLogger(__name__)

_KIND = "checkpoint"


def fit_or_resume(model: "AdditiveGP", table: Table, path: str | os.PathLike[str] | None) -> "AdditiveGP":
    """Return the model fitted to the data: from `path` if that holds this very fit, else anew and saved."""
    if path is None:
        return model.fit(table, table.sample.target)
    key = _key(model, table)
    if Path(path).expanduser().exists():
        kind, saved = storage.read(path)
        if kind != _KIND:
            raise InputError(f"{path} is a result, not a checkpoint, and would be lost. Choose another path.")
        if saved.get("key") == key:
            log.info(f"Resuming from the GP in {path}.")
            return model.from_state(saved["gp"])
    model.fit(table, table.sample.target)
    try:
        storage.write(path, _KIND, {"key": key, "gp": model.to_state()})
    except InputError as error:
        log.warning(f"Going on without a checkpoint. {error}")
    return model


def _key(model: "AdditiveGP", table: Table) -> str:
    """A digest of everything that the fit depends on."""
    try:
        release = version("eqdisc")
    except PackageNotFoundError:
        release = "source"
    inputs = table.sample.inputs
    about = release, model.get_params(), table.sample.target, dict(inputs.dtypes), inputs.attrs.get("units")
    return hashlib.sha256(ascii((about, table.digest)).encode()).hexdigest()
