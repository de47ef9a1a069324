"""`discover`: from a table to a stochastic equation."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from eqdisc.data import split_target
from eqdisc.data.profiles import Request
from eqdisc.discovery.checkpoint import fit_or_resume
from eqdisc.discovery.components import Searcher
from eqdisc.discovery.conclusion import HeldOut, conclude, for_use, held_out_score
from eqdisc.discovery.distil import Settings, distil
from eqdisc.discovery.front import constant_equation
from eqdisc.discovery.result import Discovery
from eqdisc.discovery.rows import Rows
from eqdisc.discovery.scores import compare
from eqdisc.discovery.training import Training
from eqdisc.discovery.validation import choose_split, leaks
from eqdisc.errors import InputError
from eqdisc.formulas.operators import choose_operators
from eqdisc.likelihoods import for_target
from eqdisc.symbolic.engine import Engine, open_engines, search

log = logging.getLogger(__name__)

# Held-out rows that are enough to compare two CRPS, which is costly.
_CRPS_ROWS = 2500
# The budget of an engine such as PySR, for one component and for a whole function.
_COMPONENT_SECONDS, _WHOLE_SECONDS = 4.0, 15.0


def searcher(engines: Sequence[Engine], operators: frozenset[str], seed: int) -> Searcher:
    """Return the search that gives each target to all the engines, under the user's settings."""

    def run(target: Any) -> Any:
        seconds = _WHOLE_SECONDS if target.noisy else _COMPONENT_SECONDS
        return search(engines, replace(target, operators=operators, seed=seed, seconds=seconds))

    return run


def discover(
    table: Any,
    target: str,
    inputs: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    likelihood: str = "auto",
    max_order: int = 2,
    profiles: Request = "auto",
    *,
    engine: str = "auto",
    seed: int = 0,
    surface_pressure: str | None = "auto",
    resolution: float | None = None,
    operators: Iterable[str] | None = None,
    max_constants: int = 30,
    validation: str | None = "auto",
    weights: str | None = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
) -> Discovery:
    """Find an equation for the distribution of one column given the others.

    Args:
        table: A DataFrame, an xarray Dataset or a path.
        inputs: The columns that may be used. By default, all but the target and `exclude`.
        likelihood: A family's name, or "auto" to choose one.
        max_order: The most inputs in one component of the GP. A formula may join more.
        profiles, surface_pressure, resolution: As in `AdditiveGP`.
        engine: "builtin", "pysr", or "auto" for every engine that is set up.
        operators: What formulas may use beside sums and products. By default, everything.
        max_constants: The most fitted constants in the chosen equation.
        validation: Which rows give the reported scores: "time", "space", "random", a column of groups,
            "auto", or None for no such rows. The final constants use all rows in any case.
        weights: A column of row weights, or None. "auto" weights the cells of a grid by their areas.
        checkpoint: A file in which the GP is kept before the search. A like run resumes from it.
    """
    from eqdisc.gp import AdditiveGP

    allowed = choose_operators(operators)
    if not isinstance(max_constants, Integral) or max_constants < 1:
        raise InputError(f"max_constants is {max_constants!r}. Give a whole number, such as 30.")
    data = split_target(table, target, inputs, exclude, weights)
    if likelihood != "auto":
        for_target(likelihood, data.y, data.target)
    split = choose_split(data, validation, seed)
    train = np.flatnonzero(~split.test) if split else np.arange(len(data.y))
    with open_engines(engine) as engines, threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        known = data.take(train) if split else data
        model = AdditiveGP(
            likelihood,
            max_order,
            profiles,
            seed=seed,
            surface_pressure=surface_pressure,
            resolution=resolution,
        )
        model = fit_or_resume(model, known, checkpoint)
        notes = [*data.notes, *model.schema_.notes, *leaks(data)]
        for note in notes:
            log.info(note)
        everything = Rows(model.schema_.names, model.encode(data.inputs), data.y, data.weights)
        rows = everything.take(train) if split else everything
        test = everything.take(np.flatnonzero(split.test)) if split else None
        working = rows.working(model.likelihood_, np.ascontiguousarray(model.predict_f(known.inputs)[0].T))
        settings = Settings(max_order, max_constants, allowed, any_family=likelihood == "auto")
        found = distil(model, rows, working, searcher(engines, allowed, seed), settings)
        front = conclude(found.front, found.chosen, found.dispersion, test, everything)
        chosen, held_out, scores = found.front.index(found.chosen), None, None
        if split and test:
            unseen = data.take(split.test)
            scores = compare(
                for_use(found.chosen), model.schema_, model, unseen, split.description, _CRPS_ROWS
            )
            gp = scores.figures["GP"]["NLL"]
            constant = held_out_score(constant_equation(model.likelihood_, rows).equation, test)
            held_out = HeldOut(len(test), split.description, constant, gp, front[chosen].held_out)
            model.refit(data.inputs, pd.Series(data.y, name=data.target), data.weights)
    return Discovery(
        target=data.target,
        rows=len(data.y),
        schema=model.schema_,
        front=tuple(front),
        chosen=chosen,
        held_out=held_out,
        dispersion=found.dispersion.rows,
        distilled=tuple(found.components),
        engines=tuple(one.name for one in engines if not one.failed),
        notes=tuple(notes),
        gp=model,
        operators=allowed,
        training=Training.of(everything, split.test if split else None, weights, validation, seed),
        scores=scores,
        units=data.inputs.attrs.get("units", {}).get(data.target, ""),
    )
