"""A result in words, and as plain data."""

from collections.abc import Iterator
from dataclasses import asdict
from html import escape
from typing import Any

import pandas as pd

from eqdisc.data.vertical import VerticalInput
from eqdisc.discovery.result.findings import Findings
from eqdisc.discovery.result.text import constant_digits, formulas, significant_digits
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.export.typeset import html_equation
from eqdisc.formulas.expression import variables
from eqdisc.names import listed
from eqdisc.priors.verdicts import in_words
from eqdisc.progress import printable

_SHOWN_COMPONENTS = 6
# Independent inputs share less than this by chance, in all but small tables.
_NOTABLE_SHARE = 0.02
# A rival equation with less of the weight than this is not worth a reader's time.
_RIVAL_WEIGHT = 0.1


def _components(result: Findings) -> Iterator[str]:
    if not result.model or result.sobol.empty:
        return
    show_shared = bool((result.sobol["shared"].abs() > _NOTABLE_SHARE).any())
    title = "Components, by Sobol index with 95% interval"
    yield f"{title}, and the part shared with correlated ones" if show_shared else title
    for parameter in result.model.likelihood_.parameters:
        ranked = result.sobol[result.sobol["parameter"] == parameter.name]
        for row in ranked.head(_SHOWN_COMPONENTS).to_dict("records"):
            figures = f"{row['index']:6.3f}  [{row['lower']:.3f}, {row['upper']:.3f}]"
            if show_shared:
                figures += f"  {row['shared']:6.3f}"
            yield f"  {parameter.name:<10}{figures}  {' × '.join(row['inputs'])}"
        if len(ranked) > _SHOWN_COMPONENTS:
            yield f"  {parameter.name:<10}and {len(ranked) - _SHOWN_COMPONENTS} smaller"


def _families(result: Findings) -> Iterator[str]:
    if result.model and len(families := result.model.comparison()):
        yield "Likelihoods of the GP, by held-out negative log-likelihood"
        yield from (f"  {row.score:9.4f}  {row.likelihood}" for row in families.itertuples())
    if result.model and result.model.likelihood_.name != result.likelihood:
        yield f"The GP is {result.model.likelihood_.name}, but {result.likelihood} suits the equation better."


def vertical_inputs(result: Findings) -> dict[str, VerticalInput]:
    """Return the derived inputs that the equation uses."""
    return {name: vertical for name in result.equation.inputs if (vertical := result.schema[name].vertical)}


def _fitted_numbers(result: Findings) -> int:
    return len(result.constants) + sum(
        vertical.fitted_numbers for vertical in vertical_inputs(result).values()
    )


def _equation(result: Findings) -> Iterator[str]:
    width = max(map(len, result.texts))
    origin = f"by {' and '.join(result.engines)}" if result.engines else "fitted"
    yield f"{result.target} ~ {result.likelihood}, {origin} on {result.rows:,} rows"
    yield from (f"  {name:<{width}} = {text}" for name, text in result.texts.items())
    if result.likelihood == "gamma" and not variables(shape := result.equation.values["shape"]):
        yield f"The noise is {100 * float(evaluate(shape, {})) ** -0.5:.3g}% of the mean."
    if derived := vertical_inputs(result):
        yield "where"
        yield from (f"  {name} is {vertical}" for name, vertical in derived.items())
        count = len(result.constants)
        yield f"{count} constants; {_fitted_numbers(result)} fitted numbers with the weights'."


def model_constants(result: Findings) -> pd.DataFrame:
    """Return the fitted constants of the named model: name, value, standard_error, meaning."""
    meanings, constants = result.front.current.model.meanings, result.constants.drop(columns="parameter")
    own = constants[constants["name"].isin(list(meanings))]
    return own.assign(meaning=[meanings[name] for name in own["name"]])


