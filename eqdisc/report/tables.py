"""The report on an equation for a table."""

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from markupsafe import Markup

from eqdisc.discovery.text import constant_digits, formulas
from eqdisc.report import page
from eqdisc.report.calibration import plot_bias, plot_front, plot_pit, plot_reliability
from eqdisc.report.components import latent_name, plot_component, plot_sobol

if TYPE_CHECKING:
    from eqdisc.discovery import Discovery
    from eqdisc.discovery.scores import Scores
    from eqdisc.gp.components import Component

# Each plot takes about a tenth of a second, and no one reads more than these for one parameter.
_MAX_PLOTS = 12
_PANEL = (3.6, 2.7)


def write_report(
    found: "Discovery",
    path: str | os.PathLike[str],
    scores: "Scores | None" = None,
    command: str | None = None,
) -> None:
    """Write one HTML file that works offline.

    Args:
        scores: Scores on other data, from `found.score(table)`, to show beside those on held-out rows.
        command: How to make the result again.
    """
    blocks = [*_opening(found), *_components(found), _constants(found)]
    if len(found.front) > 1:
        blocks.append(_rivals(found))
    blocks += [_scores(one) for one in (found.scores, scores) if one]
    if found.notes:
        blocks.append(page.section("Notes on the data", page.bullets(found.notes)))
    if command:
        blocks.append(page.section("To run it again", page.code(command)))
    page.write_page(path, f"An equation for {found.target}", blocks)


def _opening(found: "Discovery") -> Iterator[Markup]:
    entry, held = found.front[found.chosen], found.held_out
    origin = f", found by the {' and '.join(found.engines)} search" if found.engines else ""
    yield page.paragraph(
        f"{found.target} follows the {found.likelihood} distribution with these parameters{origin}."
    )
    for name, tree in formulas(entry, found.target).items():
        yield page.equation(name, tree, constant_digits(entry))
    text = f"It has {len(found.constants)} constants, fitted to {found.rows:,} rows."
    if held and held.kept is not None:
        text += (
            f" On {held.how}, it keeps {held.kept:.1%} of the Gaussian process's gain over a constant: "
            f"the mean negative log-likelihood is {held.equation:.4f} for the equation, "
            f"{held.gp:.4f} for the GP and {held.constant:.4f} for a constant."
        )
    yield page.paragraph(text)


def _components(found: "Discovery") -> Iterator[Markup]:
    if found.model is None or not found.model.components_:
        return
    groups = {
        parameter.name: group
        for parameter in found.model.likelihood_.parameters
        if (group := [one for one in found.model.components_ if one.parameter == parameter.name])
    }
    caption = "Share of the variance of {}, with 95% credible intervals."
    rankings = (
        page.figure(partial(plot_sobol, found, name), caption.format(latent_name(found, name)), _PANEL)
        for name in groups
    )
    yield page.section("What matters", page.grid(rankings))
    blocks = [
        page.paragraph(
            "Each panel shows one component of the GP, with its 95% band. The dashed formula was found for "
            "that component alone, before all terms were refitted together, and is matched up to terms in "
            "fewer inputs. On a map its contours should follow the edges of the colours. Grey ticks show "
            "where the data lies."
        )
    ]
    for name, group in groups.items():
        blocks += [page.heading(name), page.grid(_panel(found, one) for one in group[:_MAX_PLOTS])]
        if rest := group[_MAX_PLOTS:]:
            blocks.append(page.paragraph(f"{len(rest)} smaller components are not drawn."))
    yield page.section("Components", *blocks)


def _panel(found: "Discovery", component: "Component") -> Markup:
    caption = Markup.escape(f"{' × '.join(component.inputs)}: Sobol index {component.index:.3f}.")
    if len(component.inputs) > 2:
        caption += f" {', '.join(component.inputs[2:])} held at the upper quartile."
    for one in found.distilled:
        if (one.parameter, one.inputs) == (component.parameter, component.inputs):
            caption += page.equation(None, one.formulas[0])
    return page.figure(partial(plot_component, found, component), caption, _PANEL)


def _constants(found: "Discovery") -> Markup:
    table = found.constants[["parameter", "value", "standard_error"]]
    return page.section(
        "Constants",
        page.paragraph("In the order in which they stand in the equation."),
        page.table(table.rename(columns={"standard_error": "standard error"})),
    )


def _rivals(found: "Discovery") -> Markup:
    front = found.candidates
    names = {
        "complexity": "symbols",
        "constants": "constants",
        "held_out_nll": "held-out NLL",
        "weight": "weight",
    }
    table = front[list(names)].rename(columns=names).round({"weight": 3})
    table["equation"] = [
        Markup("<details><summary>{}</summary>{}</details>").format(
            "chosen" if place == found.chosen else "show",
            Markup().join(
                page.equation(name, tree, constant_digits(entry))
                for name, tree in formulas(entry, found.target).items()
            ),
        )
        for place, entry in enumerate(found.front)
    ]
    caption = "Fit against length. Lower is better."
    plot = [page.figure(partial(plot_front, found), caption)] if found.held_out else []
    return page.section("Shorter and longer equations", *plot, page.table(table))


def _scores(scores: "Scores") -> Markup:
    plots = [page.figure(partial(plot_pit, scores), "Flat if the predicted distributions are right.", _PANEL)]
    if scores.reliability:
        plots.append(page.figure(partial(plot_reliability, scores), "On the diagonal if reliable.", _PANEL))
    plots += [
        page.figure(partial(plot_bias, scores, name), f"Bias of the {name}. Grey cells have no rows.", _PANEL)
        for name in scores.bias
    ]
    table = scores.table.dropna(axis=1, how="all").rename_axis("score").reset_index()
    return page.section(f"Scores on {scores.how}", page.table(table), page.grid(plots))
