"""A result in words, and as plain data."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from eqdisc.progress import printable

if TYPE_CHECKING:
    from eqdisc.discovery.result import Discovery

_SHOWN_COMPONENTS = 6
# A rival equation with less of the weight than this is not worth a reader's time.
_RIVAL_WEIGHT = 0.1


def _components(found: "Discovery") -> list[str]:
    lines = []
    for parameter in found.model.likelihood_.parameters if found.model else ():
        ranked = found.sobol[found.sobol["parameter"] == parameter.name]
        for row in ranked.head(_SHOWN_COMPONENTS).to_dict("records"):
            interval = f"{row['index']:6.3f}  [{row['lower']:.3f}, {row['upper']:.3f}]"
            lines.append(f"  {parameter.name:<10}{interval}  {' × '.join(row['inputs'])}")
        if len(ranked) > _SHOWN_COMPONENTS:
            lines.append(f"  {parameter.name:<10}and {len(ranked) - _SHOWN_COMPONENTS} smaller")
    return ["Components, by Sobol index with 95% interval", *lines, ""] if lines else []


def summary(found: "Discovery") -> str:
    """Return the ranked components, the equation and its score."""
    width = max(map(len, found.texts))
    origin = f"by {' and '.join(found.engines)}" if found.engines else "fitted"
    lines = [
        *_components(found),
        f"{found.target} ~ {found.likelihood}, {origin} on {found.rows:,} rows",
        *(f"  {name:<{width}} = {text}" for name, text in found.texts.items()),
    ]
    rivals = found.candidates.query(f"not chosen and weight >= {_RIVAL_WEIGHT}")
    if len(rivals):
        lines += ["", "The data does not rule out"]
        lines += [f"  {row.equation}  (weight {row.weight:.2f})" for row in rivals.itertuples()]
    if score := found.held_out:
        named = {"equation": score.equation, "GP": score.gp, "constant": score.constant}
        figures = ", ".join(f"{name} {value:.4f}" for name, value in named.items() if value is not None)
        lines += ["", f"Mean negative log-likelihood on {score.how}: {figures}."]
        if score.kept is not None:
            lines.append(f"The equation keeps {score.kept:.1%} of the GP's gain over a constant.")
    if found.dispersion > 1:
        lines.append(f"Similar rows have similar errors, so {found.dispersion:.1f} rows count as one.")
    return printable("\n".join(lines))


def to_dict(found: "Discovery") -> dict[str, Any]:
    """Return what `summary` says and more, ready for JSON."""

    def records(table: Any) -> list[dict[str, Any]]:
        return table.astype(object).where(table.notna(), None).to_dict("records")

    return {
        "target": found.target,
        "rows": found.rows,
        "likelihood": found.likelihood,
        "engines": list(found.engines),
        "equations": {name: found.texts[name] for name in found.equation.values},
        "mean": str(found.equation.mean),
        "constants": records(found.constants),
        "sobol": [{**row, "inputs": list(row["inputs"])} for row in records(found.sobol)],
        "held_out": found.held_out and {**asdict(found.held_out), "kept": found.held_out.kept},
        "dispersion": found.dispersion,
        "candidates": records(found.candidates),
        "notes": list(found.notes),
    }