def model_lines(result: Findings) -> Iterator[str]:
    """Yield the named model in symbols, and then each of its constants. Other equations have no lines."""
    if model := result.front.current.model:
        yield f"This is the {model.name} model, {model.formula}"
        for name, value, error, meaning in model_constants(result).itertuples(index=False):
            figure = f"  {name} = {value:.{significant_digits(value, error)}g} ± {float(f'{error:.2g}'):g}"
            yield f"{figure}, {meaning}" if meaning else figure


def _rivals(result: Findings) -> Iterator[str]:
    if len(rivals := result.candidates.query(f"not chosen and weight >= {_RIVAL_WEIGHT}")):
        yield "The data does not rule out"
        yield from (f"  {row.equation}  (weight {row.weight:.2f})" for row in rivals.itertuples())
    if result.model:
        pairs = result.model.stand_ins()
        for name, others in pairs[pairs["input"].isin(result.equation.inputs)].groupby("input", sort=False):
            yield f"{listed(list(others['stand_in']))} could stand in for {name!r}."


def _score(result: Findings) -> Iterator[str]:
    if score := result.held_out:
        named = {"equation": score.equation, "GP": score.gp, "constant": score.constant}
        figures = ", ".join(f"{name} {value:.4f}" for name, value in named.items() if value is not None)
        yield f"Mean negative log-likelihood on {score.how}: {figures}."
        if score.kept is not None:
            yield f"The equation keeps {score.kept:.1%} of the GP's gain over a constant."
    if result.dispersion > 1:
        yield f"Similar rows have similar errors, so {result.dispersion:.1f} rows count as one."


def as_text(result: Findings) -> str:
    """Return the status, the ranked components, the equation and its score."""
    priors = in_words(result.equation_verdicts)
    sections = (
        [str(result.front.current.status)],
        _components(result),
        _families(result),
        _equation(result),
        model_lines(result),
        priors,
        _rivals(result),
        _score(result),
    )
    return printable("\n\n".join(filter(None, map("\n".join, sections))))


def as_html(result: Findings) -> str:
    """Return the typeset equation for a notebook, with the summary folded beneath it."""
    entry = result.front.current
    lines = [
        html_equation(name, tree, constant_digits(entry))
        for name, tree in formulas(entry, result.target).items()
    ]
    title = escape(f"{result.target} ~ {result.likelihood}")
    model = escape(printable("\n".join(model_lines(result))))
    return (
        f"<p>{escape(str(entry.status))}</p>{''.join(lines)}{model and f'<pre>{model}</pre>'}"
        f"<details><summary>{title}</summary><pre>{escape(as_text(result))}</pre></details>"
    )


def records(table: Any) -> list[dict[str, Any]]:
    """Return a DataFrame's rows for JSON, with None for a gap."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def as_dict(result: Findings) -> dict[str, Any]:
    """Return what `as_text` says and more, ready for JSON."""
    model = result.front.current.model
    named = {"name": model.name, "formula": model.formula, "constants": records(model_constants(result))}
    return {
        "status": result.status,
        "status_reason": result.status_reason,
        "target": result.target,
        "rows": result.rows,
        "likelihood": result.likelihood,
        "engines": list(result.engines),
        "effort": result.effort,
        "named_model": named if model else None,
        "equations": {name: result.texts[name] for name in result.equation.values},
        "mean": str(result.equation.mean),
        "constants": records(result.constants),
        "features": {name: str(vertical) for name, vertical in vertical_inputs(result).items()},
        "fitted_numbers": _fitted_numbers(result),
        "likelihoods": records(result.model.comparison()) if result.model else [],
        "stand_ins": records(result.model.stand_ins()) if result.model else [],
        "sobol": [{**row, "inputs": list(row["inputs"])} for row in records(result.sobol)],
        "held_out": result.held_out and {**asdict(result.held_out), "kept": result.held_out.kept},
        "dispersion": result.dispersion,
        "candidates": records(result.candidates),
        "priors": records(result.prior_checks),
        "notes": list(result.notes),
    }
