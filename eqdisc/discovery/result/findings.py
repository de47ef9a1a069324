"""What a discovery holds, and its saved state."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from eqdisc import storage
from eqdisc.data import Schema
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.result.text import texts
from eqdisc.discovery.result.training import Training, TrainingRows
from eqdisc.discovery.search.components import Distilled
from eqdisc.discovery.validation.scores import HeldOut, Scores
from eqdisc.discovery.validation.status import Diagnostics
from eqdisc.errors import InputError
from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.expression import complexity
from eqdisc.formulas.operators import OPERATORS, choose_operators
from eqdisc.priors.verdicts import Verdict, as_table
from eqdisc.symbolic.catalogue import CatalogueOption
from eqdisc.symbolic.effort import checked_effort
from eqdisc.symbolic.front import Front
from eqdisc.units.conversion import TrainingUnits

if TYPE_CHECKING:
    from eqdisc.gp import AdditiveGP


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The fields of a `Discovery`, which describes them, and the tables that follow from them."""

    target: str
    rows: int
    schema: Schema
    front: Front[FrontEntry]
    held_out: HeldOut | None = None
    dispersion: float = 1.0
    distilled: tuple[Distilled, ...] = ()
    engines: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    gp: Any = None
    scores: Scores | None = None
    units: str = ""
    operators: frozenset[str] = OPERATORS
    training: Training | None = None
    verdicts: tuple[Verdict, ...] = ()
    effort: str = "normal"
    catalogue: CatalogueOption = True

    @property
    def equation(self) -> Equation:
        """The chosen equation as trees."""
        return self.front.current.equation

    @property
    def likelihood(self) -> str:
        return self.equation.likelihood.name

    @property
    def status(self) -> str:
        """One of "law", "approximation" and "none"."""
        return self.front.current.status.kind

    @property
    def status_reason(self) -> str:
        """Why the equation has its `status`, in a few words."""
        return self.front.current.status.reason

    @property
    def named_model(self) -> str | None:
        """The equation's name in the catalogue, if it has one."""
        return self.front.current.model.name or None

    @cached_property
    def model(self) -> "AdditiveGP | None":
        """The fitted GP. A formula from `fit_formula` has none."""
        if not isinstance(self.gp, dict):
            return self.gp
        from eqdisc.gp import AdditiveGP

        with storage.damage_errors("The saved GP"):
            return AdditiveGP.from_state(self.gp)

    @cached_property
    def sobol(self) -> pd.DataFrame:
        """Each component's share of its latent's variance, largest first."""
        empty = pd.DataFrame(columns=["parameter", "inputs", "index", "lower", "upper"])
        return self.model.sobol() if self.model else empty

    @cached_property
    def texts(self) -> dict[str, str]:
        """Each parameter's formula as text, and last that of E[target]."""
        return texts(self.front.current, self.target)

    @cached_property
    def constants(self) -> pd.DataFrame:
        """The fitted constants from left to right: name, value, standard_error, parameter."""
        owners: dict[str | None, str] = {}
        for parameter, tree in zip(self.equation.likelihood.parameters, self.equation.trees, strict=True):
            for constant in index_constants([tree])[1]:
                owners.setdefault(constant.name, parameter.name)
        fitted = zip(index_constants(self.equation.trees)[1], self.front.current.standard_errors, strict=True)
        records = [
            (constant.name, constant.value, error, owners[constant.name]) for constant, error in fitted
        ]
        table = pd.DataFrame(records, columns=["name", "value", "standard_error", "parameter"])
        return table.astype({"value": float, "standard_error": float})

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The front of whole equations, simplest first. `choose` turns a row into a result."""
        return pd.DataFrame(
            {
                "equation": "; ".join(f"{k} = {v}" for k, v in list(texts(entry, self.target).items())[:-1]),
                "likelihood": entry.equation.likelihood.name,
                "complexity": sum(map(complexity, entry.equation.trees)),
                "constants": len(entry.standard_errors),
                "held_out_nll": float("nan") if entry.held_out is None else entry.held_out,
                "weight": entry.weight,
                "chosen": index == self.front.chosen,
                "status": entry.status.kind,
                "named_model": entry.model.name,
            }
            for index, entry in enumerate(self.front)
        )

    @property
    def equation_verdicts(self) -> list[Verdict]:
        """The record of each prior, with the chosen equation's figure."""
        equation, verdicts = self.equation, []
        for verdict, figure in zip(self.verdicts, self.front.current.checks, strict=True):
            notes = verdict.prior.equation_notes(
                self.schema.transform, equation.likelihood, equation.latents, equation.ranges
            )
            verdicts.append(replace(verdict, equation=figure, notes=verdict.notes + notes))
        return verdicts

    @cached_property
    def prior_checks(self) -> pd.DataFrame:
        """How each prior was checked, the figures of the GP and the equation, and the evidence against it."""
        return as_table(self.equation_verdicts)

    def training_rows(self, table: Any = None) -> TrainingRows:
        """Return the rows that are in memory, or else those of the table that this was fitted to."""
        if self.training is None:
            raise InputError(
                "Only a result of `discover` keeps its rows and can be refined. For a formula of your own, "
                "change it and call fit_formula again."
            )
        if table is None:
            return self.training.at_hand()
        return self.training.with_table(table, self.schema, self.target)

    def to_state(self, rows: bool = False) -> dict[str, Any]:
        """Return all as numbers, text and arrays. The training rows are in it only if asked."""
        return {
            "target": self.target,
            "rows": self.rows,
            "chosen": self.front.chosen,
            "dispersion": self.dispersion,
            "engines": self.engines,
            "notes": self.notes,
            "units": self.units,
            "steps": self.front.steps,
            "training": self.training and self.training.to_state(rows),
            "verdicts": [verdict.to_json() for verdict in self.verdicts],
            "operators": sorted(self.operators),
            "effort": self.effort,
            "catalogue": self.catalogue,
            "scores": self.scores and dict(vars(self.scores)),
            "schema": self.schema.to_json(),
            "front": [entry.to_json() for entry in self.front],
            "held_out": self.held_out and asdict(self.held_out),
            "distilled": [component.to_json() for component in self.distilled],
            "gp": self.gp if isinstance(self.gp, dict | None) else self.gp.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild it. The GP stays as state, so that loading does not import it."""
        schema, entries = Schema.from_json(state["schema"]), tuple(map(FrontEntry.from_json, state["front"]))
        if not set(entries[state["chosen"]].equation.inputs) <= set(schema.names):
            raise ValueError("The equation names an input that the schema lacks.")
        if "units" not in state["schema"]:
            stated = {**schema.units.stated, str(state["target"]): str(state["units"])}
            schema = replace(schema, units=TrainingUnits(stated))
        held_out, dispersion = state["held_out"] and HeldOut(**state["held_out"]), float(state["dispersion"])
        if "status" not in state["front"][0]:
            entries = tuple(
                entry.with_status(_saved_diagnostics(entry, len(entries) - 1, held_out, dispersion))
                for entry in entries
            )
        return cls(
            target=str(state["target"]),
            rows=int(state["rows"]),
            schema=schema,
            front=Front(entries, int(state["chosen"]), tuple(map(dict, state["steps"]))),
            held_out=held_out,
            dispersion=dispersion,
            distilled=tuple(map(Distilled.from_json, state["distilled"])),
            engines=tuple(state["engines"]),
            notes=tuple(state["notes"]),
            gp=None if state["gp"] is None else dict(state["gp"]),
            scores=state["scores"] and Scores(**state["scores"]),
            units=str(state["units"]),
            operators=choose_operators(state["operators"]),
            training=state["training"] and Training.from_state(state["training"], schema),
            verdicts=tuple(map(Verdict.from_json, state.get("verdicts", ()))),
            effort=checked_effort(state.get("effort", "normal")),
            catalogue=state.get("catalogue", False),
        )


def _saved_diagnostics(
    entry: FrontEntry, rivals: int, held_out: HeldOut | None, design_effect: float
) -> Diagnostics:
    """Return what formats 1 and 2, which hold no status, still tell of an equation."""
    diagnostics = Diagnostics(design_effect, weight=entry.weight, rivals=rivals)
    if not held_out or entry.held_out is None or held_out.constant is None:
        return diagnostics
    lag = 0.0 if held_out.gp is None else held_out.rows * (entry.held_out - held_out.gp)
    return replace(diagnostics, gain=held_out.rows * (held_out.constant - entry.held_out), lag=lag)
