"""The report on an equation for a table."""

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
from markupsafe import Markup

from eqdisc.discovery.result.summary import model_lines
from eqdisc.discovery.result.text import constant_digits, formulas, significant_digits
from eqdisc.formulas.expression import Expression
from eqdisc.formulas.operators import OPERATORS
from eqdisc.report import page
from eqdisc.report.components import latent_name, plot_component, plot_sobol, plot_weights
from eqdisc.report.scores import plot_bias, plot_front, plot_pit, plot_reliability

if TYPE_CHECKING:
    from eqdisc.discovery import Discovery
    from eqdisc.discovery.validation.scores import Scores
    from eqdisc.gp.sensitivity.components import Component

# The largest components of each parameter are drawn even if they got no formula.
_ALWAYS_DRAWN = 6
_HOW_TO_READ = (
    "Each panel shows one component of the GP with its 95% band, with ticks that show where the data lies. "
    "The dashed formula was found for that component alone, before all terms were refitted together, and is "
    "matched up to terms in fewer inputs. On a map its contours should follow the edges of the colours, and "
    "the colours are pale where the band includes 0."
)
# In inches.
_PANEL, _RANKING = (3.6, 2.7), (3.6, 3.7)


def write_report(
    found: "Discovery",
    path: str | os.PathLike[str],
    scores: "Scores | None" = None,
    command: str | None = None,
) -> None:
    """Write one HTML file that works offline.

    Args:
        scores: Scores on other data, from `found.score(table)`, to show beside those on held-out rows.
        command: The command line that made the result, to show in place of a Python call.
    """
    blocks = [
        *_opening(found),
        *page.priors_section(found.equation_verdicts),
        *_vertical_inputs_section(found),
        *_gp_sections(found),
        _constants_section(found),
        *_front_section(found),
        *(_scores_section(score_set) for score_set in (found.scores, scores) if score_set),
        *_likelihoods_section(found),
        *_notes_section(found),
        *rerun_section(found, command),
    ]
    page.write_page(path, f"An equation for {found.target}", blocks)


def equation_blocks(found: "Discovery", index: int) -> list[Markup]:
    """Return the typeset formulas of the front's equation at this index."""
    entry = found.front[index]
    digits = constant_digits(entry)
    return [page.equation(name, tree, digits) for name, tree in formulas(entry, found.target).items()]


def model_blocks(found: "Discovery") -> list[Markup]:
    """Return the named model and its constants, if the equation is one."""
    lines = list(model_lines(found))
    return [page.paragraph(f"{lines[0]}."), page.bullets(map(str.strip, lines[1:]))] if lines else []


def _opening(found: "Discovery") -> Iterator[Markup]:
    yield page.lead(str(found.front.current.status))
    origin = f", found by the {' and '.join(found.engines)} search" if found.engines else ""
    yield page.paragraph(
        f"{found.target} follows the {found.likelihood} distribution with these parameters{origin}."
    )
    yield from equation_blocks(found, found.chosen)
    yield from model_blocks(found)
    text = f"It has {len(found.constants)} constants, fitted to {found.rows:,} rows."
    score = found.held_out
    if score and score.kept is not None:
        text += (
            f" On {score.how}, it keeps {score.kept:.1%} of the Gaussian process's gain over a constant: "
            f"the mean negative log-likelihood is {score.equation:.4f} for the equation, "
            f"{score.gp:.4f} for the GP and {score.constant:.4f} for a constant."
        )
    yield page.paragraph(text)


def _vertical_inputs_section(found: "Discovery") -> Iterator[Markup]:
    panels = [
        page.figure(partial(plot_weights, found, name), f"{name}, from {vertical}.", _PANEL)
        for name in found.equation.inputs
        if (vertical := found.schema[name].vertical)
    ]
    if panels:
        text = "Each is a weighted mean of a profile, over the levels above the ground."
        yield page.section("Vertical inputs", page.paragraph(text), page.grid(panels))


def _gp_sections(found: "Discovery") -> Iterator[Markup]:
    if found.model is None or not found.model.components_:
        return
    components = found.model.components_
    by_parameter = {
        parameter.name: group
        for parameter in found.model.likelihood_.parameters
        if (group := [component for component in components if component.parameter == parameter.name])
    }
    yield page.section("What matters", *_ranking(found, list(by_parameter)), *_stand_ins(found))
    blocks = [page.paragraph(_HOW_TO_READ)]
    for parameter, group in by_parameter.items():
        blocks += [page.heading(parameter), *_component_panels(found, parameter, group)]
    yield page.section("Components", *blocks)


def _ranking(found: "Discovery", parameters: list[str]) -> Iterator[Markup]:
    caption = "Share of the variance of {}, with 95% credible intervals."
    yield page.grid(
        page.figure(partial(plot_sobol, found, name), caption.format(latent_name(found, name)), _RANKING)
        for name in parameters
    )
    if (found.sobol["lower"] < -0.001).any():
        yield page.paragraph(
            "An index includes what is shared with correlated components. One that offsets them is negative."
        )


