"""Keep the GP's fit on disk, so that a run which is cut short need not fit it again."""

import hashlib
import logging
import os
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from eqdisc import storage
from eqdisc.data import Labelled
from eqdisc.errors import InputError

if TYPE_CHECKING:
    from eqdisc.gp import AdditiveGP

log = logging.getLogger(__name__)

_KIND = "checkpoint"


def fit_or_resume(model: "AdditiveGP", data: Labelled, path: str | os.PathLike[str] | None) -> "AdditiveGP":
    """Return the model fitted to the data: from `path` if that holds this very fit, else anew and saved."""
    y = pd.Series(data.y, name=data.target)
    if path is None:
        return model.fit(data.inputs, y, data.weights)
    key = _key(model, data)
    if Path(path).expanduser().exists():
        kind, saved = storage.read(path)
        if kind != _KIND:
            raise InputError(f"{path} is a result, not a checkpoint, and would be lost. Choose another path.")
        if saved.get("key") == key:
            log.info(f"Resuming from the GP in {path}.")
            return model.from_state(saved["gp"])
    model.fit(data.inputs, y, data.weights)
    try:
        storage.write(path, _KIND, {"key": key, "gp": model.to_state()})
    except InputError as error:
        log.warning(f"Going on without a checkpoint. {error}")
    return model


def _key(model: "AdditiveGP", data: Labelled) -> str:
    """A digest of everything that the fit depends on."""
    try:
        release = version("eqdisc")
    except PackageNotFoundError:
        release = "source"
    about = release, model.get_params(), data.target, dict(data.inputs.dtypes), data.inputs.attrs.get("units")
    digest = hashlib.sha256(ascii(about).encode())
    for values in (pd.util.hash_pandas_object(data.inputs, index=False).to_numpy(), data.y, data.weights):
        digest.update(b"" if values is None else values.tobytes())
    return digest.hexdigest()
