"""The engine that needs no Julia: a best-first search over edits of a formula, guided by derivatives."""

from eqdisc.symbolic.builtin.search import BuiltinEngine

__all__ = ["BuiltinEngine"]
