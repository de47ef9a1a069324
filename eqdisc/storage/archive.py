"""A result or a checkpoint is a zip of `result.json` and the `.npy` arrays it names. Reading runs no code."""

import hashlib
import io
import json
import logging
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.storage.atomic import atomic_path

log = logging.getLogger(__name__)

# Each format adds keys to the one before, and its readers take a missing key for a result without that
# feature. Only the status, from format 3 on, is worked out when it is missing.
VERSION = 3
# A fit with thousands of features and several latents takes a few hundred megabytes.
MAX_UNPACKED_BYTES = 2**30
# Parsed JSON takes many times its size in memory; bulk numbers belong in arrays.
MAX_JSON_BYTES = 2**26
_JSON_MEMBER = "result.json"
_ARRAY_KEY = "$array"
CHECKPOINT_KIND = "checkpoint"


def write(path: str | os.PathLike[str], kind: str, state: dict[str, Any]) -> None:
    """Save `state`, a tree of JSON values and numeric arrays. Tuples come back as lists."""
    members: dict[str, bytes] = {}

    def store_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"A result holds JSON values and numeric arrays, not {type(value).__name__}.")
        name = f"{len(members)}.npy"
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, value, version=(1, 0), allow_pickle=False)
        members[name] = buffer.getvalue()
        return {_ARRAY_KEY: name}

    tree = json.loads(json.dumps(state, default=store_array))
    header = {"format": "eqdisc", "version": VERSION, "kind": kind, "sha256": _digest(kind, tree, members)}
    members[_JSON_MEMBER] = json.dumps({**header, "state": tree}).encode()
    _check_size(path, {name: len(content) for name, content in members.items()})
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so equal results give equal bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """Return the kind and the state of a saved result."""
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise InputError(
            f"Cannot open {path}: {error.strerror}. Give the path of a result.eqdisc."
        ) from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            _check_size(path, {member.filename: member.file_size for member in archive.infolist()})
            return _unpack(archive, path)
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy each fail in ways of their own.
        raise _damage_error(path) from error


@contextmanager
def damage_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Take any failure to make objects of a state for damage to its file."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise _damage_error(path) from error


class Checkpoint:
    """The file of one fit, so that a run which is cut short need not make it again.

    The text of `dependencies` must hold all that the fit depends on.
    """

    def __init__(self, path: str | os.PathLike[str], dependencies: object) -> None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            release = version("eqdisc")
        except PackageNotFoundError:
            release = "source"
        self._path = path
        self._key = hashlib.sha256(ascii((release, dependencies)).encode()).hexdigest()

    def read(self) -> dict[str, Any] | None:
        """Return the fit's state, if the file holds this very fit."""
        if not Path(self._path).expanduser().exists():
            return None
        kind, saved = read(self._path)
        if kind != CHECKPOINT_KIND:
            raise InputError(
                f"{self._path} is a result, not a checkpoint, and would be lost. Choose another path."
            )
        if saved.get("key") != self._key:
            return None
        log.info(f"Resuming from the GP in {self._path}.")
        return saved["gp"]

    def write(self, state: dict[str, Any]) -> None:
        """Save the fit's state. A failure is only a warning, since the run can go on."""
        try:
            write(self._path, CHECKPOINT_KIND, {"key": self._key, "gp": state})
        except InputError as error:
            log.warning(f"Going on without a checkpoint. {error}")


def _damage_error(path: str | os.PathLike[str]) -> InputError:
    return InputError(f"{path} is damaged, or is not an eqdisc result. Restore it from a copy, or fit again.")


def _check_size(path: str | os.PathLike[str], sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > MAX_UNPACKED_BYTES or sizes[_JSON_MEMBER] > MAX_JSON_BYTES:
        raise InputError(
            f"{path} unpacks to more than a result may hold ({MAX_UNPACKED_BYTES >> 20} MiB, of which "
            f"{MAX_JSON_BYTES >> 20} MiB of JSON). Fit a smaller model."
        )


def _unpack(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    def read_member(member: zipfile.ZipInfo) -> bytes:
        # A member is read only to its declared size, so the limit on size holds.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _damage_error(path)
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    text = read_member(archive.getinfo(_JSON_MEMBER))
    header = json.loads(text)
    if header["format"] != "eqdisc":
        raise _damage_error(path)
    if header["version"] > VERSION:
        raise InputError(f"{path} was saved by a newer eqdisc (format {header['version']}). Upgrade eqdisc.")
    members = {
        name: read_member(archive.getinfo(name)) for name in set(archive.namelist()) if name.endswith(".npy")
    }
    # The zip's own checksums do not notice a file that was unpacked, changed and packed again.
    digest = _digest(header["kind"], header["state"], members)
    if header.get("sha256", digest) != digest or not isinstance(header["state"], dict):
        raise _damage_error(path)
    # Each array is used once, so many references cannot multiply its size.
    document = json.loads(
        text,
        object_hook=lambda node: _read_array(members.pop(node[_ARRAY_KEY])) if _is_reference(node) else node,
    )
    return str(document["kind"]), document["state"]


def _digest(kind: str, state: Any, arrays: dict[str, bytes]) -> str:
    digest = hashlib.sha256(json.dumps([kind, state], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name])
    return digest.hexdigest()


def _is_reference(node: dict[str, Any]) -> bool:
    return len(node) == 1 and str(node.get(_ARRAY_KEY)).endswith(".npy")


def _read_array(content: bytes) -> Array:
    """Read a .npy from the bytes that are there, whatever size its header claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError("not an array of numbers")
    flat = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return flat.reshape(shape, order="F" if fortran else "C").copy(order="K")
