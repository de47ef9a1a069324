"""Laws from positions alone: a Brownian fluid and, given the data, planets, atoms, colloids and fish."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from eqdisc.particles import InteractionGP
from tests.particles.made import blurred, brownian, yukawa

LJ_BOX = 5.12992784003009


def show(title: str, tracks: object, held_out: bool = False, **settings: object) -> InteractionGP:
    start = time.process_time()
    model = InteractionGP(**settings).fit(tracks)
    fitted = time.process_time()
    model.distil_all("builtin")
    print(f"\n{title}: fit {fitted - start:.1f} s, formulas {time.process_time() - fitted:.1f} s of CPU")
    if held_out:
        model.held_out()
    print(model)
    return model


def run(data: Path | None) -> None:
    tracks = blurred(brownian(yukawa, 6000), 0.03)
    model = show(
        "Brownian Yukawa, blurred and drifting", tracks.assign(x=tracks["x"] + 3 * tracks["t"]), box=10
    )
    r = np.linspace(0.8, 2, 50)
    for name, values in (("GP", model.phi(r)), ("formula", model.formulas_["φ(r)"](r))):
        print(f"Largest error of the {name}'s force on [0.8, 2]: {np.abs(values / yukawa(r) - 1).max():.1%}")
    if data is None:
        return
    folder, positions = data / "particles", ["t", "id", "x", "y", "z"]
    planets = show("Planets", pd.read_csv(folder / "planets_de421.csv.gz", usecols=positions))
    masses = pd.read_csv(folder / "planets_de421_masses.csv", index_col="id")["mass_solar"]
    print(f"Error of Jupiter's mass: {(planets.particles['strength'] / masses)['jupiter'] - 1:.1e}")
    atoms = pd.read_csv(folder / "lj108.csv.gz", usecols=positions)
    show("Lennard-Jones", atoms, box=LJ_BOX, normalise=False)
    show("Lennard-Jones, cutoff given", atoms, box=LJ_BOX, cutoff=2.5, normalise=False)
    show("Lennard-Jones, position noise 0.001", blurred(atoms, 0.001), box=LJ_BOX, normalise=False)
    for name in ("colloids_bulk_water", "zebrafish_15", "shiners_124_frame4601"):
        show(name, folder / f"{name}.csv.gz", held_out=True)
