"""The versioned result file, and writing any file whole or not at all."""

from eqdisc.storage.archive import read, rebuilding, write
from eqdisc.storage.atomic import replacing, write_text

__all__ = ["read", "rebuilding", "replacing", "write", "write_text"]
