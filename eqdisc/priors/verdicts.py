"""How each prior was checked, and what the data says of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from eqdisc.priors.base import Prior


@dataclass(frozen=True)
class Verdict:
    """The record of one prior.

    Attributes:
        check: What was measured, in words.
        gp, equation: The figure for each: as a rule the worst violation, as a share of the function's scale.
        evidence: The log Bayes factor against the prior, in nats. Negative values favour it.
        contradicted: Whether that evidence is strong.
        learned: The prior's unknown numbers, each with its value and standard error.
        notes: What else was assumed or found, in words.
    """

    prior: Prior
    check: str
    gp: float | None = None
    equation: float | None = None
    evidence: float | None = None
    contradicted: bool = False
    learned: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def warning(self) -> str:
        return (
            f"The data contradicts {self.prior}: the GP's log evidence is {self.evidence:,.1f} nats higher "
            "without it. It is imposed all the same."
        )

    @property
    def learned_texts(self) -> list[str]:
        return [f"{name} = {value:.6g} ± {error:.2g}" for name, (value, error) in self.learned.items()]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "prior": self.prior.to_json()}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "Verdict":
        figures = (
            None if state[key] is None else float(state[key]) for key in ("gp", "equation", "evidence")
        )
        learned = {name: (float(value), float(error)) for name, (value, error) in state["learned"].items()}
        gp, equation, evidence = figures
        prior = Prior.from_json(state["prior"])
        check, notes = str(state["check"]), tuple(map(str, state.get("notes", ())))
        return cls(prior, check, gp, equation, evidence, bool(state["contradicted"]), learned, notes)


def as_table(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """Return one row for each prior, with the fields of `Verdict` as columns and the prior as text."""
    rows = [{**vars(one), "prior": str(one.prior)} for one in verdicts]
    return pd.DataFrame(rows, columns=list(Verdict.__annotations__))


def in_words(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """Yield the lines of a summary."""
    if verdicts:
        yield "Priors"
    for one in verdicts:
        named = {"GP": one.gp, "equation": one.equation}
        figures = ", ".join(f"{name} {value:.2g}" for name, value in named.items() if value is not None)
        yield f"  {one.prior}"
        yield f"    {one.check}{': ' * bool(figures)}{figures}"
        yield from (f"    learned {text}" for text in one.learned_texts)
        yield from (f"    {note}" for note in one.notes)
    yield from (one.warning for one in verdicts if one.contradicted)
