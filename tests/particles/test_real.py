import runpy
from pathlib import Path

import numpy as np
import pytest
import sympy

from eqdisc.particles import InteractionGP, Wall

ROOT = Path(__file__).parents[2]


def test_the_planets_example_finds_newtons_law_and_jupiters_mass():
    found = runpy.run_path(str(ROOT / "examples/planets/gravity.py"))
    scale, power = found["formula"].expression.as_coeff_exponent(sympy.Symbol("r"))
    # The square of Gauss's gravitational constant, in au and days.
    assert (float(scale), power) == (pytest.approx(0.01720209895**2, rel=1e-5), -3)
    assert 1 / found["model"].particles["strength"]["jupiter"] == pytest.approx(1047.35, rel=1e-4)


def test_a_lammps_dump_gives_lennard_jones(shared_data):
    model = InteractionGP(2, dt=0.005, cutoff=2.5, normalise=False).fit(
        shared_data / "particles/lj108_atomstyle.lammpstrj"
    )
    r = np.array([0.5, 1.0, 2.0])
    assert model.distil("builtin")(r) == pytest.approx(24 * r**-8 - 48 * r**-14, rel=0.002)


def test_dilute_colloids_do_not_interact(shared_data):
    assert not InteractionGP().fit(shared_data / "particles/colloids_bulk_water.csv.gz").interacts


def test_zebrafish_interact(shared_data):
    wall = Wall(shared_data / "particles/zebrafish_15_wall.csv")
    assert InteractionGP(2, ["auto", wall]).fit(shared_data / "particles/zebrafish_15.csv.gz").interacts
