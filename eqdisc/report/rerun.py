"""How to make a result again."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from eqdisc.formulas.operators import OPERATORS
from eqdisc.report import page

if TYPE_CHECKING:
    from eqdisc.discovery import Discovery


def rerun(found: "Discovery", command: str | None) -> list[Markup]:
    """Return the section with the command, or else the call, and any steps of refinement."""
    lines = [command] if command else _call(found)
    lines += [f"found = found.refine({_arguments(step)})" for step in found.steps]
    if not lines:
        return []
    caveat = [] if command else [page.paragraph("Add max_constants, if you changed it.")]
    return [page.section("To run it again", page.code("\n".join(lines)), *caveat)]


def _call(found: "Discovery") -> list[str]:
    if found.model is None or found.training is None:
        return []
    settings = {
        "target": found.target,
        **found.model.get_params(),
        "priors": [str(one) for one in found.model.priors],
        "engine": found.engines[0] if len(found.engines) == 1 else "auto",
        "validation": found.training.validation,
        "weights": found.training.weights,
        **({} if found.operators == OPERATORS else {"operators": sorted(found.operators)}),
        "inputs": list(found.schema.sources),
    }
    return [f"found = eqdisc.discover(table, {_arguments(settings)})"]


def _arguments(settings: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())
