"""A few means by which a table is recognised, in any order of its rows."""

from functools import partial

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import Labelled, Schema, Table
from eqdisc.discovery.everything import encoded


def fingerprint(table: Table, schema: Schema) -> Array:
    """For the target, the weights and each input x: the count, asinh of the mean, E[u] and E[u · v].

    u and v are x and the target, scaled to run from 0 to 1.
    """
    summaries = [one for one in table.parts.map(partial(_summary, schema)) if len(one)]
    count, least, most, mean, unit, product = np.transpose(summaries, (2, 0, 1))
    # A part's own u becomes the whole table's as shift + stretch · u.
    span = most.max(axis=0) - least.min(axis=0)
    shift, stretch = np.array([least - least.min(axis=0), most - least]) / np.where(span, span, 1.0)
    whole = shift + stretch * unit
    cross = shift * whole[:, :1] + stretch * (unit * shift[:, :1] + product * stretch[:, :1])
    mean, whole, cross = (np.average(values, 0, count) for values in (mean, whole, cross))
    return np.column_stack([count.sum(axis=0), np.arcsinh(mean), whole, cross])


def _summary(schema: Schema, data: Labelled) -> Array:
    def unit(values: Array) -> Array:
        return (values - values.min()) / (np.ptp(values) or 1.0)

    if not (count := len(data.y)):
        return np.zeros(0)
    rows = encoded(schema, schema.names, data, warn=False)
    y, columns = (
        unit(rows.y),
        [rows.y, np.ones(count) if rows.weights is None else rows.weights, *rows.matrix.T],
    )
    return np.array(
        [[count, x.min(), x.max(), x.mean(), (u := unit(x)).mean(), u @ y / count] for x in columns]
    )
