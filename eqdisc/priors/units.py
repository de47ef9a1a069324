"""The units of the columns, which an equation must respect. `eqdisc.units` does the analysis."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import Column, Schema
from eqdisc.errors import InputError
from eqdisc.formulas.evaluation import Columns
from eqdisc.formulas.expression import Expression
from eqdisc.likelihoods import Likelihood
from eqdisc.likelihoods.links import IDENTITY, LOGIT
from eqdisc.names import find_column, listed, match_column
from eqdisc.priors import checking
from eqdisc.priors.base import Prior, as_tuple, blaming, contradiction
from eqdisc.priors.checking import DataCheck, ModelCheck, ModelFunctions
from eqdisc.priors.constraints import Constraint
from eqdisc.priors.setting import Setting
from eqdisc.units.consistency import Spans
from eqdisc.units.system import BASES, Unit, UnitSystem, read_unit
from eqdisc.units.transform import Transform, UnitTransform


@dataclass(frozen=True, repr=False)
class Units(Prior):
    """The equation is dimensionally consistent: `Units({"m": "kg", "v": "m/s", "E": "J"})`.

    Args:
        of: The unit of the target, and of each input or profile that has one.
        constants: The units of physical constants that the law holds but the table does not.
    """

    of: Mapping[str, str]
    constants: str | Sequence[str] = ()

    any_link: ClassVar[bool] = True
    by_transform: ClassVar[bool] = True

    def check(self) -> None:
        self.need(isinstance(self.of, dict) and self.of, "give the units as {'v': 'm/s', 't': 's'}")
        for unit in (*self.of.values(), *as_tuple(self.constants)):
            self.need(
                isinstance(unit, str) or unit == 1, "give each unit as text, with '1' for a pure number"
            )

    def without(self, columns: Collection[str]) -> "Units":
        """Return the units of the other columns, so that one declaration serves any choice of inputs."""
        return replace(
            self, of={name: unit for name, unit in self.of.items() if name not in columns} or self.of
        )

    def possible_families(self, families: Sequence[Likelihood], target: str) -> Sequence[Likelihood]:
        if self.parameter not in (None, "mean"):
            return families
        with blaming(self):
            unit = read_unit(str(self.of.get(match_column(self.of, target) or "", 1)))
        possible = families
        if unit.offset:
            possible = [family for family in families if family.centre_link == IDENTITY]
        elif any(unit.powers):
            possible = [family for family in families if family.centre_link != LOGIT]
        cause = f"{families[0].name!r} cannot describe a target in that unit, since its limits are fixed"
        self.need(possible, f"{cause}. Try likelihood='gaussian'")
        return possible

    def constraints(self, setting: Setting) -> Iterable[Constraint]:
        self.need(not setting.is_potential, "a field's potential cannot take units. Leave them out")
        return ()

    def check_model(
        self, constraints: Sequence[Constraint], model: ModelFunctions, setting: Setting
    ) -> ModelCheck:
        worst = setting.schema.transform.violation(model.likelihood, model.latents, model.sites)
        return ModelCheck(
            "worst relative error when all quantities are rescaled as the units allow",
            worst,
            "the others fix a size or a shape that the units leave free"
            if worst > checking.TOLERANCE
            else "",
        )

    def check_data(self, model: ModelFunctions, setting: Setting, columns: Columns, y: Array) -> DataCheck:
        transform = setting.schema.transform
        assert isinstance(transform, UnitTransform)
        latents = np.array([latent({"": y, **columns}) for latent in model.latents])
        evidence = transform.evidence_against(model.likelihood, columns, y, latents)
        contradicted = evidence > checking.STRONG_EVIDENCE
        notes = list(_assumptions(transform, setting))
        if contradicted:
            notes.append(
                "rows with equal groups differ: check the units, or list a missing constant's in `constants`"
            )
        return DataCheck(evidence, contradicted, tuple(notes))

    def equation_notes(
        self, transform: Transform, likelihood: Likelihood, latents: Sequence[Expression], spans: Spans
    ) -> tuple[str, ...]:
        dimensions = transform.constant_dimensions(likelihood, latents, spans)
        return tuple(f"{name} has the dimension of {unit}" for name, unit in dimensions)


def with_groups(
    schema: Schema,
    priors: Sequence[Prior],
    likelihood: Likelihood,
    target: str,
    frame: pd.DataFrame,
    y: Array,
) -> Schema:
    """Return the schema with the dimensionless groups among its columns, if any prior gives units."""
    declarations = [prior for prior in priors if isinstance(prior, Units)]
    if not declarations:
        return schema
    system = _unit_system(declarations, schema, frame, target)
    numeric = [column.name for column in schema.columns if column.categories is None]
    columns = dict(zip(numeric, schema.encode(frame, numeric).T, strict=True)) or {"": y}
    named = {prior.parameter for prior in declarations}
    parameters = None if None in named else tuple(sorted(map(str, named)))
    taken = [*schema.sources, *schema.names, target]
    transform = UnitTransform.learn(system, likelihood, columns, y, taken, parameters, schema.ranges)
    groups = (
        Column(name, name, fill=float(np.median(x)), lower=x.min(), upper=x.max())
        for name, x in transform.group_columns(columns).items()
    )
    units = replace(schema.units, declared=_declared_texts(declarations, schema, target))
    return replace(schema, columns=(*schema.columns, *groups), transform=transform, units=units)


def _unit_names(schema: Schema, target: str) -> Mapping[str, tuple[str, ...]]:
    """Return each name that may be given a unit, with the columns that it stands for."""
    profiles = [column.vertical.profile for column in schema.columns if column.vertical]
    levels = {profile.name: (profile.name, *profile.levels) for profile in profiles}
    return {name: (name,) for name in (*schema.sources, target)} | levels


def _declared_texts(declarations: Sequence[Units], schema: Schema, target: str) -> dict[str, str]:
    """Return the declared units as they were typed, by column."""
    names = _unit_names(schema, target)
    return {
        column: str(text) or "1"
        for prior in declarations
        for typed, text in prior.of.items()
        for column in names[find_column(list(names), typed)]
    }


def _unit_system(
    declarations: Sequence[Units], schema: Schema, frame: pd.DataFrame, target: str
) -> UnitSystem:
    """Return the units of a schema's inputs. A column that never changes is a physical constant."""
    names, first = list(_unit_names(schema, target)), declarations[0]
    given: dict[str, Unit] = {}
    constants = []
    for prior in declarations:
        with blaming(prior):
            constants += [read_unit(str(text)).powers for text in as_tuple(prior.constants)]
            for typed, text in prior.of.items():
                name, unit = find_column(names, typed), read_unit(str(text))
                if given.setdefault(name, unit) != unit:
                    raise contradiction(declarations, f"{name!r} can have only one unit")
    first.need(target in given, f"the target {target!r} has no unit. Add it, as '1' if it is a pure number")
    inputs = {}
    for column in schema.columns:
        if column.categories is None and not column.marks_gaps:
            with blaming(first):
                if input_unit := _unit_of(column, given):
                    inputs[column.name] = input_unit
        elif column.name in given:
            pure = not any(given[column.name].powers)
            first.need(pure, f"{column.name!r} holds categories, which have no unit")
    constants += [unit.powers for name, unit in given.items() if name in frame and frame[name].nunique() == 1]
    return UnitSystem(inputs, given[target], np.reshape(constants, (-1, len(BASES))))


