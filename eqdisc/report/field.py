"""The report on a vector field."""

import os
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eqdisc.report import page

if TYPE_CHECKING:
    from eqdisc.discovery.fields.result import Field

# Along each side of the plot.
_ARROWS = 15


def write_report(found: "Field", path: str | os.PathLike[str], command: str) -> None:
    """Write one HTML file that works offline."""
    caption = "The equations (dark) over the GP (pale). Any further inputs are at typical values."
    blocks = [
        page.lead(str(found.full_status)),
        *(page.equation(name, tree) for name, tree in found.formulas.items()),
        page.figure(partial(_draw_arrows, found), caption, (5.0, 4.6)),
        *page.priors_section(found.verdicts),
        page.section("Constants", page.table(found.constants)),
        page.section("To run it again", page.code(command)),
    ]
    page.write_page(path, f"Equations for {', '.join(found.components)}", blocks)


def _draw_arrows(found: "Field", ax: Axes) -> None:
    schema = next(iter(found.components.values())).schema
    x, y, *_ = found.model.prior.components.values()
    mesh = np.meshgrid(*(np.linspace(schema[name].lower, schema[name].upper, _ARROWS) for name in (x, y)))
    typical = {
        column.source: column.categories[0] if column.categories else column.fill
        for column in reversed(schema.columns)
    }
    grid = pd.DataFrame({**typical, x: mesh[0].ravel(), y: mesh[1].ravel()})
    gp, equations = (model.predict(grid).to_numpy().T[:2] for model in (found.model, found))
    scale = _ARROWS * np.hypot(*gp).max() or 1.0
    ax.quiver(*mesh, *gp, scale=scale, width=0.008, color="0.75")
    ax.quiver(*mesh, *equations, scale=scale, width=0.003)
    ax.set(xlabel=x, ylabel=y)
