"""What the explorer needs from a result, whether of a table or of tracks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
from markupsafe import Markup

from eqdisc.errors import InputError


@dataclass(frozen=True)
class Item:
    """One bar of the ranking: something that has a plot and a formula. `key` is the subject's own."""

    key: Any
    label: str
    size: float
    lower: float
    upper: float
    in_equation: bool


class Subject(ABC):
    """A result. Steering it gives another subject, so that undoing is going back."""

    result: Any
    title: str
    ranking: ClassVar[str]
    actions: ClassVar[tuple[str, ...]]

    @abstractmethod
    def equations(self) -> Markup: ...

    @abstractmethod
    def score(self) -> tuple[str, float]:
        """Return the name and value of a score, for which lower is better."""

    @abstractmethod
    def items(self) -> list[Item]: ...

    @abstractmethod
    def plot(self, item: Item) -> Markup: ...

    @abstractmethod
    def candidates(self, item: Item) -> list[str]: ...

    @abstractmethod
    def constants(self, item: Item) -> pd.DataFrame:
        """Return the name, value and standard_error of the constants that can be fixed."""

    @abstractmethod
    def steps(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def steered(self, item: Item, action: str, value: Any) -> Self:
        """Return the subject after one of `actions`."""

    @abstractmethod
    def write_report(self, path: Path) -> None: ...


def subject_of(result: Any, table: Any) -> Subject:
    from eqdisc.discovery import Discovery
    from eqdisc.particles import InteractionGP
    from eqdisc.report.explorer.tables import TableSubject
    from eqdisc.report.explorer.tracks import TracksSubject

    if isinstance(result, Discovery):
        return TableSubject(result.with_table(table))
    if isinstance(result, InteractionGP):
        return TracksSubject(result)
    raise InputError(
        f"A {type(result).__name__} cannot be explored. Give a result of discover or InteractionGP."
    )
