"""Which gaps a median cannot fill, and what may lie behind them.

Where the noise hides what an input does, a row without it is nearly as good as any, and its marker may tell
something. Where the input stands out of the noise, such rows would earn terms and widen the spread of all,
unless their gaps all mean one thing, such as "none", which the marker's term can say.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import Column, RegressionData, Schema, as_numbers
from eqdisc.data.association import spread_rows
from eqdisc.data.omissions import FEW_OUTLIERS, ROWS_PER_OUTLIER, Gaps
from eqdisc.discovery.equation import Equation
from eqdisc.formulas.expression import variables

# Of the noise's variance. Less costs a row under 0.05 nats, so that a hundred could not pay for a term.
_HARMFUL = 0.5
_ROWS = 2000
# Quantiles that stand for an input's distribution. They are odd in number, to include the median.
_LEVELS = (np.arange(41) + 0.5) / 41
# In nats: what another value must gain on the rows with gaps, to take the median's place. One value
# behind all gaps must gain as much on many values.
_INFORMATIVE = 5.0
# The risk that gaps which add a harmless variance seem to scatter. With none added, it is under 1%.
_RISK = 0.1

Predictor = Callable[[pd.DataFrame], Array]


def sources_of(schema: Schema, inputs: Iterable[str]) -> list[str]:
    """Return the table's columns behind some inputs, other than the levels of profiles."""
    groups = schema.groups
    names = [part for name in inputs for part in (variables(groups[name]) if name in groups else [name])]
    return list(dict.fromkeys(schema[name].source for name in names))


def predictor(equation: Equation, schema: Schema) -> Predictor:
    def predict(inputs: pd.DataFrame) -> Array:
        matrix = schema.encode(inputs, equation.inputs, warn=False)
        return equation.expected(dict(zip(equation.inputs, matrix.T, strict=True)), len(inputs))

    return predict


def harmful_gaps(
    predict: Predictor, schema: Schema, inputs: Iterable[str], data: RegressionData
) -> list[Gaps]:
    """Return the gaps of each input whose median, put in place of known values, spoils their predictions.

    It must do so both alone and with the gaps that come with its own, since correlated inputs may cancel.
    And the rows with that gap must show the harm, in errors that no offset removes.
    """
    columns = [schema[name] for name in sources_of(schema, inputs) if name in schema.names]
    numeric = [column for column in columns if column.name in data.inputs and not column.categories]
    missing = {column: Gaps(column.name, column.gap_values).marks(data) for column in numeric}
    gappy = {column: marks for column, marks in missing.items() if marks.any()}

    def is_harmful(column: Column) -> bool:
        known = np.flatnonzero(~gappy[column])
        rows = data.subset(known[spread_rows(data.y[known], _ROWS)])
        patterns = np.resize(np.flatnonzero(gappy[column]), len(rows.y))
        filled = {
            c.name: np.where(gappy[c][patterns], c.fill, as_numbers(rows.inputs[c.name])) for c in gappy
        }
        # The squares of a huge target would overflow.
        predicted, unit = predict(rows.inputs), np.abs(rows.y).max() or 1.0
        errors = ((rows.y - predicted) / unit) ** 2
        noise = errors[typical := _typical(errors)].mean()
        added = min(
            np.mean(((predict(rows.inputs.assign(**cells)) - predicted)[typical] / unit) ** 2)
            for cells in ({column.name: filled[column.name]}, filled)
        )
        if not added > _HARMFUL * noise:
            return False
        blank = data.subset(np.flatnonzero(gappy[column])[spread_rows(data.y[gappy[column]], _ROWS)])
        return not _is_one_level((blank.y - predict(blank.inputs)) / unit, noise, added)

    return [Gaps(column.name, column.gap_values) for column in gappy if is_harmful(column)]


def _typical(squares: Array) -> Array:
    """Return all rows but the worst few. A gross error that has yet to be found must not pass for noise."""
    return np.argsort(squares)[: len(squares) - min(FEW_OUTLIERS, len(squares) // ROWS_PER_OUTLIER)]


def _is_one_level(errors: Array, noise: float, added: float) -> bool:
    """Tell whether errors vary about their mean as `noise` does, and clearly not by the `added` variance."""
    from scipy.special import chdtrc

    errors = errors[_typical((errors - np.median(errors)) ** 2)]
    noise = max(noise, float(np.finfo(float).eps) ** 2)
    freedom, scatter = len(errors) - 1, len(errors) * errors.var() / noise
    log_ratio = (freedom * np.log1p(added / noise) - scatter * added / (noise + added)) / 2
    return bool(log_ratio > _INFORMATIVE and chdtrc(freedom, scatter / (1 + _HARMFUL)) > _RISK)


def with_imputations(column: Column, predict: Predictor, data: RegressionData) -> Column:
    """Return a column with the values that may lie behind its gaps.

    They are its own quantiles, unless the targets show that gaps fall on some values more than on others.
    """
    missing = Gaps(column.name, column.gap_values).marks(data)
    values = np.quantile(as_numbers(data.inputs[column.name])[~missing], _LEVELS, method="nearest")
    rows = data.subset(np.flatnonzero(missing)[spread_rows(data.y[missing], _ROWS)])
    trials = [predict(rows.inputs.assign(**{column.name: value})) for value in [column.fill, *values]]
    errors = ((rows.y - np.array(trials)) / (np.abs(data.y).max() or 1.0)) ** 2
    at_median, totals = errors[0].sum(), errors[1:].sum(axis=1)
    if not len(rows.y) / 2 * np.log(at_median / totals.min()) > _INFORMATIVE:
        return replace(column, imputations=tuple(values.tolist()))
    implied = np.quantile(values[errors[1:].argmin(axis=0)], _LEVELS, method="nearest")
    return replace(column, fill=float(values[totals.argmin()]), imputations=tuple(implied.tolist()))