def _stand_ins(found: "Discovery") -> Iterator[Markup]:
    assert found.model is not None
    pairs = found.model.stand_ins()
    pairs = pairs[pairs["input"].isin(found.equation.inputs)]
    if len(pairs):
        yield page.paragraph(
            "These inputs of the equation are so like others that the data can hardly tell which one acts."
        )
        yield page.bullets(
            f"{name}: {', '.join(group['stand_in'])}" for name, group in pairs.groupby("input", sort=False)
        )


def _component_panels(found: "Discovery", parameter: str, components: list["Component"]) -> Iterator[Markup]:
    formula_of = {
        search.inputs: search.formulas[0] for search in found.distilled if search.parameter == parameter
    }
    panels, omitted = [], []
    for rank, component in enumerate(components):
        if rank < _ALWAYS_DRAWN or component.inputs in formula_of:
            panels.append(_component_panel(found, component, formula_of.get(component.inputs)))
        else:
            omitted.append(" × ".join(component.inputs))
    yield page.grid(panels)
    if omitted:
        yield page.paragraph(f"Not drawn, and given no formula: {', '.join(omitted)}.")


def _component_panel(found: "Discovery", component: "Component", formula: Expression | None) -> Markup:
    caption = f"Sobol index {component.index:.3f}.".replace("-", "−")
    if len(component.inputs) > 2:
        caption += f" With {', '.join(component.inputs[2:])} at the upper quartile."
    if formula is not None:
        caption += f" Formula: {formula}"
    return page.figure(partial(plot_component, found, component), caption, _PANEL)


def _constants_section(found: "Discovery") -> Markup:
    tables = []
    for name, constants in found.constants.groupby("parameter", sort=False):
        rows = [
            (
                f"{value:.{significant_digits(value, error)}g}".replace("-", "−"),
                f"{error:.2g}".replace("-", "−"),
            )
            for value, error in zip(constants["value"], constants["standard_error"], strict=True)
        ]
        tables.append(page.table(pd.DataFrame(rows, columns=[f"in {name}", "standard error"])))
    return page.section("Constants", page.paragraph("In the order of the equation."), page.grid(tables))


def _front_section(found: "Discovery") -> Iterator[Markup]:
    if len(found.front) < 2:
        return
    columns = ["complexity", "constants", "held_out_nll", "weight", "status"]
    table = found.candidates[columns].round({"weight": 3})
    if any(entry.model for entry in found.front):
        table["named model"] = found.candidates["named_model"]
    table = table.rename(columns={"complexity": "symbols", "held_out_nll": "held-out NLL"})
    equations = [
        page.details(
            "chosen" if index == found.chosen else "show", Markup().join(equation_blocks(found, index))
        )
        for index in range(len(found.front))
    ]
    table["equation"] = pd.Series(equations, dtype=object)
    caption = "Fit against length. Lower is better."
    plot = [page.figure(partial(plot_front, found), caption)] if found.held_out else []
    yield page.section("Shorter and longer equations", *plot, page.table(table))


def _scores_section(scores: "Scores") -> Markup:
    plots = [page.figure(partial(plot_pit, scores), "Flat if the predicted distributions are right.", _PANEL)]
    if scores.reliability:
        plots.append(page.figure(partial(plot_reliability, scores), "On the diagonal if reliable.", _PANEL))
    plots += [
        page.figure(partial(plot_bias, scores, name), f"Bias of the {name}. Grey cells have no rows.", _PANEL)
        for name in scores.bias
    ]
    table = scores.table.dropna(axis=1, how="all").rename_axis("score").reset_index()
    return page.section(f"Scores on {scores.how}", page.table(table), page.grid(plots))


def _likelihoods_section(found: "Discovery") -> Iterator[Markup]:
    if found.model and len(table := found.model.comparison()):
        table = table.assign(chosen=table["chosen"].map({True: "yes", False: ""}))
        table = table.rename(columns={"score": "held-out NLL", "standard_error": "standard error of the gap"})
        yield page.section("Likelihoods that were compared", page.table(table))


def _notes_section(found: "Discovery") -> Iterator[Markup]:
    if found.notes:
        yield page.section("Notes on the data", page.bullets(found.notes))


def rerun_section(found: "Discovery", command: str | None) -> list[Markup]:
    """Return the section with the command, or else the call, and any steps of refinement."""
    lines = [command] if command else _discover_call(found)
    lines += [f"found = found.refine({_keywords(step)})" for step in found.steps]
    if not lines:
        return []
    caveat = [] if command else [page.paragraph("Add max_constants, if you changed it.")]
    return [page.section("To run it again", page.code("\n".join(lines)), *caveat)]


def _discover_call(found: "Discovery") -> list[str]:
    if found.model is None or found.training is None:
        return []
    settings = {
        "target": found.target,
        **found.model.get_params(),
        "priors": [str(prior) for prior in found.model.priors],
        "engine": found.engines[0] if len(found.engines) == 1 else "auto",
        "effort": found.effort,
        "catalogue": found.catalogue,
        "validation": found.training.validation,
        "weights": found.training.weights,
    }
    if found.operators != OPERATORS:
        settings["operators"] = sorted(found.operators)
    settings["inputs"] = list(found.schema.sources)
    return [f"found = eqdisc.discover(table, {_keywords(settings)})"]


def _keywords(settings: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())
