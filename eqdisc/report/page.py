"""The blocks of a report, and the one offline HTML file that holds them. Plain strings are escaped."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any

import matplotlib
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from eqdisc import storage
from eqdisc.formulas.export.typeset import html_equation
from eqdisc.formulas.expression import Digits, Expression, four_digits
from eqdisc.priors.verdicts import Verdict, as_table
from eqdisc.report.style import STYLE

_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{style}</style></head>
<body><main><h1>{title}</h1>
{body}
</main></body></html>
""")


def write_page(path: str | os.PathLike[str], title: str, blocks: Iterable[Markup]) -> None:
    """Write the page, whole or not at all."""
    storage.write_text(path, _PAGE.format(title=title, style=Markup(stylesheet()), body=_join(blocks)))


def stylesheet() -> str:
    return files("eqdisc.report").joinpath("page.css").read_text(encoding="utf-8")


def details(summary: str, content: Markup) -> Markup:
    """A block that unfolds on a click."""
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, content)


def section(title: str, *blocks: Markup) -> Markup:
    return Markup("<section><h2>{}</h2>\n{}</section>").format(title, _join(blocks))


def heading(title: str) -> Markup:
    return Markup("<h3>{}</h3>").format(title)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def lead(text: str) -> Markup:
    """The sentence to read first."""
    return Markup("<p><strong>{}</strong></p>").format(text)


def bullets(items: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(_join(Markup("<li>{}</li>").format(item) for item in items))


def code(text: str) -> Markup:
    return Markup("<pre>{}</pre>").format(text)


def grid(blocks: Iterable[Markup]) -> Markup:
    """Blocks side by side, as many as fit."""
    return Markup('<div class="grid">{}</div>').format(_join(blocks))


def table(frame: pd.DataFrame) -> Markup:
    """A table without its index. Numbers get four digits; a column of dtype object may hold blocks."""
    sides = ["right" if dtype.kind in "iuf" else "left" for dtype in frame.dtypes]

    def row(tag: str, cells: Iterable[Any]) -> Markup:
        cell = Markup('<{0} class="{1}">{2}</{0}>')
        pairs = zip(sides, cells, strict=True)
        return Markup("<tr>{}</tr>").format(
            _join(cell.format(tag, side, _format_cell(value)) for side, value in pairs)
        )

    return Markup('<div class="wide"><table><thead>{}</thead><tbody>{}</tbody></table></div>').format(
        row("th", frame.columns), _join(row("td", cells) for cells in frame.itertuples(index=False))
    )


def equation(left: str, right: Expression, digits: Digits = four_digits) -> Markup:
    return Markup(html_equation(left, right, digits))


def figure(draw: Callable[[Axes], object], caption: str, size: tuple[float, float] = (4.2, 3.0)) -> Markup:
    """The plot that `draw(ax)` makes, with a caption. `size` is in inches."""
    image = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure(figsize=size)
        ax = canvas.add_subplot()
        draw(ax)
        _set_margins(canvas, ax)
        canvas.savefig(image, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    return Markup(
        '<figure><img alt="{}" src="data:image/svg+xml;base64,{}"><figcaption>{}</figcaption></figure>'
    ).format(Markup.escape(caption).striptags(), base64.b64encode(image.getvalue()).decode(), caption)


def _set_margins(canvas: Figure, ax: Axes) -> None:
    """Leave room for the labels. Measuring them doubles a plot's time, so numbers get a fixed margin."""
    if not all(isinstance(axis.get_major_formatter(), ScalarFormatter) for axis in (ax.xaxis, ax.yaxis)):
        canvas.tight_layout(pad=0.5)
        return
    width, height = canvas.get_size_inches()
    right = 0.5 if len(canvas.axes) > 1 else 0.15
    top = 0.3 if ax.get_title() else 0.2
    canvas.subplots_adjust(0.75 / width, 0.48 / height, 1 - right / width, 1 - top / height)


def _format_cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return " × ".join(map(str, value))
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.4g}".replace("-", "−")
    return value


def _join(blocks: Iterable[Markup]) -> Markup:
    return Markup("\n").join(blocks)


def priors_section(verdicts: Sequence[Verdict]) -> list[Markup]:
    """Return how each prior was checked, after a warning for any that the data contradicts."""
    if not verdicts:
        return []
    checks = (
        as_table(verdicts)
        .drop(columns=["contradicted", "notes"])
        .rename(columns={"gp": "GP", "evidence": "nats against"})
    )
    checks["learned"] = [", ".join(verdict.learned_texts) for verdict in verdicts]
    warnings = (paragraph(verdict.warning) for verdict in verdicts if verdict.contradicted)
    notes = [bullets(verdict.notes) for verdict in verdicts if verdict.notes]
    return [section("Priors", *warnings, table(checks.astype(object).fillna("")), *notes)]
