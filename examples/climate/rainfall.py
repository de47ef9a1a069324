"""A stochastic rainfall scheme, from a January forecast to Fortran: `python examples/climate/rainfall.py`."""

from pathlib import Path

import eqdisc
from eqdisc.report.tables import write_report

HERE, OUT = Path(__file__).parent, Path("build/rainfall")

# The forecast gives rain in steps of 0.1 mm.
found = eqdisc.discover(HERE / "gfs_2011-01-15.nc", target="precip", resolution=0.1)
october = found.score(HERE / "gfs_2011-10-11.nc")
print(found, october, sep="\n\n")

found.save(OUT / "result.eqdisc")
write_report(found, OUT / "report.html", october)
(OUT / "precip_scheme.f90").write_text(found.export("fortran"), encoding="utf-8")
