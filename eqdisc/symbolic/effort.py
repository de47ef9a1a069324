"""How far a search goes."""

from typing import Any

from eqdisc.errors import InputError

# Each is a multiple of the normal work.
EFFORTS = {"quick": 0.2, "normal": 1.0, "thorough": 5.0}


def checked_effort(name: Any) -> str:
    """Return the name, if it is one of EFFORTS."""
    if not isinstance(name, str) or name not in EFFORTS:
        raise InputError(f"There is no effort {name!r}. Choose from {', '.join(EFFORTS)}.")
    return name
