"""What the commands share: their common arguments, opening a result, and where their output goes."""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqdisc.errors import InputError
from eqdisc.progress import printable
from eqdisc.symbolic.effort import EFFORTS

if TYPE_CHECKING:
    from eqdisc.discovery import Discovery

RESULT, REPORT, CHECKPOINT = "result.eqdisc", "report.html", "gp.checkpoint"
# Names the command that is saving into a folder, from before its first file until after its last.
_UNFINISHED = ".unfinished"


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --out, --force and --json to a command that fits."""
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help=f"folder for {RESULT} and {REPORT} (default: a new eqdisc-N)"
    )
    parser.add_argument("--force", action="store_true", help="replace a result that is already there")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_effort_argument(parser: argparse.ArgumentParser) -> None:
    """Add --effort to a command that searches for formulas."""
    parser.add_argument(
        "--effort", choices=list(EFFORTS), default="normal", help="how far the search goes (default: normal)"
    )


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    """Add RESULT and --target to a command that uses a saved result."""
    parser.add_argument("result", metavar="RESULT", help="a result.eqdisc, or its folder")
    parser.add_argument("--target", metavar="NAME", help="which component, if the result is a vector field")


def add_file_arguments(parser: argparse.ArgumentParser, description: str) -> None:
    """Add --out and --force to a command that writes one file."""
    parser.add_argument("--out", type=Path, metavar="FILE", help=description)
    parser.add_argument("--force", action="store_true", help="replace a file that is already there")


def options_for(function: Callable[..., Any], arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the options that were given and that the function takes. The others keep its defaults."""
    from inspect import signature

    parameters = signature(function).parameters
    return {
        name: value for name, value in vars(arguments).items() if name in parameters and value is not None
    }


def load_result(arguments: argparse.Namespace) -> Any:
    """Open a result, or the chosen component of a vector field."""
    from eqdisc.loading import load
    from eqdisc.names import find_column

    result = load(arguments.result)
    if not hasattr(result, "components"):
        if arguments.target is not None:
            raise InputError(f"{arguments.result} is no vector field. Leave --target out.")
        return result
    if arguments.target is None:
        names = ", ".join(result.components)
        raise InputError(f"{arguments.result} is a vector field. Choose one of {names} with --target.")
    return result.components[find_column(result.components, arguments.target)]


def load_equation(arguments: argparse.Namespace) -> "Discovery":
    """Open a result of `eqdisc discover` or `eqdisc field`."""
    from eqdisc.discovery import Discovery

    result = load_result(arguments)
    if not isinstance(result, Discovery):
        raise InputError(
            f"{arguments.result} is not an equation for a table. Give a result of `eqdisc discover`."
        )
    return result


def result_folder(arguments: argparse.Namespace) -> Path:
    """Return the folder for the result. Call it before fitting, so that no work is done in vain."""
    folder = arguments.out.expanduser() if arguments.out else _next_free_folder(Path("eqdisc"), arguments)
    for name in (RESULT, REPORT):
        check_writable(folder / name, _may_replace(folder, arguments))
    return folder


@contextmanager
def saving(folder: Path, arguments: argparse.Namespace) -> Iterator[Path]:
    """Yield the folder to save into: this one, or a new one if another run has put its result here meanwhile.

    Until the block succeeds the checkpoint stays, and the same command may replace what the block wrote.
    """
    from eqdisc import storage

    is_taken = (folder / RESULT).exists() and not _may_replace(folder, arguments)
    destination = _next_free_folder(folder, arguments) if is_taken else folder
    storage.write_text(destination / _UNFINISHED, _signature(arguments))
    yield destination
    (folder / CHECKPOINT).unlink(missing_ok=True)
    (destination / _UNFINISHED).unlink(missing_ok=True)


def _signature(arguments: argparse.Namespace) -> str:
    """The command, and the folder in which its relative paths start."""
    return json.dumps([arguments.command_line, str(Path.cwd())])


def _was_cut_short(folder: Path, arguments: argparse.Namespace) -> bool:
    """Say whether this very command began to save here, and did not finish."""
    try:
        return (folder / _UNFINISHED).read_bytes() == _signature(arguments).encode()
    except OSError:
        return False


def _may_replace(folder: Path, arguments: argparse.Namespace) -> bool:
    return arguments.force or _was_cut_short(folder, arguments)


def _next_free_folder(stem: Path, arguments: argparse.Namespace) -> Path:
    """The first of stem-1, stem-2, … that is new, or that holds only what an unfinished run left."""
    stem = stem.absolute()
    folders = (stem.with_name(f"{stem.name}-{number}") for number in count(1))
    free = (folder for folder in folders if _is_free(folder) or _was_cut_short(folder, arguments))
    return Path(os.path.relpath(next(free)))


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and list(folder.iterdir()) == [folder / CHECKPOINT])


def check_writable(path: Path, force: bool) -> None:
    """Refuse a file that exists, unless forced, or that could not be written."""
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} already exists. Choose another --out, or pass --force to replace it.")
    nearest = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: {nearest} is not a writable folder. Choose another --out.")


def write_stdout(text: str) -> None:
    """Print the content of a file, in UTF-8 whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())


def print_text(text: str) -> None:
    """Print text. Control characters, and those that the terminal lacks, are spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(printable(text).encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stdout.flush()


def print_json(value: Any) -> None:
    """Print strict JSON. A DataFrame becomes a list of rows, and NaN or infinity becomes null."""
    sys.stdout.write(json.dumps(_to_json(value), indent=2, allow_nan=False) + "\n")


def _to_json(value: Any) -> Any:
    if hasattr(value, "columns"):
        value = value.to_dict("records")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
