"""`Discovery`: an equation, its rivals, and the GP that it came from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from eqdisc import storage
from eqdisc.arrays import Array
from eqdisc.data import RegressionData, read_table
from eqdisc.data.sampling import scoring_rows
from eqdisc.data.screening import has_target
from eqdisc.data.target import target_values
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.result import predictions, summary
from eqdisc.discovery.result.findings import Findings
from eqdisc.discovery.result.text import export_scheme, vertical_to_sympy
from eqdisc.discovery.search.targets import lower_order_basis
from eqdisc.discovery.validation.predictive import Predictive
from eqdisc.discovery.validation.scores import Scores, score_equation
from eqdisc.errors import InputError
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.export import export
from eqdisc.formulas.serialise import to_sympy
from eqdisc.names import find_column, listed
from eqdisc.symbolic.front import Front, Refinable, checked_candidate
from eqdisc.units.conversion import stated_unit


class Discovery(Findings, Refinable[FrontEntry]):
    """A stochastic equation for one column of a table. Printing it shows the equation.

    Attributes:
        rows: How many rows the constants were fitted to.
        front: The equations that trade length against fit, simplest first.
        dispersion: How many rows count as one independent row.
        distilled: The formulas that were found for the GP's components.
        gp: The GP, or its saved state, which `model` rebuilds on first use.
        scores: The equation and the GP on the held-out rows, before the equation's last fit to all rows.
        units: The target's units, where the table gave them.
        operators: What the searches were allowed to use.
        training: What is known of the rows.
        verdicts: The GP's record of each prior.
        effort, catalogue: As they were given to `discover`.
    """

    @cached_property
    def equations(self) -> dict[str, Any]:
        """Each parameter on its own scale, as a SymPy expression in the table's names."""
        return {name: to_sympy(tree) for name, tree in self.equation.values.items()}

    @cached_property
    def mean(self) -> Any:
        """E[target], as a SymPy expression."""
        return to_sympy(self.equation.mean)

    @cached_property
    def features(self) -> dict[str, Any]:
        """The derived inputs that the equation names, in terms of columns."""
        return {name: vertical_to_sympy(derived) for name, derived in summary.vertical_inputs(self).items()}

    def parameters(self, table: Any) -> pd.DataFrame:
        """Return each parameter of the likelihood in each row."""
        return pd.DataFrame(
            self._predictive(table).values, index=table.index if isinstance(table, pd.DataFrame) else None
        )

    def _predictive(self, table: Any) -> Predictive:
        return predictions.predictive(self, table)[0]

    def predict(self, table: Any) -> Any:
        """Return E[target] in each row: an array, or for an xarray Dataset a DataArray on its grid."""
        if hasattr(type(table), "data_vars"):
            return self.predictions(table)[f"predicted_{self.target}"].rename(self.target)
        return predictions.expected(self, table)

    def predictions(self, table: Any, quantiles: Sequence[float] = (), keep: Sequence[str] = ()) -> Any:
        """Return the mean, the parameters, any quantiles, and which rows lie outside the training range.

        Gridded data gives an xarray Dataset on its grid, and any other table a DataFrame. `keep` names
        columns to copy over.
        """
        return predictions.prediction_table(self, table, quantiles, keep)

    def log_prob(self, table: Any) -> Array:
        """Return the log density of each row's target, or NaN where the target is missing."""
        frame = read_table(table, [self.target])
        name = find_column(frame.columns, self.target)
        y = target_values(frame[name])
        y = np.where(np.isin(y, self.schema.target_gap_values), np.nan, y)
        y = self.schema.units.conversion(self.target, stated_unit(frame, name))(y)
        return np.where(
            np.isnan(y), np.nan, self.equation.likelihood.log_prob(y, self._predictive(frame).latents)
        )

    def sample(self, table: Any, draws: int | None = None, seed: int | None = None) -> Array:
        """Return one random target for each row, or with `draws` an array of shape (draws, rows)."""
        return self._predictive(table).sample(np.random.default_rng(seed), draws)

    def quantile(self, table: Any, q: Any) -> Array:
        """Return each row's quantile q, or for several q an array of shape (quantiles, rows).

        As in `sample`, the uncertainty of the constants and that among rival forms are included.
        """
        return self._predictive(table).quantile(predictions.checked_levels(q))

    def score(self, table: Any, weights: str | None = "auto") -> Scores:
        """Score the equation and the GP on a table that has the target. `weights` is as in `discover`."""
        data, count = scoring_rows(table, self.target, weights)
        read, data = len(data.y), self._scorable(data)
        convert = self.schema.units.conversion(self.target, stated_unit(data.inputs, data.target))
        data = replace(data, y=convert(data.y))
        self.equation.likelihood.check(data.y, data.target)
        how = f"a sample of {count:,} test rows" if read < count else f"{len(data.y):,} test rows"
        if skipped := read - len(data.y):
            how += f", skipping {skipped:,} with a gap"
        forms = predictions.plausible_forms(self)
        return score_equation(self.equation, self.schema, self.model, data, how, forms=forms)

    def _scorable(self, data: RegressionData) -> RegressionData:
        """Return the rows without the fills and gaps for which training set rows aside."""
        kept = has_target(self.schema.target_gap_values, data)
        for name in (needed := [column.name for column in self.schema.columns if column.imputations]):
            kept &= ~self.schema.gaps(data.inputs, name)
        if not kept.any():
            raise InputError(
                f"No row has all of {listed([self.target, *needed])}. Give a table with such rows."
            )
        return data if kept.all() else data.take(kept)

    def export(self, language: str) -> str:
        """Return the equation as "fortran", "c", "python" or "latex" source."""
        return export(export_scheme(self.front.current, self.schema, self.target), language)

    def choose(self, place: int) -> Self:
        """Return the result that stands for another row of `candidates`."""
        if (index := checked_candidate(place, len(self.front))) == self.chosen:
            return self
        held_out = self.held_out and replace(self.held_out, equation=self.front[index].held_out)
        # Steps belong to the refined equation, which is the last of the front.
        front = Front(self.front[:-1] if self.steps else self.front, index)
        return replace(self, front=front, held_out=held_out, scores=None)

    def sample_equations(self, n: int = 20, table: Any = None, seed: int = 0) -> pd.DataFrame:
        """Distil n posterior draws, and return each term's frequency: parameter, term, frequency.

        A loaded result needs the training `table` again.
        """
        from eqdisc.discovery.result.draws import term_frequencies

        return term_frequencies(self, n, table, seed)

    def with_table(self, table: Any) -> Self:
        """Return this result with its rows at hand. Give the table that it was fitted to, if they are not."""
        training = self.training_rows(table)
        return self if training is self.training else replace(self, training=training)

    def refine(self, table: Any = None, **step: Any) -> Self:
        """Return a new result with one change to the equation, and its constants refitted.

        A component is named by its input, or a tuple of inputs. Add `parameter=` where several have it.

        Args:
            table: The training table, which a loaded result needs again.
            **step: One of `keep=component`; `drop=component`; `component=…, candidate=number`;
                `form="a*log(x)"`; `fix={"c2": 1.5}`; or `search=component` with `seconds` and `engine`.
        """
        from eqdisc.discovery.result.refining import refine

        return refine(self.with_table(table), step)

    def replay(self, steps: Iterable[Mapping[str, Any]], table: Any = None) -> Self:
        """Return the result of making these `steps` of another result on this one."""
        return Refinable.replay(self.with_table(table), steps)

    def formulas_for(self, component: Any, parameter: str | None = None) -> list[str]:
        """Return the candidates for a component, numbered from 0 as `refine` takes them."""
        from eqdisc.discovery.result.refining import component_formulas, locate

        return list(map(str, component_formulas(self, *locate(self, component, parameter))))

    def overlay(self, component: Any, points: Array) -> tuple[str, Array] | None:
        """Return the formula found for a component of the GP, and values to draw on top of it.

        The formula matches up to parts of lower order, so those are taken from the component.
        """
        key = component.parameter, component.inputs
        if not (formulas := [d.formulas[0] for d in self.distilled if (d.parameter, d.inputs) == key]):
            return None
        points = np.asarray(points, dtype=float).reshape(-1, len(component.inputs))
        values = evaluate(formulas[0], dict(zip(component.inputs, points.T, strict=True)))
        mean, sd = component.predict(points)
        basis, defined = lower_order_basis(points), np.isfinite(values)
        scale = np.hypot(sd, np.median(sd))[defined]
        design, residual = basis[defined] / scale[:, None], (mean - values)[defined] / scale
        return str(formulas[0]), values + basis @ np.linalg.lstsq(design, residual, rcond=1e-10)[0]

    def summary(self) -> str:
        """Return the status, the ranked components, the equation and its score, as text."""
        return summary.as_text(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as plain data, ready for JSON."""
        return summary.as_dict(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    def __repr__(self) -> str:
        return self.summary()

    def save(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write a result file, which `eqdisc.load` opens. It holds the training rows only if asked."""
        if rows:
            self.training_rows()
        storage.write(path, "table", self.to_state(rows))

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel between processes as the saved state, without the rows or any cache."""
        return self.from_state, (self.to_state(),)
