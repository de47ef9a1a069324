"""Fill values: numbers, such as −999, that stand for a gap."""

from collections.abc import Mapping

_FILL_VALUES = {-999, -999.9, -999.99, -9999, -9999.9, -99999, -32767, -32768, 1e20, -1e20, 1e30, -1e30, 1e36}


def suspected_fills(ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    """Return a sentence on each column whose least or greatest value is a customary mark of a gap."""
    return [
        f"{name!r} has the value {end:g}, read as a number. If it marks a gap, leave those cells empty."
        for name, ends in ranges.items()
        for end in ends
        if end in _FILL_VALUES
    ]
