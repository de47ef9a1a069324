"""`discover`: from a table to a stochastic equation."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from eqdisc import progress
from eqdisc.data import RegressionData, SampledTable, sample_table
from eqdisc.data.leaks import leaks
from eqdisc.data.omissions import SavedOmissions, isolated_rows
from eqdisc.data.profiles import ProfileRequest
from eqdisc.data.screening import screen
from eqdisc.discovery.assembly.distillation import Distillation
from eqdisc.discovery.assembly.equivalence import is_special_case
from eqdisc.discovery.assembly.final_fit import FrontEntry, final_front
from eqdisc.discovery.constrained.distillation import distil
from eqdisc.discovery.constrained.problem import constrain
from eqdisc.discovery.equation import Equation, Settings, has_levels
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.fitting.rows import encode, full_data
from eqdisc.discovery.fitting.sandwich import dependence_notes
from eqdisc.discovery.result.discovery import Discovery
from eqdisc.discovery.result.training import Training, fingerprint, full_rows_of, rows_at_hand
from eqdisc.discovery.search.components import searcher
from eqdisc.discovery.validation.baseline import Baseline
from eqdisc.discovery.validation.gaps import harmful_gaps
from eqdisc.discovery.validation.scores import HeldOut, Scores, score_equation
from eqdisc.discovery.validation.status import Diagnostics
from eqdisc.discovery.validation.suspects import MAX_ROUNDS, UsedRows
from eqdisc.formulas.evaluation import derivative
from eqdisc.formulas.expression import variables
from eqdisc.formulas.simplification import simplify
from eqdisc.gp import AdditiveGP
from eqdisc.likelihoods import family_for_target
from eqdisc.names import match_column
from eqdisc.parallel import cluster
from eqdisc.priors import Prior
from eqdisc.priors.text import as_priors, mentioned
from eqdisc.storage.archive import Checkpoint
from eqdisc.symbolic.catalogue import CatalogueOption
from eqdisc.symbolic.engine import Engine
from eqdisc.symbolic.front import Front
from eqdisc.symbolic.search import can_distribute, open_engines

log = logging.getLogger(__name__)

# Held-out rows that are enough to compare two CRPS, which is costly.
_CRPS_ROWS = 2500
# The values of `validation` that name no column.
_SCHEMES = (None, "auto", "time", "space", "random")


def discover(
    table: Any,
    target: str,
    inputs: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    likelihood: str = "auto",
    max_order: int = 2,
    profiles: ProfileRequest = "auto",
    priors: Iterable[Prior | str] = (),
    *,
    engine: str = "auto",
    seed: int = 0,
    surface_pressure: str | None = "auto",
    resolution: float | None = None,
    operators: Iterable[str] | None = None,
    max_constants: int = 30,
    effort: str = "normal",
    catalogue: CatalogueOption = True,
    validation: str | None = "auto",
    weights: str | None = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
) -> Discovery:
    """Find an equation for the distribution of one column given the others.

    Args:
        table: A pandas or Dask DataFrame, an xarray Dataset or a path.
        inputs: The columns that may be used. By default, all but the target and `exclude`.
        likelihood: A family's name, or "auto" to choose one.
        max_order: The most inputs in one component of the GP. A formula may join more.
        profiles, surface_pressure, resolution: As in `AdditiveGP`.
        priors: What is known, from `eqdisc.priors`. They bind the GP and the equation.
        engine: "builtin", "pysr", or "auto" for every engine that is set up.
        operators: What formulas may use beside sums and products. By default, everything.
        max_constants: The most fitted constants in the chosen equation.
        effort: How far the search goes: "quick", "normal" or "thorough".
        catalogue: Whether named models, such as Michaelis–Menten, compete. {name: formula in x} adds yours.
        validation: Which rows give the reported scores: "time", "space", "random", a column of groups,
            "auto", or None for no such rows. The final constants use all rows in any case.
        weights: A column of row weights, or None. "auto" weights the cells of a grid by their areas.
        checkpoint: A file in which the GP is kept before the search. A like run resumes from it.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, whose workers do the work.
    """
    settings = Settings.checked(max_order, max_constants, operators, likelihood, effort, catalogue)
    priors = as_priors(priors)
    gp = AdditiveGP(
        likelihood, max_order, profiles, seed=seed, surface_pressure=surface_pressure, resolution=resolution
    )
    with cluster.use_scheduler(scheduler, table):
        data = _read(table, target, inputs, exclude, weights, seed, likelihood, priors, validation)
        gp.set_params(priors=tuple(prior.without(data.sample.others.columns) for prior in priors))
        rows = UsedRows(data, validation, seed).without(isolated_rows(data))
        with open_engines(engine) as engines, fitting_numerics():
            run, distillation = _search(rows, gp, checkpoint, engines, settings, seed)
            front = run.final_fit(distillation)
            held_out, scores = run.score(distillation, front)
            front = run.with_statuses(distillation, front, held_out)
            run.refit_gp()
            training = run.training(table, weights)
            run.impute(front.current.equation)
    return Discovery(
        target=data.sample.target,
        rows=run.rows.table.count,
        schema=run.gp.schema_,
        front=front,
        held_out=held_out,
        dispersion=distillation.dispersion.design_effect,
        distilled=tuple(distillation.components),
        engines=tuple(engine.name for engine in engines if not engine.failed),
        notes=run.notes,
        gp=run.gp,
        scores=scores,
        units=data.sample.inputs.attrs.get("units", {}).get(data.sample.target, ""),
        operators=settings.operators,
        effort=settings.effort,
        catalogue=dict(catalogue) if isinstance(catalogue, Mapping) else bool(catalogue),
        training=training,
        verdicts=run.gp.verdicts_,
    )


def _read(
    source: Any,
    target: str,
    inputs: Iterable[str] | None,
    exclude: Iterable[str],
    weights: str | None,
    seed: int,
    likelihood: str,
    priors: Sequence[Prior],
    validation: str | None,
) -> SampledTable:
    """Open and screen the table, with any columns that the priors read, and check its target."""
    if inputs is not None:
        measured = [column for prior in priors for column in prior.measured_columns()]
        inputs = [*([inputs] if isinstance(inputs, str) else inputs), *measured]
    table = sample_table(source, target, inputs, exclude, weights, seed)
    columns = table.sample.inputs.columns
    # A column that is asked for as an input stays one.
    groups = match_column(columns, validation) if inputs is None and validation not in _SCHEMES else None
    table = screen(table, mentioned(priors, columns), [] if groups is None else [groups])
    if likelihood != "auto":
        table.check(partial(family_for_target, likelihood, target=table.sample.target))
    return table


def _search(
    rows: UsedRows,
    gp: AdditiveGP,
    checkpoint: str | os.PathLike[str] | None,
    engines: Sequence[Engine],
    settings: Settings,
    seed: int,
) -> tuple["_Run", Distillation]:
    """Search, and again without any rows that prove to have spoiled that. Then let the harmless return."""

    def attempt(rows: UsedRows) -> tuple[_Run, Distillation, FittedEquation]:
        run = _start(rows, gp, checkpoint)
        distillation = run.distil(engines, settings, seed)
        return run, distillation, distillation.front.current

    run, distillation, fitted = attempt(rows)
    for _ in range(MAX_ROUNDS - 1):
        if (rows := run.rows.without_spoilers(fitted, run.gp.schema_)) is run.rows:
            break
        log.info("Searching again, without rows that may have bent the equation.")
        run, distillation, fitted = attempt(rows)
    if (rows := run.rows.with_telling(fitted, run.gp.schema_)) is not run.rows:
        log.info("Searching again, with rows that proved to be sound.")
        run, distillation, fitted = attempt(rows)
    if serial := fitted.problem.serial:
        run = _Run(run.rows, run.gp, serial)
    # Only now, since a bad row among those held out would speak against any equation.
    distillation = run.veto(distillation)
    chosen = distillation.front.current
    rows = run.rows.restore(fitted, run.gp.schema_, [run.gp.likelihood_, chosen.likelihood])
    run = run if rows is run.rows else _Run(rows, run.gp, serial)
    run.notes += (*leaks(rows.table.sample, _nonlinear_inputs(chosen)), *dependence_notes(chosen, serial))
    for note in run.notes:
        log.info(note)
    return run, distillation


def _nonlinear_inputs(fitted: FittedEquation) -> list[str]:
    """Return the inputs that a short law does more with than to copy them."""
    names = () if fitted.fitter.guarded or has_levels(fitted.centre) else variables(fitted.centre)
    return [name for name in names if variables(simplify(derivative(fitted.centre, name)))]


def _start(rows: UsedRows, gp: AdditiveGP, checkpoint: str | os.PathLike[str] | None) -> "_Run":
    """Fit the GP, on the rows that are complete in the inputs that it cannot do without."""
    while True:
        gp = _fit_gp(gp, training := rows.split.training_rows(rows.table), checkpoint)
        complete = rows.without(harmful_gaps(gp.predict, gp.schema_, gp.inputs_, training.sample))
        if complete is rows:
            return _Run(rows, gp)
        rows = complete


def _fit_gp(
    gp: AdditiveGP, table: SampledTable, checkpoint_path: str | os.PathLike[str] | None
) -> AdditiveGP:
    """Return the GP fitted to the table: from the checkpoint if that holds this very fit, and else anew."""
    inputs, target = table.sample.inputs, table.sample.target
    if checkpoint_path is None:
        return gp.fit(table, target)
    identity = gp.get_params(), target, dict(inputs.dtypes), inputs.attrs.get("units"), table.digest
    checkpoint = Checkpoint(checkpoint_path, (*identity, table.sample.roles))
    if state := checkpoint.read():
        return gp.from_state(state)
    checkpoint.write(gp.fit(table, target).to_state())
    return gp


class _Run:
    """The stages after the GP's fit to the training rows, and the rows that they share."""

    def __init__(self, used: UsedRows, gp: AdditiveGP, serial: bool = False) -> None:
        self.rows, self._table, self._split, self.gp = used, used.table, used.split, gp
        sample, split, schema = used.table.sample, used.split, gp.schema_
        rows = encode(schema, schema.names, sample)
        at_hand = FitProblem(rows, rows, serial=serial)
        self._training_inputs = sample.inputs[~split.test] if split.holds_out else sample.inputs
        self._training = constrain(at_hand.split(split.test)[0], gp, self._training_inputs)
        self._at_hand = constrain(at_hand, gp, sample.inputs)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        sample = self._table.sample
        return (*sample.notes, *self.gp.schema_.notes)

    @cached_property
    def _test_data(self) -> tuple[RegressionData, str]:
        """The held-out rows, and which they are. In a large table they take a pass, after the search."""
        return self._split.test_rows(self._table)

    @cached_property
    def _test(self) -> FitProblem:
        if not self._split.holds_out:
            return self._at_hand.split(self._split.test)[1]
        schema = self.gp.schema_
        return self._at_hand.on(encode(schema, schema.names, self._test_data[0], warn=False))

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline(self._training, self._test)

    def distil(self, engines: Sequence[Engine], settings: Settings, seed: int) -> Distillation:
        latents = np.ascontiguousarray(self.gp.predict_f(self._training_inputs)[0].T)
        search = searcher(engines, settings.operators, seed, settings.effort)
        with cluster.run_locally(not can_distribute(engines)):
            return distil(self.gp, self._training, latents, search, settings)

    def veto(self, distillation: Distillation) -> Distillation:
        """Choose again if the equation is worse than a constant on the held-out rows."""
        front = self._baseline.veto(distillation.front, distillation.dispersion.penalty)
        return replace(distillation, front=front)

    def final_fit(self, distillation: Distillation) -> Front[FrontEntry]:
        front, test = distillation.front, self._test
        with progress.step("Refitting to all the rows"):
            rows = full_data(self._table, self.gp.schema_, self._at_hand.rows, front.current.equation.inputs)
            return final_front(front, distillation.dispersion, test, self._at_hand.on(rows))

    def score(
        self, distillation: Distillation, front: Front[FrontEntry]
    ) -> tuple[HeldOut | None, Scores | None]:
        """Score the equation, the GP and a constant on the held-out rows, which none of them has seen."""
        if not self._split.holds_out:
            return None, None
        equation, (data, how) = distillation.front.current.predictor, self._test_data
        scores = score_equation(equation, self.gp.schema_, self.gp, data, how, _CRPS_ROWS)
        constant = self._test.mean_nll(self._baseline.constant(self.gp.likelihood_).equation)
        return HeldOut(
            len(data.y), how, constant, scores.figures["GP"]["NLL"], front.current.held_out
        ), scores

    def with_statuses(
        self, distillation: Distillation, front: Front[FrontEntry], held_out: HeldOut | None
    ) -> Front[FrontEntry]:
        """Give each equation its status. Only the chosen one can be a law, so only it gets every check."""
        entries = []
        for fitted, entry in zip(distillation.front, front, strict=True):
            design_effect, lag, weight = distillation.dispersion.design_effect, 0.0, entry.weight
            if entry is front.current and not entry.guarded:
                design_effect = fitted.dispersion.design_effect
                lag = self._baseline.lag(fitted.predictor, held_out.gp if held_out else None)
                # A rival that only adds a slight part to it does not speak against it.
                pairs = zip(distillation.front, front, strict=True)
                weight += sum(
                    e.weight
                    for f, e in pairs
                    if f is not fitted and e.weight > 0.01 and is_special_case(fitted, f)
                )
            gain, rivals = self._baseline.gain(fitted.predictor), len(front) - 1
            diagnostics = Diagnostics(
                design_effect, entry.guarded, weight, rivals, gain, lag, fitted.is_saturated, fitted.is_exact
            )
            entries.append(entry.with_status(diagnostics))
        return Front(entries, front.chosen)

    def refit_gp(self) -> None:
        if self._split.holds_out:
            self.gp.refit(self._table, self._table.sample.target)

    def impute(self, equation: Equation) -> None:
        self.gp.fitted_ = replace(self.gp.fitted_, schema=self.rows.imputing(equation, self.gp.schema_))

    def training(self, source: Any, weights: str | None) -> Training:
        """Return what a later refinement needs. A file could change meanwhile, and a cluster could close."""
        rows, table, schema = self.rows, self._table, self.gp.schema_
        in_memory = isinstance(source, pd.DataFrame) and not cluster.is_connected()
        full_rows = full_rows_of(table, schema) if in_memory else rows_at_hand
        training = Training(
            weights,
            rows.validation,
            rows.seed,
            fingerprint(table, schema),
            SavedOmissions.of(rows.omissions, rows.whole),
            self._at_hand.serial,
            self._split.row_scheme,
        )
        return training.with_rows(self._at_hand, self._split.test, full_rows)
