"""From tracks of interacting particles to the kernel φ(r) by which they act on each other."""

from eqdisc.particles.forces import Wall
from eqdisc.particles.formula import Formula
from eqdisc.particles.model import InteractionGP
from eqdisc.particles.systems import Simulator, flocking, lennard_jones, milling, opinions

__all__ = [
    "Formula",
    "InteractionGP",
    "Simulator",
    "Wall",
    "flocking",
    "lennard_jones",
    "milling",
    "opinions",
]
