"""Gravity-wave stress over land, which is 0 or heavy-tailed: `python examples/climate/gravity_waves.py`."""

from pathlib import Path

import eqdisc

HERE = Path(__file__).parent
january, october = (
    [HERE / f"gfs_{day}.nc", HERE / f"waves_{day}.nc"] for day in ("2011-01-15", "2011-10-11")
)

# The sea has no value of the target, so its rows are set aside.
inputs = ["t", "u", "v", "ps", "orog", "t2m", "u10", "v10"]
found = eqdisc.discover(january, target="gw_stress", inputs=inputs, resolution=0.001)
print(found, found.score(october), sep="\n\n")