def _unit_of(column: Column, given: Mapping[str, Unit]) -> Unit | None:
    """Return the unit that was given for an input or its profile, or else the one that its file states."""
    derived = column.vertical
    names = [derived.profile.name, *derived.profile.levels] if derived else [column.name]
    unit = next((given[name] for name in names if name in given), None)
    if unit is None and column.units:
        try:
            unit = read_unit(column.units)
        except InputError as error:
            raise InputError(f"the table's own unit for {names[0]!r} must be replaced. {error}") from error
    if unit and derived:
        return replace(unit, offset=unit.offset * sum(layer.factor for layer in derived.layers))
    return unit


def _assumptions(transform: UnitTransform, setting: Setting) -> Iterator[str]:
    system = transform.system
    numeric = [name for name in setting.schema.names if name not in setting.box.discrete]
    pure = [name for name in numeric if name != transform.scale_input and system.is_pure(name)]
    factor = f"a function of {listed(pure)}" if pure else "a constant"
    yield f"{setting.target} scales as {transform.scale}, times {factor}"
    if unnamed := [name for name in pure if name not in system.inputs and name not in transform.groups]:
        yield f"given no unit, and so taken for pure numbers: {listed(unnamed)}"
    if transform.any_degree:
        yield f"no product of the inputs has the unit of {setting.target}, so a constant in front has one"
