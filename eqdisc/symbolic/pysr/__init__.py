"""Search with PySR, which runs in a process of its own and is never imported here."""

from eqdisc.symbolic.pysr.engine import PySREngine

__all__ = ["PySREngine"]
