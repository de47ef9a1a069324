"""Named models: the general-purpose curves of one input in `catalogue.csv`, and those that a user adds."""

import csv
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.formulas.constants import index_constants, replace_constants
from eqdisc.formulas.expression import Constant, Expression, Variable, substitute, variables
from eqdisc.formulas.parsing import parse
from eqdisc.names import unique_name

_INPUT = "x"

# Whether to use the table, or formulas by name to add to it.
CatalogueOption = bool | Mapping[str, str]


@dataclass(frozen=True)
class ModelLabel:
    """What a result says of the named model that its equation is. It is empty, and false, for none.

    Attributes:
        formula: The model in symbols, with the table's name for its input.
        meanings: What each constant means, by its name in the equation.
    """

    name: str = ""
    formula: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __bool__(self) -> bool:
        return bool(self.name)

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "ModelLabel":
        meanings = {str(name): str(meaning) for name, meaning in state["meanings"].items()}
        return cls(str(state["name"]), str(state["formula"]), meanings)


@dataclass(frozen=True)
class NamedModel:
    """A curve in the variable x, whose constants have names and start at 1.

    Attributes:
        meanings: What each constant means, by its name. For a user's model the meanings are empty texts.
        positive: The constants with whose other sign the curve is not this model.
    """

    name: str
    formula: Expression
    meanings: Mapping[str, str] = field(hash=False)
    positive: tuple[str, ...] = ()

    def admits(self, values: Array) -> bool:
        """Tell whether these values of its constants, from left to right, keep their meanings."""
        pairs = zip(index_constants([self.formula])[1], values, strict=True)
        return all(value > 0 for constant, value in pairs if constant.name in self.positive)

    def of(self, input_name: str, columns: Collection[str] = ()) -> Expression:
        """Return the formula in this input. A constant that has its name, or a column's, gains a "_"."""
        names = self._constant_names({input_name, *columns})
        renamed = [Constant(c.value, names[str(c.name)]) for c in index_constants([self.formula])[1]]
        return substitute(replace_constants([self.formula], renamed)[0], {_INPUT: Variable(input_name)})

    def label(self, input_name: str, columns: Collection[str] = ()) -> ModelLabel:
        """Return the label of the formula that `of` gives for the same arguments."""
        tree, names = self.of(input_name, columns), self._constant_names({input_name, *columns})
        symbols = [Variable(str(constant.name)) for constant in index_constants([tree])[1]]
        meanings = {names[name]: meaning for name, meaning in self.meanings.items()}
        return ModelLabel(self.name, str(replace_constants([tree], symbols)[0]), meanings)

    def _constant_names(self, columns: set[str]) -> dict[str, str]:
        names: dict[str, str] = {}
        for name in self.meanings:
            taken = {*columns, *self.meanings, *names.values()}
            names[name] = unique_name(name, taken) if name in columns else name
        return names


def catalogue_rows() -> list[dict[str, str]]:
    """Return the table as it is written: name, kind, formula, positive, meanings."""
    text = files("eqdisc.symbolic").joinpath("catalogue.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


@cache
def _standard_models() -> tuple[NamedModel, ...]:
    return tuple(
        NamedModel(
            row["name"],
            parse(row["formula"], [_INPUT]),
            dict(entry.split(": ") for entry in row["meanings"].split("; ")),
            tuple(row["positive"].split()),
        )
        for row in catalogue_rows()
    )


def choose_catalogue(option: CatalogueOption = True) -> tuple[NamedModel, ...]:
    """Return the table, none for False, or the user's models and then those of the table with other names."""
    if isinstance(option, bool | np.bool_):
        return _standard_models() if option else ()
    if not isinstance(option, Mapping):
        raise InputError(
            f"catalogue is {option!r}. Give True, False, or models to add, as in {{'mine': 'a*x/(b + x^2)'}}."
        )
    added = [_users_model(name, text) for name, text in option.items()]
    return (*added, *(model for model in _standard_models() if model.name not in option))


def _users_model(name: Any, text: Any) -> NamedModel:
    if not isinstance(name, str) or not name.strip() or not isinstance(text, str):
        raise InputError(
            f"The catalogue has {name!r}: {text!r}. Give a name and a formula as text, as in "
            "{'mine': 'a*x/(b + x^2)'}."
        )
    try:
        formula = parse(text, [_INPUT])
    except InputError as error:
        raise InputError(f"In the model {name!r}: {error}") from error
    if not variables(formula):
        raise InputError(
            f"The model {name!r} has no x. Write its input as x, whatever the column is called: every other "
            "name is a constant."
        )
    return NamedModel(name, formula, {str(constant.name): "" for constant in index_constants([formula])[1]})
