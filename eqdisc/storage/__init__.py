"""The versioned result file, and writing any file whole or not at all."""

from eqdisc.storage.archive import read, write
from eqdisc.storage.atomic import replacing, write_text

__all__ = ["read", "replacing", "write", "write_text"]
