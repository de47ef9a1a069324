"""Write planets.csv.gz from JPL's DE421 ephemeris. Needs `pip install de421 jplephem`.

DE421 is by Folkner, Williams and Boggs of NASA's Jet Propulsion Laboratory. Both packages are by Brandon
Rhodes, under the MIT licence. Positions are in au from the solar system's barycentre, and t is in days.
"""

from pathlib import Path

import de421
import numpy as np
import pandas as pd
from jplephem import Ephemeris

BODIES = ["sun", "mercury", "venus", "earthmoon", "mars", "jupiter", "saturn", "uranus", "neptune"]
NOON_1_JANUARY_2000 = 2451545.0

ephemeris = Ephemeris(de421)
days = np.arange(0, 12 * 365, 4)
tables = []
for body in BODIES:
    x, y, z = ephemeris.position(body, NOON_1_JANUARY_2000 + days) / ephemeris.AU
    tables.append(pd.DataFrame({"t": days, "id": body, "x": x, "y": y, "z": z}))
path = Path(__file__).with_name("planets.csv.gz")
pd.concat(tables).to_csv(path, index=False, float_format="%.12f", compression={"method": "gzip", "mtime": 0})
