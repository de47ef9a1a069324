"""The stages of one fit, in order: the inputs, the likelihood, the GP, its components, and the priors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, SampledTable, Schema
from eqdisc.data.profiles import ProfileRequest, find_profiles, with_vertical_inputs, without_levels
from eqdisc.data.sequence import sequence_of
from eqdisc.data.vertical import Profile
from eqdisc.gp.constrained.fit import ConstrainedGPFitter
from eqdisc.gp.constrained.initialisation import scaled_initialiser
from eqdisc.gp.constrained.posterior import ConstrainedPosterior
from eqdisc.gp.constrained.problem import Sample
from eqdisc.gp.inference.posterior import Posterior
from eqdisc.gp.inference.rows import AnyRows, GridRows, PartitionedRows
from eqdisc.gp.kernels.axis import Axis
from eqdisc.gp.selection import likelihoods
from eqdisc.gp.selection.likelihoods import ValidationScore
from eqdisc.gp.selection.training import refit_posterior, train
from eqdisc.gp.sensitivity.components import Component, StandIn, find_stand_ins
from eqdisc.gp.sensitivity.sobol import decompose
from eqdisc.gp.vertical import learn_vertical_inputs
from eqdisc.likelihoods import Likelihood
from eqdisc.names import match_column
from eqdisc.priors import Prior
from eqdisc.priors.compilation import ConstraintSet, read_measurements, without_measurements
from eqdisc.priors.setting import Setting
from eqdisc.priors.units import with_groups

# Rows that stand for the inputs' joint distribution in the Sobol indices, and in the search for stand-ins.
_SOBOL_ROWS, _STAND_IN_ROWS = 20_000, 3000
# Rows from which vertical weights are learned. They are a dozen numbers each, so more would add little.
_VERTICAL_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class FittedGP:
    """All that a fit learns."""

    schema: Schema
    posterior: Posterior
    components: list[Component]
    validation_scores: list[ValidationScore]
    stand_ins: list[StandIn]


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """The rows at hand, as the schema encodes them and on axes that are learned from them."""

    schema: Schema
    matrix: Array
    rows: GridRows


@dataclass(frozen=True, eq=False)
class GPPipeline:
    """A checked table, with the settings that every stage needs.

    The rows at hand are all those of a small table, or the sample of a large one.
    """

    table: SampledTable
    target: str
    priors: Sequence[Prior]
    max_order: int
    rng: np.random.Generator

    def fit(
        self, families: Sequence[Likelihood], request: ProfileRequest, surface_pressure: str | None
    ) -> FittedGP:
        """Fit under the best of the families. `request` says which columns are profiles."""
        schema = Schema.learn(without_measurements(self.priors, self._frame), self.table.sample.roles)
        profiles = find_profiles(schema, request, surface_pressure, self._frame.attrs.get("levels"))
        self._check_priors(schema, profiles, families[0])
        scalars = without_levels(schema, profiles)
        encoded = self._derive_inputs(scalars, profiles, families[0])
        likelihood, scores = self._choose_likelihood(encoded, families)
        if (profiles or not encoded.schema.transform.is_identity) and likelihood is not families[0]:
            encoded = self._derive_inputs(scalars, profiles, likelihood)
        rows = self._all_rows(encoded.schema, encoded.rows)
        fitted = self._fit_unconstrained(encoded, rows, likelihood, scores)
        if not self.priors:
            return fitted
        fitter = self._constrained_fitter(encoded, likelihood)
        free = fitter.score(fitted.posterior.latents, rows)
        # The priors place the rows on axes of their own, and need the memory.
        del rows
        return self._with_constrained(fitted, encoded, fitter.fit(self.priors, free))

    def refit(self, fitted: FittedGP) -> FittedGP:
        """Solve again for the posterior on this table. Only priors have the kernel tuned again."""
        schema, last = fitted.schema, fitted.posterior
        if isinstance(last, ConstrainedPosterior):
            encoded = self._encode(schema)
            return self._with_constrained(
                fitted, encoded, self._constrained_fitter(encoded, last.likelihood).refit(last)
            )
        rows = self.rows_on(schema, schema.encode(self._frame), last.axes)
        posterior = refit_posterior(rows, last)
        return replace(fitted, posterior=posterior, components=self._components(schema, rows, posterior))

    def rows_on(self, schema: Schema, matrix: Array, axes: Sequence[Axis]) -> AnyRows:
        """Return all the rows on these axes. `matrix` encodes those at hand."""
        return self._all_rows(schema, _grid_rows(axes, matrix, self.table.sample))

    @property
    def _frame(self) -> pd.DataFrame:
        return self.table.sample.inputs

    def _check_priors(self, schema: Schema, profiles: Sequence[Profile], likelihood: Likelihood) -> None:
        """Refuse faulty priors before any time goes into a fit."""
        # A vertical input has no name yet, so a prior that may mean one is checked after the fit.
        stems = "|".join(re.escape(profile.name) for profile in profiles)
        priors = [
            prior for prior in self.priors if not (stems and re.search(rf"(?i)\b({stems})(\b|_)", str(prior)))
        ]
        if priors:
            ConstraintSet.of(priors, self._setting(schema, schema.encode(self._frame), likelihood))

    def _derive_inputs(
        self, scalars: Schema, profiles: Sequence[Profile], likelihood: Likelihood
    ) -> EncodedRows:
        """Add the profiles' vertical inputs, and then the dimensionless groups."""
        schema = self._with_vertical_inputs(scalars, profiles, likelihood) if profiles else scalars
        y = self.table.sample.y
        return self._encode(with_groups(schema, self.priors, likelihood, self.target, self._frame, y))

    def _with_vertical_inputs(
        self, scalars: Schema, profiles: Sequence[Profile], likelihood: Likelihood
    ) -> Schema:
        rows = self._encode(scalars).rows
        subset = np.sort(rows.permutation(self.rng)[:_VERTICAL_ROWS])
        values = [(profile, scalars.encode(self._frame, profile.sources)[subset]) for profile in profiles]
        # A direction along a profile carries over to its inputs only if no level has a negative weight.
        monotonic = [column for prior in self.priors for column in prior.monotonic_columns()]
        positive = frozenset(
            profile.name
            for profile in profiles
            if any(match_column([profile.name, *profile.levels], column) for column in monotonic)
        )
        inputs = learn_vertical_inputs(rows[subset], values, likelihood, self.max_order, positive)
        return with_vertical_inputs(scalars, inputs, self._frame)

    def _choose_likelihood(
        self, encoded: EncodedRows, families: Sequence[Likelihood]
    ) -> tuple[Likelihood, list[ValidationScore]]:
        if len(families) == 1:
            return families[0], []
        start = partial(scaled_initialiser, encoded.schema, encoded.rows)
        scores = likelihoods.compare(encoded.rows, encoded.matrix, families, self.max_order, self.rng, start)
        chosen = next(score.likelihood for score in scores if score.chosen)
        return next(family for family in families if family.name == chosen), scores

    def _fit_unconstrained(
        self, encoded: EncodedRows, rows: AnyRows, likelihood: Likelihood, scores: list[ValidationScore]
    ) -> FittedGP:
        schema, start = encoded.schema, scaled_initialiser(encoded.schema, encoded.rows, likelihood)
        # Priors are judged against this fit, and their own kernels have no dense part and no waves.
        free = not self.priors
        posterior = train(
            rows, likelihood, self.max_order, self.rng, start=start, dense=free, waves=free, serial=free
        )
        stand_ins = find_stand_ins(rows.sample(_STAND_IN_ROWS, self.rng), posterior.axes, schema.names)
        stand_ins = [pair for pair in stand_ins if pair.stand_in not in schema.groups]
        return FittedGP(schema, posterior, self._components(schema, rows, posterior), scores, stand_ins)

    def _components(self, schema: Schema, rows: AnyRows, posterior: Posterior) -> list[Component]:
        points, names = rows.sample(_SOBOL_ROWS, self.rng).points(), schema.names
        components = [
            Component(parameter.name, tuple(names[i] for i in effect.inputs), share, latent, effect)
            for parameter, latent in zip(posterior.likelihood.parameters, posterior.latents, strict=True)
            for effect, share in decompose(latent, latent.locate(points), len(rows), self.rng)
        ]
        for axis in rows.axes:
            axis.clear_bases()
        return sorted(components, key=lambda component: -component.index)

    def _constrained_fitter(self, encoded: EncodedRows, likelihood: Likelihood) -> ConstrainedGPFitter:
        schema, matrix, rows = encoded.schema, encoded.matrix, encoded.rows
        sample = Sample(
            dict(zip(schema.names, matrix.T, strict=True)), rows.y, rows.weights, self.table.count
        )
        return ConstrainedGPFitter(
            self._setting(schema, matrix, likelihood),
            sample[rows.permutation(self.rng)],
            rows.axes,
            partial(self.rows_on, schema, matrix),
            self.max_order,
            self.rng,
        )

    def _with_constrained(
        self, fitted: FittedGP, encoded: EncodedRows, posterior: ConstrainedPosterior
    ) -> FittedGP:
        axes = list(posterior.latents[0].structure.sources.values())
        rows = _grid_rows(axes, encoded.matrix, self.table.sample)
        return replace(
            fitted, posterior=posterior, components=self._components(fitted.schema, rows, posterior)
        )

    def _setting(self, schema: Schema, matrix: Array, likelihood: Likelihood) -> Setting:
        setting = Setting.of(schema, likelihood, self.target, matrix, self.table.sample.y)
        return read_measurements(self.priors, setting, self._frame)

    def _encode(self, schema: Schema) -> EncodedRows:
        matrix = schema.encode(self._frame)
        return EncodedRows(schema, matrix, _grid_rows(learn_axes(schema, matrix), matrix, self.table.sample))

    def _all_rows(self, schema: Schema, at_hand: GridRows) -> AnyRows:
        if not self.table.large:
            return at_hand
        parts = self.table.parts.map(partial(_part_rows, schema, at_hand.axes)).persist()
        return PartitionedRows(at_hand, parts, self.table.count)


def learn_axes(schema: Schema, matrix: Array) -> list[Axis]:
    """Return an axis for each encoded column."""
    return [
        Axis.learn(j, matrix[:, j], column.categories is not None, column.name in schema.groups)
        for j, column in enumerate(schema.columns)
    ]


def _grid_rows(axes: Sequence[Axis], matrix: Array, data: RegressionData) -> GridRows:
    return replace(_unordered_rows(axes, matrix, data), sequence=sequence_of(data, matrix))


def _unordered_rows(axes: Sequence[Axis], matrix: Array, data: RegressionData) -> GridRows:
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    return GridRows.on_axes(axes, matrix, data.y, weights)


def _part_rows(schema: Schema, axes: Sequence[Axis], data: RegressionData) -> GridRows:
    rows = _unordered_rows(axes, schema.encode(data.inputs, warn=False), data)
    # A pass takes its axes from the latents. A view of y would keep the whole part in memory.
    return replace(rows, axes=(), y=data.y.copy(), may_cache=False)
