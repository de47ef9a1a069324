"""Priors as people type them. Python's parser gives the syntax tree; nothing is ever run."""

import ast
import difflib
import re
from collections.abc import Iterable
from typing import Any

from eqdisc import priors
from eqdisc.errors import InputError
from eqdisc.priors.base import Prior

# Room for a few hundred points, and far too little to exhaust the parser.
MAX_CHARACTERS = 20_000
_WORDS = {"true": True, "false": False, "none": None}


def as_priors(given: Any) -> tuple[Prior, ...]:
    """Return the distinct priors in a list of priors and of their texts, or in just one of those."""
    if given is None:
        return ()
    distinct: list[Prior] = []
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        prior = read_prior(item) if isinstance(item, str) else item
        if not isinstance(prior, Prior):
            raise InputError(f"{item!r} is not a prior. Give a list such as [eqdisc.priors.Monotonic('x')].")
        if prior not in distinct:
            distinct.append(prior)
    return tuple(distinct)


def mentioned(priors: Iterable[Prior], columns: Iterable[str]) -> list[str]:
    """Return the columns whose names occur in the text of these priors."""
    text = " ".join(map(str, priors))
    return [name for name in columns if text and re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text)]


def read_prior(text: str) -> Prior:
    """Return the prior of a text such as "Periodic(lon, period=360)". Plain names need no quotes."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The prior has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(func=ast.Name(id=name), args=given, keywords=named):
                arguments = list(map(_literal, given))
                keywords = {str(keyword.arg): _literal(keyword.value) for keyword in named}
            case _:
                raise SyntaxError
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot read the prior {text!r}. Write it as in Python, such as Periodic(lon, period=360), with "
            "quotes around formulas and around names that are not plain words."
        ) from error
    kind = _kind(name)
    try:
        return kind(*arguments, **keywords)
    except TypeError as error:
        cause = str(error).partition("() ")[2]
        raise InputError(f"In {text!r}, {kind.__name__} {cause}. See the manual's page on priors.") from error


def _kind(name: str) -> type[Prior]:
    """Return the public prior of this name, whatever its case."""
    kinds = {
        known.casefold(): kind
        for known, kind in Prior.kinds.items()
        if known in set(priors.__all__) - {"Prior"}
    }
    if (key := name.casefold().replace("_", "")) in kinds:
        return kinds[key]
    near = difflib.get_close_matches(key, kinds) or sorted(kinds)
    raise InputError(f"There is no prior {name!r}. Try {', '.join(kinds[match].__name__ for match in near)}.")


def _literal(node: ast.expr | None) -> Any:
    """Return the value of an argument, in which a bare name is text."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Name(id=name):
            return _WORDS.get(name, name)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_literal, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_literal, keys), map(_literal, values), strict=True))
    raise SyntaxError
