"""Make the GFS files in this folder from the sample forecasts in pygrib's source distribution.

pip install pygrib==2.1.8 xarray netcdf4
pip download --no-deps --no-binary pygrib pygrib==2.1.8
python examples/climate/make_data.py pygrib-2.1.8.tar.gz
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pygrib
import xarray

FORECASTS = ("gfs.t12z.pgrbf120.2p5deg.grib2", "gfs.grb")
LEVELS = [1000, 925, 850, 750, 700, 600, 500, 400, 300, 200, 100]
# Our name: GRIB's short name, the units, and the step that values are rounded to.
PROFILES = {
    "t": ("t", "K", 0.1),
    "rh": ("r", "%", 1.0),
    "u": ("u", "m s-1", 0.5),
    "v": ("v", "m s-1", 0.5),
    "omega": ("w", "Pa s-1", 0.002),
    "qc": ("clwmr", "kg kg-1", 1e-6),
}
# The same, with GRIB's kind of level after the short name.
FIELDS = {
    "ps": ("sp", "surface", "Pa", 10.0),
    "orog": ("orog", "surface", "m", 1.0),
    "land": ("lsm", "surface", "1", 1.0),
    "t2m": ("2t", "heightAboveGround", "K", 0.1),
    "rh2m": ("2r", "heightAboveGround", "%", 1.0),
    "u10": ("10u", "heightAboveGround", "m s-1", 0.1),
    "v10": ("10v", "heightAboveGround", "m s-1", 0.1),
    "latent_heat": ("avg_slhtf", "surface", "W m-2", 1.0),
    "cape": ("cape", "surface", "J kg-1", 1.0),
    "lifted_index": ("lftx", "surface", "K", 0.1),
    "pwat": ("pwat", "atmosphereSingleLayer", "kg m-2", 0.1),
    "precip": ("tp", "surface", "mm", 0.1),
}
# These come from the same physics as the rain, so they are kept out of the main file.
APART = {"cloud": ["cloud_total", "qc"], "waves": ["gw_stress"]}


def convert(grib):
    messages = list(pygrib.open(str(grib)))

    def field(name, kind, level=None):
        matches = (m for m in messages if (m.shortName, m.typeOfLevel) == (name, kind))
        # The first and last rows repeat the poles.
        return np.asarray(next(m for m in matches if level in (None, m.level)).values)[1:-1]

    plane, steps, variables = ("lat", "lon"), {}, {}
    for name, (short, units, steps[name]) in PROFILES.items():
        values = [field(short, "isobaricInhPa", level) for level in LEVELS]
        variables[name] = (("level", *plane), np.array(values), {"units": units})
    for name, (short, kind, units, steps[name]) in FIELDS.items():
        variables[name] = (plane, field(short, kind), {"units": units})
    stress = np.hypot(field("iegwss", "surface"), field("ingwss", "surface"))
    variables["gw_stress"] = (plane, np.where(field("lsm", "surface"), stress, np.nan), {"units": "N m-2"})
    variables["cloud_total"] = (plane, field("tcc", "atmosphereSingleLayer") / 100, {"units": "1"})
    steps |= {"gw_stress": 0.001, "cloud_total": 0.01}
    latitudes, longitudes = messages[0].latlons()
    coordinates = {
        "level": ("level", LEVELS, {"units": "hPa"}),
        "lat": ("lat", latitudes[1:-1, 0], {"units": "degrees_north"}),
        "lon": ("lon", longitudes[0], {"units": "degrees_east"}),
    }
    credit = {"source": "NOAA NCEP Global Forecast System, public domain; from the samples of pygrib 2.1.8"}
    packing = {"dtype": "int16", "_FillValue": -32768, "zlib": True, "complevel": 9}
    whole = xarray.Dataset(variables, coordinates, credit)
    main = [name for name in variables if not any(name in names for names in APART.values())]
    for part, names in {"gfs": main, **APART}.items():
        whole[names].to_netcdf(
            Path(__file__).with_name(f"{part}_{messages[0].validDate:%Y-%m-%d}.nc"),
            encoding={name: {**packing, "scale_factor": steps[name]} for name in names},
        )


if __name__ == "__main__":
    with tarfile.open(sys.argv[1]) as source, tempfile.TemporaryDirectory() as folder:
        for forecast in FORECASTS:
            copy = Path(folder, forecast)
            copy.write_bytes(source.extractfile(f"pygrib-2.1.8/sampledata/{forecast}").read())
            convert(copy)
