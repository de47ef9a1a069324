"""Total cloud cover, beside two classic formulas: `python examples/climate/cloud.py`."""

from pathlib import Path

from cloud_formulas import Air, tuned_errors

import eqdisc
from eqdisc.data import read_table

HERE = Path(__file__).parent
january, october = (
    read_table([HERE / f"gfs_{day}.nc", HERE / f"cloud_{day}.nc"], needs=["cloud_total"])
    for day in ("2011-01-15", "2011-10-11")
)

found = eqdisc.discover(
    january, target="cloud_total", inputs=["t", "rh", "omega", "qc", "ps", "land", "pwat", "cape"]
)
print(found, found.score(october), sep="\n\n")

train, test = Air.of_columns(january), Air.of_columns(october)
for name, error in tuned_errors(
    train, january.cloud_total, test, october.cloud_total, october.cell_area
).items():
    print(f"RMSE of {name}: {error:.4f}")
