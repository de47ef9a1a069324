"""From each component of the GP to a few formulas for it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.data import Schema
from eqdisc.discovery.fitting.problem import IRLSProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.search.targets import Searchable, component_target, spline_basis
from eqdisc.formulas import serialise
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Expression
from eqdisc.likelihoods import Likelihood
from eqdisc.parallel import cluster
from eqdisc.symbolic.effort import EFFORTS
from eqdisc.symbolic.engine import Candidate, Engine, Searcher, SearchTarget
from eqdisc.symbolic.evidence import shortlist
from eqdisc.symbolic.search import search

# The budget of an engine such as PySR, for one component and for a joint search, at the normal effort.
_COMPONENT_SECONDS, _JOINT_SECONDS = 4.0, 15.0
# Rows that are enough to place a component's points.
_ROWS = 20_000
# An equation that can be read has room for no more components than this.
_MAX_COMPONENTS = 30
# In nats. A component that is worth less cannot pay for the shortest term.
_MIN_WORTH = 4.0
# Bounds rows × inputs³ in the test of triples, and so its time, to a fraction of a second.
_TRIPLE_WORK, _TRIPLE_ROWS = 4e9, (2000, 20_000)
_MAX_TRIPLES = 5
# In nats: about what a product of three costs to write, apart from naming its inputs.
_TRIPLE_LENGTH = 10.0

Curve = Callable[[Array], Array]


@dataclass(frozen=True)
class Distilled:
    """Formulas for one component, best first. They match it up to parts of lower order."""

    parameter: str
    inputs: tuple[str, ...]
    formulas: tuple[Expression, ...]
    engine: str

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "formulas": list(map(serialise.to_json, self.formulas))}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Distilled":
        formulas = tuple(map(serialise.from_json, state["formulas"]))
        return cls(state["parameter"], tuple(state["inputs"]), formulas, state["engine"])


def searcher(engines: Sequence[Engine], operators: frozenset[str], seed: int, effort: str) -> Searcher:
    """Return the search that gives each target to all the engines, under the user's settings."""
    return partial(_search, engines, operators, seed, EFFORTS[effort])


def _search(
    engines: Sequence[Engine], operators: frozenset[str], seed: int, effort: float, target: SearchTarget
) -> list[Candidate]:
    seconds = effort * (_JOINT_SECONDS if target.noisy else _COMPONENT_SECONDS)
    return search(engines, replace(target, operators=operators, seed=seed, seconds=seconds, effort=effort))


def numeric_inputs(schema: Schema) -> list[str]:
    return [column.name for column in schema.columns if column.categories is None]


def search_components(
    components: Iterable[Searchable],
    schema: Schema,
    likelihood: Likelihood,
    rows: Rows,
    irls: IRLSProblem,
    search: Searcher,
) -> list[Distilled]:
    """Search each component of up to three numeric inputs that is worth a term, the highest order first."""
    numeric = set(numeric_inputs(schema))
    searchable = [c for c in components if set(c.inputs) <= numeric and len(c.inputs) <= 3]
    targets = _worthwhile_targets(searchable, likelihood, rows, irls)
    remainders: dict[tuple[str, ...], list[Curve]] = {}
    distilled = []
    with progress.step("Searching for formulas", total=len(targets)) as advance:
        # The searches of one order are independent, but a curve must wait for what the pairs leave to it.
        for order in 3, 2, 1:
            batch = [(parameter, target) for parameter, target in targets if len(target.inputs) == order]
            tasks = [_versions(target, remainders.get((name, *target.inputs), [])) for name, target in batch]
            results = cluster.parallel_map(partial(_shortlists, search), tasks)
            for (parameter, target), best in zip(batch, results, strict=True):
                if best and order == 2:
                    for name, curve in _remainders(target, best[0].expression).items():
                        remainders.setdefault((parameter, name), []).append(curve)
                if best:
                    formulas = tuple(dict.fromkeys(candidate.expression for candidate in best))
                    distilled.append(Distilled(parameter, target.inputs, formulas, best[0].engine))
                advance()
    return distilled


