"""Find the columns that are one variable on several pressure levels."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np

from eqdisc.data.columns import Column
from eqdisc.data.io.flattening import OTHER, SIGMA
from eqdisc.data.schema import Schema
from eqdisc.data.vertical import Profile, VerticalInput
from eqdisc.errors import InputError
from eqdisc.names import find_column, listed, match_column

ProfileRequest = str | bool | Sequence[str] | Mapping[str, Mapping[str, float]] | None

_LEVEL = re.compile(r"(?i)(.*?\D)(\d+(?:\.\d+)?)([ _]?(?:hpa|pa|mb))?")
_SURFACE = re.compile(
    r"(?i)ps|sp|p_?(?:sfc|srf|surf)(?:_aver)?|pres_?sfc|(?:surface|sfc)[ _](?:air_)?pressure"
)
# Fewer levels are simply a few inputs. Unasked, one more is needed, to be sure that they are levels at all.
_MIN_LEVELS = 3
# In hPa. Surface pressure lies between these, and so does the lowest level of a sounding.
_HIGHEST_GROUND, _LOWEST_GROUND = 700, 1100
# A larger number cannot be in hPa, so it is in Pa.
_MAX_HPA = 2000
# A sounding spans at least this much of the atmosphere, in hPa.
_MIN_DEPTH = 150


def find_profiles(
    schema: Schema,
    request: ProfileRequest = "auto",
    surface: str | None = "auto",
    kinds: Mapping[str, str] | None = None,
) -> list[Profile]:
    """Group the schema's columns into profiles.

    Args:
        request: "auto" takes each family such as rh_1000 … rh_100 whose numbers look like pressures. Names
            take those families, whatever their numbers. {name: {column: pressure}} spells the groups out.
            None or "off" takes none.
        surface: The column of surface pressure, "auto" to look for one by its usual names, or None.
        kinds: The kind of level that each column is on, where a grid said so.
    """
    if request is None or request is False or request == "off":
        return []
    numeric = {
        column.name: column
        for column in schema.columns
        if column.categories is None and not column.marks_gaps
    }
    kinds = kinds or {}
    groups = _requested_groups(request, list(numeric), schema.sources, kinds)
    surface_column = _surface_column(numeric, surface) if groups else None
    profiles = []
    for name, levels in groups.items():
        usable = {column: pressure for column, pressure in levels.items() if column in numeric}
        # Levels that follow the terrain never lie under it, whatever their nominal pressures.
        follows_terrain = SIGMA in map(kinds.get, usable)
        profiles.append(_make_profile(name, usable, None if follows_terrain else surface_column))
    return profiles


def without_levels(schema: Schema, profiles: Sequence[Profile]) -> Schema:
    """Take the profiles' levels, and the marks of their gaps, out of the inputs."""
    names = {name for profile in profiles for name in profile.levels}
    notes = [
        f"Profile {profile.name!r}: {len(profile.levels)} levels "
        f"from {profile.pressures[-1]:g} to {profile.pressures[0]:g} hPa"
        + (f", masked below {profile.surface!r}." if profile.surface else ".")
        for profile in profiles
    ]
    return replace(
        schema,
        columns=tuple(column for column in schema.columns if column.source not in names),
        notes=(*schema.notes, *notes),
        levels=tuple(column for column in schema.columns if column.name in names),
    )


def with_vertical_inputs(schema: Schema, inputs: Sequence[VerticalInput], table: Any) -> Schema:
    """Add derived inputs under readable names, with their ranges in this table."""
    columns: list[Column] = []
    taken = {*schema.sources, *schema.names}
    for derived in inputs:
        stem = derived.suggested_name()
        candidates = chain([stem], (f"{stem}_v{k}" for k in count(2)))
        name = next(name for name in candidates if name not in taken)
        taken.add(name)
        columns.append(Column(name, name, units=schema[derived.profile.levels[0]].units, vertical=derived))
    names = [column.name for column in columns]
    values = replace(schema, columns=(*schema.columns, *columns)).encode(table, names)
    with_ranges = [
        replace(column, fill=float(np.median(x)), lower=float(x.min()), upper=float(x.max()))
        for column, x in zip(columns, values.T, strict=True)
    ]
    return replace(schema, columns=(*schema.columns, *with_ranges))


