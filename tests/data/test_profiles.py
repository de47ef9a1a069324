import numpy as np
import pandas as pd
import pytest
import xarray

from eqdisc.data import Schema, split_target
from eqdisc.data.profiles import find_profiles
from eqdisc.errors import InputError

LEVELS = (1000, 925, 850, 500, 200)


def schema(names, **more):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(20, len(names))), columns=names)
    return Schema.learn(table.assign(**{name: size + rng.normal(size=20) for name, size in more.items()}))


@pytest.mark.parametrize("spell", ["rh_{}", "rh{}", "rh_{}hPa", "rh_{}00", "rh {} hPa"])
def test_levels_are_found_however_they_are_spelt_and_ordered(spell):
    (profile,) = find_profiles(schema([spell.format(level) for level in (850, 200, 1000, 500, 925)]))
    assert (profile.name, profile.pressures) == ("rh", (200, 500, 850, 925, 1000))
    assert profile.levels[0] == spell.format(200)
    assert profile.thickness.sum() == 800


@pytest.mark.parametrize(
    "numbers", [range(1, 31), range(1, 900), range(1990, 2020), (10, 20, 50, 100), (850, 500)]
)
def test_a_numbered_family_is_no_profile(numbers):
    assert find_profiles(schema([f"x_{number}" for number in numbers])) == []


def test_the_wind_at_ten_metres_is_no_level():
    (profile,) = find_profiles(schema(["u10", *(f"u_{level}" for level in LEVELS)]))
    assert len(profile.levels) == len(LEVELS)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [({"ps": 1e5}, ("ps", 100)), ({"SP": 990}, ("SP", 1)), ({"ps": 3, "psl": 1e5}, (None, 1))],
)
def test_surface_pressure_is_known_by_its_name_and_size(columns, expected):
    (profile,) = find_profiles(schema([f"t_{level}" for level in LEVELS], **columns))
    assert (profile.surface, profile.per_hpa) == expected


def test_profiles_can_be_named_spelt_out_or_turned_off():
    columns = schema(["o3_10", "o3_30", "o3_70", "low", "mid", "high", *(f"t_{level}" for level in LEVELS)])
    assert [profile.name for profile in find_profiles(columns, ["O3"])] == ["o3"]
    (spelt,) = find_profiles(columns, {"cloud": {"low": 900, "high": 300, "mid": 600}})
    assert spelt.levels == ("high", "mid", "low")
    assert (
        find_profiles(columns, None) == find_profiles(columns, "off") == find_profiles(columns, False) == []
    )
    with pytest.raises(InputError, match="at least 3 columns"):
        find_profiles(columns, {"cloud": {"low": 900, "high": 900, "mid": 600}})


@pytest.mark.parametrize(
    ("attrs", "surfaces"),
    [
        ({"units": "hPa"}, ["PS"]),
        ({"units": "hPa", "formula_terms": "a: hyam b: hybm p0: P0 ps: PS"}, [None]),
        ({"units": "level", "long_name": "hybrid level at midpoints"}, [None]),
        ({"units": "m"}, []),
    ],
)
def test_only_levels_of_fixed_pressure_can_lie_under_the_ground(attrs, surfaces):
    rng = np.random.default_rng(0)
    variables = {"q": (("cell", "lev"), rng.random((20, 5))), "PS": ("cell", rng.uniform(6e4, 1e5, 20))}
    grid = xarray.Dataset({**variables, "y": ("cell", rng.random(20))}, {"lev": ("lev", [*LEVELS], attrs)})
    inputs = split_target(grid, "y").inputs
    profiles = find_profiles(Schema.learn(inputs), kinds=inputs.attrs["levels"])
    assert [profile.surface for profile in profiles] == surfaces