def _worthwhile_targets(
    components: Sequence[Searchable], likelihood: Likelihood, rows: Rows, irls: IRLSProblem
) -> list[tuple[str, SearchTarget]]:
    """Return each component's parameter and target, by its worth in nats: information · variance / 2."""
    weights = {parameter.name: w for parameter, w in zip(likelihood.parameters, irls.weights, strict=True)}
    index, sample, ranked = rows.sample_index(_ROWS), rows.sample(_ROWS), []
    for component in components:
        information = weights[component.parameter].sum()
        target = component_target(component, sample, weights[component.parameter][index], information)
        if (worth := information * float(np.var(target.values)) / 2) > _MIN_WORTH:
            ranked.append((worth, component.parameter, target))
    ranked.sort(key=lambda entry: -entry[0])
    return [(parameter, target) for _, parameter, target in ranked[:_MAX_COMPONENTS]]


def _remainders(target: SearchTarget, formula: Expression) -> dict[str, Curve]:
    """Return the main effects that a pair's formula leaves for each of its inputs to make up."""
    blocks = [spline_basis(column, column) for column in target.points.T]
    residual = (target.values - evaluate(formula, target.columns)) / target.sd
    solution = np.linalg.lstsq(np.hstack(blocks) / target.sd[:, None], residual, rcond=1e-10)[0]
    weights = np.split(solution, [blocks[0].shape[1]])
    return {
        name: partial(_spline, x, w) for (name, x), w in zip(target.columns.items(), weights, strict=True)
    }


def _spline(sample: Array, weights: Array, x: Array) -> Array:
    return spline_basis(sample, x) @ weights


def _versions(target: SearchTarget, remainders: Sequence[Curve]) -> list[SearchTarget]:
    """Which of the pairs will stay is not yet known, so a curve is searched with their share and without."""
    extra = sum((curve(target.points[:, 0]) for curve in remainders), np.zeros(len(target.sd)))
    matters = np.mean(target.whiten(extra) ** 2) > 1
    return [target, replace(target, values=target.values + extra)] if matters else [target]


def _shortlists(search: Searcher, targets: Sequence[SearchTarget]) -> list[Candidate]:
    return [candidate for target in targets for candidate in shortlist(search(target))]


def strong_triples(rows: Rows, inputs: Sequence[str], gradient: Array) -> list[tuple[str, ...]]:
    """Find three inputs that act together, although no one or two of them show it.

    By the score test, the product p of three centred inputs would gain (Σ g·p)² / (2 Σ g²·p²) nats.

    Args:
        inputs: The numeric inputs, most promising first. Only the first hundred or so are tried.
        gradient: g, that of the log-likelihood in each row's latent.
    """
    inputs = inputs[: int((_TRIPLE_WORK / _TRIPLE_ROWS[0]) ** (1 / 3))]
    if len(inputs) < 3:
        return []
    index = rows.sample_index(int(np.clip(_TRIPLE_WORK / len(inputs) ** 3, *_TRIPLE_ROWS)))
    z = np.array([rows.columns[name][index] for name in inputs])
    z = ((z - z.mean(axis=1, keepdims=True)) / (z.std(axis=1, keepdims=True) + 1e-300)).astype(np.float32)
    g = (gradient[index] / (gradient[index].std() + 1e-300)).astype(np.float32)
    squares, triples = z * z, []
    for i in range(len(inputs) - 2):
        later = slice(i + 1, None)
        score = (z[later] * (g * z[i])) @ z[later].T
        variance = (squares[later] * (g * z[i]) ** 2) @ squares[later].T
        gains = np.triu(score**2 / (2 * variance + 1e-30), 1)
        for j, k in np.argwhere(gains > _TRIPLE_LENGTH + 3 * math.log(len(inputs)) - math.log(6)):
            triples.append((gains[j, k], (inputs[i], inputs[i + 1 + j], inputs[i + 1 + k])))
    return [triple for _, triple in sorted(triples, reverse=True)[:_MAX_TRIPLES]]
