"""The user's choices, checked."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from eqdisc.errors import InputError
from eqdisc.particles.forces import as_list
from eqdisc.particles.knowledge import check_kinds, is_on_alignment
from eqdisc.priors import Prior
from eqdisc.priors.text import as_priors


@dataclass(frozen=True)
class Settings:
    """The choices that shape a fit. None leaves one to the evidence."""

    order: int | None
    forces: tuple[Any, ...]
    choose_force: bool
    alignment: bool | None
    cutoff: float | None
    divisor: float | None
    learn_masses: bool
    learn_strengths: bool | None
    priors: tuple[Prior, ...]


def _is_word(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def given_values(values: Any) -> Any:
    """Return masses or strengths if they are given, and None if they are to be learned."""
    return None if _is_word(values, "learn", "auto") else values


def checked_settings(model: Any) -> Settings:
    """Return the settings in the attributes of an `InteractionGP`."""
    order, alignment, cutoff, normalise = model.order, model.alignment, model.cutoff, model.normalise
    if order not in (1, 2, "auto"):
        raise InputError(f"order is {order!r}. Use 2 for inertial motion, 1 for overdamped, or 'auto'.")
    if alignment not in (True, False, "auto"):
        raise InputError(f"alignment is {alignment!r}. Use True, False or 'auto'.")
    divisor = None if normalise is True else 1.0 if normalise is False else normalise
    for name, value in (("cutoff", cutoff), ("dt", model.dt), ("normalise", divisor)):
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} is {value!r}. It must be a positive, finite number.")
    forces, priors = as_list(model.force), as_priors(model.priors)
    check_kinds(priors)
    for prior in filter(is_on_alignment, priors):
        prior.need(alignment, "the kernel is one that alignment=False leaves out")
        alignment = True
    return Settings(
        order=None if order == "auto" else int(order),
        forces=tuple(each for each in forces if not _is_word(each, "auto")),
        choose_force=any(_is_word(each, "auto") for each in forces),
        alignment=None if alignment == "auto" else bool(alignment),
        cutoff=cutoff and float(cutoff),
        divisor=divisor and float(divisor),
        learn_masses=_is_word(model.masses, "learn"),
        learn_strengths=None if _is_word(model.strengths, "auto") else _is_word(model.strengths, "learn"),
        priors=priors,
    )
