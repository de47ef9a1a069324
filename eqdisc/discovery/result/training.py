"""A result's rows: kept in memory, saved only on request, and recognised when they are given again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, SampledTable, Schema, sample_table
from eqdisc.data.omissions import SavedOmissions
from eqdisc.data.screening import without_target_fills
from eqdisc.data.target import OptionalInputs
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.discovery.fitting.rows import Rows, encode, full_data
from eqdisc.discovery.validation.splits import RowScheme
from eqdisc.discovery.validation.suspects import UsedRows
from eqdisc.errors import InputError
from eqdisc.names import listed

# Far above the rounding error of a mean, and far below what one changed cell in ten million does to it.
_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class Training:
    """How a table became rows, by the arguments of `discover`, and a fingerprint of them.

    Attributes:
        serial: Whether the fit allowed for errors that are alike along the rows' sequence.
        row_scheme: The split's. Older states lack it, and never held out runs.
    """

    weights: str | None
    validation: str | None
    seed: int
    fingerprint: Array
    omissions: SavedOmissions
    serial: bool
    row_scheme: RowScheme

    def at_hand(self) -> "TrainingRows":
        raise InputError(
            "A saved result holds no rows unless asked to. Give the table that it was fitted to."
        )

    def with_rows(self, problem: FitProblem, test: Array, full_rows: "FullRows") -> "TrainingRows":
        return TrainingRows(
            self.weights,
            self.validation,
            self.seed,
            self.fingerprint,
            self.omissions,
            self.serial,
            self.row_scheme,
            replace(problem, serial=self.serial),
            test,
            full_rows,
        )

    def with_table(self, source: Any, schema: Schema, target: str) -> "TrainingRows":
        """Return this with the rows of a table, after checking that it is the same table, in any order."""
        table = sample_table(
            source, target, OptionalInputs(schema.sources), weights=self.weights, seed=self.seed
        )
        whole = without_target_fills(table, schema.target_gap_values)
        used = UsedRows(whole, self.validation, self.seed, self.omissions.found_in(whole), self.row_scheme)
        table = used.table
        rows = encode(schema, schema.names, table.sample)
        same = np.isclose(fingerprint(table, schema), self.fingerprint, _TOLERANCE, _TOLERANCE).all(axis=1)
        if not same.all():
            cause = "the rows, the target or the weights differ"
            if same[:2].all():
                cause = f"{listed(list(compress(schema.names, ~same[2:])))} changed"
            raise InputError(
                f"This is not the table that the result was fitted to: {cause}. Give that table."
            )
        return self.with_rows(FitProblem(rows, rows), used.split.test, full_rows_of(table, schema))

    def to_state(self, with_rows: bool) -> dict[str, Any]:
        names = "weights", "validation", "seed", "fingerprint", "serial", "row_scheme"
        state = {name: getattr(self, name) for name in names}
        state["omissions"] = self.omissions.to_json()
        if not with_rows:
            return {**state, "rows": None}
        rows, test = self.at_hand().problem.rows, self.at_hand().test
        saved = {"matrix": rows.matrix, "y": rows.y, "weights": rows.weights, "sequence": rows.sequence}
        return {**state, "rows": {**saved, "test": test if test.any() else None}}

    @staticmethod
    def from_state(state: dict[str, Any], schema: Schema) -> "Training":
        omissions = SavedOmissions.from_json(state.get("omissions", {}))
        training = Training(
            state["weights"],
            state["validation"],
            state["seed"],
            state["fingerprint"],
            omissions,
            bool(state.get("serial")),
            "runs" if state.get("row_scheme") == "runs" else "random",
        )
        if training.fingerprint.shape != (len(schema.names) + 2, 4):
            raise ValueError("The fingerprint does not match the schema.")
        if not (saved := state["rows"]):
            return training
        names, count = schema.names, len(saved["y"])
        matrix = saved["matrix"].reshape(count, len(names))
        rows = Rows(names, matrix, saved["y"], saved["weights"], saved.get("sequence"))
        test = np.zeros(count, dtype=bool) if saved["test"] is None else saved["test"]
        return training.with_rows(FitProblem(rows, rows), test, rows_at_hand)


# Takes the rows at hand and an equation's inputs, and returns the rows of its final fit.
FullRows = Callable[[Rows, Sequence[str]], Rows]


def rows_at_hand(rows: Rows, inputs: Sequence[str]) -> Rows:
    return rows


def full_rows_of(table: SampledTable, schema: Schema) -> FullRows:
    """Return the way to all of a table's rows. It keeps a small table no longer than it must."""
    return partial(full_data, table, schema) if table.large else rows_at_hand


@dataclass(frozen=True, eq=False)
class TrainingRows(Training):
    """A training whose rows are in memory.

    Attributes:
        problem: On all of a small table, or on the sample of a large one.
        test: Which of those rows were held out.
    """

    problem: FitProblem
    test: Array
    full_rows: FullRows

    def at_hand(self) -> "TrainingRows":
        return self


def fingerprint(table: SampledTable, schema: Schema) -> Array:
    """For the target, the weights and each input x: the count, asinh of the mean, E[u] and E[u · v].

    u and v are x and the target, scaled to run from 0 to 1. None depends on the order of the rows.
    """
    moments = [part for part in table.parts.map(partial(_moments, schema)) if len(part)]
    count, least, greatest, mean, unit, product = np.transpose(moments, (2, 0, 1))
    # A part's own u becomes the whole table's as shift + stretch · u.
    span = greatest.max(axis=0) - least.min(axis=0)
    shift, stretch = np.array([least - least.min(axis=0), greatest - least]) / np.where(span, span, 1.0)
    scaled = shift + stretch * unit
    cross = shift * scaled[:, :1] + stretch * (unit * shift[:, :1] + product * stretch[:, :1])
    mean, scaled, cross = (np.average(values, 0, count) for values in (mean, scaled, cross))
    return np.column_stack([count.sum(axis=0), np.arcsinh(mean), scaled, cross])


def _moments(schema: Schema, data: RegressionData) -> Array:
    def unit(values: Array) -> Array:
        return (values - values.min()) / (np.ptp(values) or 1.0)

    if not (count := len(data.y)):
        return np.zeros(0)
    rows = encode(schema, schema.names, data, warn=False)
    columns = [rows.y, np.ones(count) if rows.weights is None else rows.weights, *rows.matrix.T]
    v = unit(rows.y)
    return np.array(
        [[count, x.min(), x.max(), x.mean(), (u := unit(x)).mean(), u @ v / count] for x in columns]
    )
