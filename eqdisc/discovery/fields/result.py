"""`Field`: equations for a vector field, which derive from one potential."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from eqdisc import storage
from eqdisc.data import read_table
from eqdisc.discovery.result.discovery import Discovery
from eqdisc.discovery.result.summary import records
from eqdisc.discovery.validation.status import APPROXIMATION, LAW, NONE, Status
from eqdisc.formulas import serialise
from eqdisc.formulas.constants import untie_constants
from eqdisc.formulas.expression import Expression
from eqdisc.formulas.serialise import to_sympy
from eqdisc.formulas.simplification import simplify
from eqdisc.priors.verdicts import Verdict, as_table, in_words
from eqdisc.progress import printable

if TYPE_CHECKING:
    from eqdisc.gp.field import FieldGP


@dataclass(frozen=True, eq=False, repr=False)
class Field:
    """Equations for the components of a vector field. Printing it shows them.

    Attributes:
        components: For each target, its equation as a `Discovery`, to sample, score or export.
        trees: The potential, or each part of a vector potential, by name.
        verdicts: The record of each prior.
        gp: The GP, or its saved state, which `model` rebuilds on first use.
    """

    components: Mapping[str, Discovery]
    trees: Mapping[str, Expression]
    verdicts: tuple[Verdict, ...]
    gp: Any

    @property
    def full_status(self) -> Status:
        """That of a component which only approximates, or else of one that is a law, since 0 can be exact."""
        statuses = (component.front.current.status for component in self.components.values())
        return min(statuses, key=lambda status: (APPROXIMATION, LAW, NONE).index(status.kind))

    @property
    def status(self) -> str:
        """As for a `Discovery`. A field is an approximation if any of its components is."""
        return self.full_status.kind

    @cached_property
    def potentials(self) -> dict[str, Any]:
        """The stream function or the potential, as a SymPy expression by its name."""
        return {name: to_sympy(tree) for name, tree in self.trees.items()}

    @cached_property
    def equations(self) -> dict[str, Any]:
        """Each target's mean, as a SymPy expression."""
        return {target: component.mean for target, component in self.components.items()}

    @cached_property
    def formulas(self) -> dict[str, Expression]:
        """The potentials and then the targets' means as trees, with their numbers multiplied out."""
        means = {target: component.equation.mean for target, component in self.components.items()}
        return {name: simplify(untie_constants(tree)) for name, tree in {**self.trees, **means}.items()}

    @cached_property
    def constants(self) -> pd.DataFrame:
        """The potential's fitted constants: name, value, standard_error."""
        table = pd.concat([component.constants for component in self.components.values()])
        of_means = table[table["parameter"] == "mean"].drop(columns="parameter")
        return of_means.drop_duplicates("name").reset_index(drop=True)

    @cached_property
    def prior_checks(self) -> pd.DataFrame:
        """As for a `Discovery`."""
        return as_table(self.verdicts)

    @cached_property
    def model(self) -> "FieldGP":
        """The GP, with `predict(table)` and `draws(table, count)`."""
        if not isinstance(self.gp, dict):
            return self.gp
        from eqdisc.gp.field import FieldGP
        from eqdisc.gp.state import from_state

        with storage.damage_errors("The saved GP"):
            return FieldGP(from_state(self.gp))

    def predict(self, table: Any) -> pd.DataFrame:
        """Return the field by the equations, with a column for each target."""
        frame = read_table(table)
        index = table.index if isinstance(table, pd.DataFrame) else frame.index
        return pd.DataFrame(
            {name: component.predict(frame) for name, component in self.components.items()}, index=index
        )

    def summary(self) -> str:
        """Return the potential, the components and the priors' checks, as text."""
        width, first = max(map(len, self.formulas)), next(iter(self.components.values()))
        engines = " and ".join(first.engines)
        lines = [f"{', '.join(self.components)} ~ gaussian, by {engines} on {first.rows:,} rows"]
        lines += [f"  {name:<{width}} = {tree}" for name, tree in self.formulas.items()]
        lines += [f"  sd of {name} = {component.texts['sd']}" for name, component in self.components.items()]
        return printable("\n".join([str(self.full_status), "", *lines, "", *in_words(self.verdicts)]))

    def __repr__(self) -> str:
        return self.summary()

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as plain data, ready for JSON."""
        return {
            "status": self.status,
            "status_reason": self.full_status.reason,
            "equations": {name: str(tree) for name, tree in self.formulas.items()},
            "sd": {name: float(component.equations["sd"]) for name, component in self.components.items()},
            "constants": self.constants.to_dict("records"),
            "priors": records(self.prior_checks),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a result file, which `eqdisc.load` opens."""
        from eqdisc.gp.state import to_state

        state = {
            "components": [component.to_state() for component in self.components.values()],
            "potentials": [[name, serialise.to_json(tree)] for name, tree in self.trees.items()],
            "verdicts": [verdict.to_json() for verdict in self.verdicts],
            "gp": self.gp if isinstance(self.gp, dict) else to_state(self.gp.fitted),
        }
        storage.write(path, "field", state)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Field":
        return cls(
            {component.target: component for component in map(Discovery.from_state, state["components"])},
            {str(name): serialise.from_json(tree) for name, tree in state["potentials"]},
            tuple(map(Verdict.from_json, state["verdicts"])),
            state["gp"],
        )
