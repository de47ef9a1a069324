"""The stages of one fit, in order: vertical inputs, the likelihood, the GP, its components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import Schema
from eqdisc.data.profiles import with_derived
from eqdisc.data.vertical import Profile
from eqdisc.gp import comparison
from eqdisc.gp.axis import Axis
from eqdisc.gp.components import Component
from eqdisc.gp.posterior import Posterior
from eqdisc.gp.rows import Rows
from eqdisc.gp.sobol import decompose
from eqdisc.gp.stand_ins import StandIn, find_stand_ins
from eqdisc.gp.training import resolve, train
from eqdisc.gp.vertical import learn_vertical_inputs
from eqdisc.likelihoods import Likelihood

# Rows that stand for the inputs' joint distribution in the Sobol indices, and in the search for stand-ins.
_SOBOL_ROWS, _STAND_IN_ROWS = 20_000, 3000
# Rows from which vertical weights are learned. They are a dozen numbers each, so more would add little.
_VERTICAL_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a fit learns."""

    schema: Schema
    posterior: Posterior
    components: list[Component]
    standings: list[comparison.Standing]
    stand_ins: list[StandIn]


@dataclass(frozen=True, eq=False)
class Job:
    """A checked table, with the settings that every stage needs."""

    frame: pd.DataFrame
    y: Array
    weights: Array
    max_order: int
    rng: np.random.Generator

    def run(self, scalars: Schema, profiles: Sequence[Profile], families: Sequence[Likelihood]) -> Fitted:
        likelihood, standings = families[0], []
        schema = self._derive(scalars, profiles, likelihood)
        rows = self._rows(schema)
        if len(families) > 1 and len(rows) >= comparison.MIN_ROWS:
            standings = comparison.compare(
                rows, schema.encode(self.frame), families, self.max_order, self.rng
            )
            name = next(one.likelihood for one in standings if one.chosen)
            likelihood = next(family for family in families if family.name == name)
            if profiles and likelihood is not families[0]:
                schema = self._derive(scalars, profiles, likelihood)
                rows = self._rows(schema)
        posterior = train(rows, likelihood, self.max_order, self.rng)
        stand_ins = find_stand_ins(rows.sample(_STAND_IN_ROWS, self.rng), posterior.axes, schema.names)
        return Fitted(schema, posterior, self._components(schema, rows, posterior), standings, stand_ins)

    def refit(self, fitted: Fitted) -> Fitted:
        """Solve again for the posterior on this table, with the kernel and all else as they are."""
        rows = Rows.place(fitted.posterior.axes, fitted.schema.encode(self.frame), self.y, self.weights)
        posterior = resolve(rows, fitted.posterior)
        return replace(
            fitted, posterior=posterior, components=self._components(fitted.schema, rows, posterior)
        )

    def _rows(self, schema: Schema) -> Rows:
        matrix = schema.encode(self.frame)
        axes = [Axis.learn(j, matrix[:, j], c.categories is not None) for j, c in enumerate(schema.columns)]
        return Rows.place(axes, matrix, self.y, self.weights)

    def _derive(self, scalars: Schema, profiles: Sequence[Profile], likelihood: Likelihood) -> Schema:
        if not profiles:
            return scalars
        rows = self._rows(scalars)
        some = np.sort(rows.shuffled(self.rng)[:_VERTICAL_ROWS])
        values = [(profile, scalars.encode(self.frame, profile.sources)[some]) for profile in profiles]
        return with_derived(
            scalars, learn_vertical_inputs(rows[some], values, likelihood, self.max_order), self.frame
        )

    def _components(self, schema: Schema, rows: Rows, posterior: Posterior) -> list[Component]:
        points, names = rows.sample(_SOBOL_ROWS, self.rng).points(), schema.names
        components = [
            Component(parameter.name, tuple(names[i] for i in part.terms[0].inputs), share, latent, part)
            for parameter, latent in zip(posterior.likelihood.parameters, posterior.latents, strict=True)
            for part, share in decompose(latent, points, len(rows), self.rng)
        ]
        return sorted(components, key=lambda component: -component.index)
