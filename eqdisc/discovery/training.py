"""A result's rows: kept in memory, saved only on request, and recognised when they are given again."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import Schema, split_target
from eqdisc.data.names import listed
from eqdisc.discovery.rows import Rows
from eqdisc.discovery.validation import choose_split
from eqdisc.errors import InputError

# Far above the rounding error of a mean, and far below what one changed cell in ten million does to it.
_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class Training:
    """How a table became rows, a fingerprint of them, and the rows themselves if they are at hand.

    Attributes:
        weights, validation, seed: As they were given to `discover`.
        test: Which rows were held out, if any were.
    """

    weights: str | None
    validation: str | None
    seed: int
    fingerprint: Array
    rows: Rows | None = None
    test: Array | None = None

    @classmethod
    def of(
        cls, rows: Rows, test: Array | None, weights: str | None, validation: str | None, seed: int
    ) -> "Training":
        return cls(weights, validation, seed, _fingerprint(rows), rows, test)

    def restored(self, table: Any, schema: Schema, target: str) -> "Training":
        """Return this with the rows of `table`, after checking that it is the same table, in any order."""
        data = split_target(table, target, weights=self.weights)
        # The split may depend on which columns were inputs.
        kept = [name for name in data.inputs if name in schema.sources]
        data = replace(data, inputs=data.inputs[kept], others=data.table.drop(columns=kept))
        rows = Rows(schema.names, schema.encode(data.table), data.y, data.weights)
        changed = ~np.isclose(_fingerprint(rows), self.fingerprint, rtol=_TOLERANCE, atol=_TOLERANCE).all(
            axis=1
        )
        if changed.any():
            names = [name for name, differs in zip(schema.names, changed[2:], strict=True) if differs]
            what = (
                "the rows, the target or the weights differ"
                if changed[:2].any()
                else f"{listed(names)} changed"
            )
            raise InputError(f"This is not the table that the result was fitted to: {what}. Give that table.")
        split = choose_split(data, self.validation, self.seed)
        return replace(self, rows=rows, test=split.test if split else None)

    def to_state(self, with_rows: bool) -> dict[str, Any]:
        rows = self.rows if with_rows else None
        return {
            **{name: getattr(self, name) for name in ("weights", "validation", "seed", "fingerprint")},
            "rows": rows and {"matrix": rows.matrix, "y": rows.y, "weights": rows.weights, "test": self.test},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], schema: Schema) -> "Training":
        training = cls(state["weights"], state["validation"], state["seed"], state["fingerprint"])
        if training.fingerprint.shape != (len(schema.names) + 2, 4):
            raise ValueError("The fingerprint does not match the schema.")
        if not (saved := state["rows"]):
            return training
        rows = Rows(
            schema.names,
            saved["matrix"].reshape(len(saved["y"]), len(schema.names)),
            saved["y"],
            saved["weights"],
        )
        return replace(training, rows=rows, test=saved["test"])


def _fingerprint(rows: Rows) -> Array:
    """For the target, the weights and each input: the count and three means, in any order of rows."""

    def unit(values: Array) -> Array:
        return (values - values.min()) / (np.ptp(values) or 1.0)

    y, count = unit(rows.y), len(rows)
    columns = [rows.y, np.ones(count) if rows.weights is None else rows.weights, *rows.matrix.T]
    return np.array([[count, np.arcsinh(x.mean()), unit(x).mean(), unit(x) @ y / count] for x in columns])
