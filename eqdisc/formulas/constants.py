"""The fitted constants of formulas: indexing, reading, replacing and naming them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.expression import Apply, Constant, Expression, Number, map_leaves, occurrences, operands


def index_constants(expressions: Iterable[Expression]) -> tuple[list[int], list[Constant]]:
    """Return for each occurrence of a fitted constant its index, and the distinct constants."""
    indices: list[int] = []
    distinct: list[Constant] = []
    by_name: dict[str, int] = {}
    for expression in expressions:
        for node in occurrences(expression):
            index = len(distinct) if node.name is None else by_name.setdefault(node.name, len(distinct))
            if index == len(distinct):
                distinct.append(node)
            indices.append(index)
    return indices, distinct


def occurrence_indices(expressions: Sequence[Expression]) -> list[list[int]]:
    """Return the index of each occurrence of a fitted constant, tree by tree."""
    indices = iter(index_constants(expressions)[0])
    return [[next(indices) for _ in occurrences(expression)] for expression in expressions]


def constants(*expressions: Expression) -> Array:
    """Return the values of the distinct fitted constants, from left to right."""
    return np.array([constant.value for constant in index_constants(expressions)[1]], dtype=float)


def with_constants(expressions: Sequence[Expression], values: Array) -> tuple[Expression, ...]:
    """Return the trees with new values for their fitted constants, in the order of `constants`."""
    indices, distinct = index_constants(expressions)
    floats = np.asarray(values, dtype=float).tolist()
    return _with_leaves(expressions, (Constant(floats[index], distinct[index].name) for index in indices))


def name_constants(expressions: Sequence[Expression]) -> tuple[Expression, ...]:
    """Call the unnamed constants c1, c2, … from left to right."""
    indices, distinct = index_constants(expressions)
    taken = {constant.name for constant in distinct}
    if None not in taken:
        return tuple(expressions)
    unused = (name for number in range(1, 2 * len(distinct) + 1) if (name := f"c{number}") not in taken)
    named = [Constant(constant.value, constant.name or next(unused)) for constant in distinct]
    return _with_leaves(expressions, (named[index] for index in indices))


def _with_leaves(expressions: Sequence[Expression], leaves: Iterator[Constant]) -> tuple[Expression, ...]:
    """Return the trees with other constants. Their shape stays, so nothing needs to be gathered again."""

    def rebuild(node: Expression) -> Expression:
        if isinstance(node, Apply) and node.occurrences:
            return Apply(node.operator, tuple([rebuild(argument) for argument in node.arguments]))
        return next(leaves) if isinstance(node, Constant) else node

    return tuple(map(rebuild, expressions))


def replace_constants(expressions: Sequence[Expression], new: Sequence[Expression]) -> tuple[Expression, ...]:
    """Return the trees with each distinct fitted constant replaced by its entry of `new`."""
    indices = iter(index_constants(expressions)[0])
    return tuple(
        map_leaves(expression, lambda leaf: new[next(indices)] if isinstance(leaf, Constant) else leaf)
        for expression in expressions
    )


def freeze_constants(expression: Expression) -> Expression:
    """Return the tree with its fitted constants as fixed numbers."""
    return map_leaves(expression, lambda leaf: Number(leaf.value) if isinstance(leaf, Constant) else leaf)


def untie_constants(expression: Expression) -> Expression:
    """Return the tree with its constants' names, and so the ties between them, taken off."""
    return map_leaves(expression, lambda leaf: Constant(leaf.value) if isinstance(leaf, Constant) else leaf)


def constant_indices(expressions: Sequence[Expression]) -> list[Array]:
    """Return for each tree the indices of its distinct constants among `constants(*expressions)`."""
    return [np.array(list(dict.fromkeys(indices)), dtype=int) for indices in occurrence_indices(expressions)]


def coefficient_mask(expressions: Sequence[Expression]) -> Array:
    """Mark the constants in which the formulas are linear: the first bare factor of each term."""
    indices, distinct = index_constants(expressions)
    is_coefficient = []
    for term in (term for expression in expressions for term in operands(expression, "add")):
        leads = isinstance(operands(term, "mul")[0], Constant)
        is_coefficient += [leads and position == 0 for position in range(len(occurrences(term)))]
    linear = np.ones(len(distinct), dtype=bool)
    linear[[index for index, marked in zip(indices, is_coefficient, strict=True) if not marked]] = False
    return linear
