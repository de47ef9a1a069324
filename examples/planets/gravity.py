"""Newton's law and the planets' masses, from twelve years of positions."""

from pathlib import Path

from eqdisc.particles import InteractionGP

# Only gravity is meant to act, and it does not fall as the number of bodies grows.
model = InteractionGP(order=2, force="none", strengths="learn", normalise=False)
model.fit(Path(__file__).with_name("planets.csv.gz"))
formula = model.distil(engine="builtin")

print(formula)
print("Force on a unit mass:", formula.force)
print("Potential:", formula.potential)
print("The Sun's mass over each body's:")
print((1 / model.particles["strength"]).sort_values().round(2).to_string())
