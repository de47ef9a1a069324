"""Names of columns: matching one as someone typed it, quoting several, and making a new one."""

import difflib
import unicodedata
from collections.abc import Collection, Hashable, Iterable
from typing import Any

from eqdisc.errors import InputError


def match_column(columns: Collection[Any], name: Any) -> Any | None:
    """Return the column with this name, forgiving letter case and stray spaces, or None."""
    if not isinstance(name, Hashable):
        raise InputError(
            f"Got a {type(name).__name__} in place of the name of one column. Give one name, such as 'y'."
        )
    if name in columns:
        return name
    for key in (_normalise, _casefold):
        matches = [column for column in columns if key(column) == key(name)]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the columns {listed(matches)}. Give the exact name.")
        if matches:
            return matches[0]
    return None


def find_column(columns: Collection[Any], name: Any) -> Any:
    """Like `match_column`, but a name that matches nothing is an error that suggests similar ones."""
    match = match_column(columns, name)
    if match is not None:
        return match
    spellings = {_casefold(column): column for column in columns}
    similar = [spellings[spelling] for spelling in difflib.get_close_matches(_casefold(name), spellings)]
    hint = (
        f"Did you mean {' or '.join(map(repr, similar))}?"
        if similar
        else f"The columns are {listed(columns)}."
    )
    raise InputError(f"There is no column {name!r}. {hint}")


def listed(names: Iterable[Any], limit: int = 12) -> str:
    """Quote names for a message, and count those that do not fit."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def _normalise(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).split())


def _casefold(name: Any) -> str:
    return _normalise(name).casefold()


def unique_name(name: str, taken: Iterable[str]) -> str:
    """Return the name, lengthened until it is not taken."""
    return unique_name(f"{name}_", taken) if name in taken else name