def _requested_groups(
    request: ProfileRequest, numeric: Sequence[str], sources: Sequence[str], kinds: Mapping[str, str]
) -> dict[str, dict[str, float]]:
    """Return {profile: {column: pressure}}."""
    if isinstance(request, Mapping):
        return {
            name: {find_column(sources, column): float(level) for column, level in levels.items()}
            for name, levels in request.items()
        }
    families = _numbered_families(numeric)
    if isinstance(request, bool) or request == "auto":
        return {
            name: levels
            for name, levels in families.items()
            if _is_sounding(list(levels.values())) and OTHER not in map(kinds.get, levels)
        }
    names = [request] if isinstance(request, str) else request or ()
    return dict(_named_family(families, name) for name in names)


def _numbered_families(names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Group names that differ only in a number. The wind at 10 m, u10, is no level of u_1000 … u_100."""
    spellings: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for name in names:
        if match := _LEVEL.fullmatch(name):
            spellings[match[1], match[3]][name] = float(match[2])
    # Of two spellings of one variable, the one with more levels comes last and stays.
    ordered = sorted(spellings.items(), key=lambda item: (len(item[1]), item[0][0]))
    return dict(sorted({stem.rstrip(" _"): levels for (stem, _), levels in ordered}.items()))


def _named_family(families: dict[str, dict[str, float]], name: str) -> tuple[str, dict[str, float]]:
    match = match_column(list(families), name)
    if match is None:
        raise InputError(
            f"There is no profile {name!r}: no input is named like {name}_850. "
            "Rename its columns so, or pass profiles={name: {column: pressure, …}}."
        )
    return match, families[match]


def _to_hpa(levels: Sequence[float]) -> list[float]:
    return [level / 100 for level in levels] if max(levels) > _MAX_HPA else list(levels)


def _is_sounding(levels: Sequence[float]) -> bool:
    """Say whether numbers are pressures, rather than a count such as x_1 … x_800."""
    pressure = np.sort(_to_hpa(levels))
    return (
        len(set(levels)) == len(levels) > _MIN_LEVELS
        and _HIGHEST_GROUND <= pressure[-1] <= _LOWEST_GROUND
        and np.ptp(pressure) >= _MIN_DEPTH
        and np.median(np.diff(np.sort(levels))) > 1
    )


def _surface_column(numeric: dict[str, Column], request: str | None) -> Column | None:
    if request == "auto":
        for name, column in numeric.items():
            if (
                _SURFACE.fullmatch(name)
                and _HIGHEST_GROUND / 2 <= _to_hpa([column.fill])[0] <= _LOWEST_GROUND
            ):
                return column
        return None
    return None if request is None else numeric[find_column(list(numeric), request)]


def _make_profile(name: str, levels: dict[str, float], surface: Column | None) -> Profile:
    pressures = np.array(list(levels.values()))
    if (
        len(set(pressures)) < max(len(levels), _MIN_LEVELS)
        or not (np.isfinite(pressures) & (pressures >= 0)).all()
    ):
        raise InputError(
            f"The profile {name!r} needs at least {_MIN_LEVELS} columns that vary, each at its own pressure, "
            f"but has {listed(list(levels)) or 'none'}. Check them, or leave it out of the profiles."
        )
    ordered = sorted(levels, key=levels.__getitem__)
    per_hpa = 100.0 if surface and surface.fill > _MAX_HPA else 1.0
    return Profile(
        name,
        tuple(ordered),
        tuple(_to_hpa([levels[column] for column in ordered])),
        surface.name if surface else None,
        per_hpa,
    )
