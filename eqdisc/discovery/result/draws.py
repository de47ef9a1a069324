"""How often each term survives when draws from the posterior are distilled in place of its mean.

Each draw of the GP's components gets its own search. Terms are then chosen on the IRLS responses with fresh
noise added, which makes the coefficients of any set of terms a posterior draw.
"""

from collections import Counter
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.discovery.assembly.additive import suggest, term_selection
from eqdisc.discovery.assembly.distillation import in_groups
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.result.findings import Findings
from eqdisc.discovery.search.components import search_components, searcher
from eqdisc.errors import InputError
from eqdisc.formulas.constants import constants, untie_constants
from eqdisc.formulas.expression import Constant, Trees
from eqdisc.formulas.simplification import form_key, simplify
from eqdisc.gp import AdditiveGP, Component
from eqdisc.symbolic.engine import Searcher
from eqdisc.symbolic.fitting.snapping import unsnap
from eqdisc.symbolic.library import terms_of
from eqdisc.symbolic.search import open_engines

# A draw may need a few more constants than the mean did.
_SPARE_CONSTANTS = 6


@dataclass(frozen=True)
class _DrawnComponent:
    """A component whose mean is one posterior draw."""

    parameter: str
    inputs: tuple[str, ...]
    component: Component
    seed: int

    @property
    def frequencies(self) -> dict[str, list[float]]:
        return self.component.frequencies

    def predict(self, points: Array) -> tuple[Array, Array]:
        return self.component.draws(points, 1, self.seed)[0], self.component.predict(points)[1]


class _DrawDistiller:
    """Distils draws about an equation, whose own terms are always among the candidates."""

    def __init__(self, result: Findings, model: AdditiveGP, problem: FitProblem) -> None:
        self.model, self.design_effect = model, result.dispersion
        if model.schema_.transform.is_identity:
            self.equation, self.problem, self.irls = result.equation, problem, problem.irls(result.equation)
        else:
            # The terms are then those of the GP's functions of the groups, in which the equation has no say.
            irls = problem.irls_at(model.likelihood_, model.fitted_.posterior.moments(problem.rows.matrix)[0])
            self.equation = Equation(model.likelihood_, (Constant(0.0),) * len(irls.latents))
            self.problem, self.irls = problem.unconstrained(), in_groups(model, problem, irls)

    def distil(self, search: Searcher, seed: int, rng: np.random.Generator) -> Trees:
        likelihood, schema, irls = self.equation.likelihood, self.model.schema_, self.irls
        # Under another family, the GP's components are on other scales than the equation's terms.
        components = self.model.components_ if self.model.likelihood_.name == likelihood.name else []
        drawn = [_DrawnComponent(c.parameter, c.inputs, c, seed) for c in components]
        distilled = search_components(drawn, schema, likelihood, self.problem.rows, irls, search)
        searched = suggest(likelihood, [(c.parameter, c.inputs) for c in components], distilled, schema)
        trees = list(map(untie_constants, self.equation.latents))
        suggestions = [[*terms_of(tree), *formulas] for tree, formulas in zip(trees, searched, strict=True)]
        variance = np.divide(
            self.design_effect, irls.weights, out=np.zeros_like(irls.weights), where=irls.weights > 0
        )
        noisy = replace(
            irls, residuals=irls.residuals + np.sqrt(variance) * rng.standard_normal(variance.shape)
        )
        selection = term_selection(suggestions, self.problem, noisy, self.problem.table.is_safe)
        return selection.path(len(constants(*map(unsnap, trees))) + _SPARE_CONSTANTS, self.design_effect)[-1]


def term_frequencies(result: Findings, count: int, table: Any, seed: int) -> pd.DataFrame:
    """Return each term that some draw gave, on the link's scale, with the share of draws that gave it."""
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"n is {count!r}. Give a whole number of draws, such as 20.")
    if result.model is None:
        raise InputError("A formula of your own has no GP to draw from. Its errors are in `constants`.")
    problem, rng = result.training_rows(table).problem, np.random.default_rng(seed)
    counts: Counter[tuple[int, str]] = Counter()
    examples: dict[tuple[int, str], str] = {}
    with open_engines("builtin") as engines, fitting_numerics():
        distiller = _DrawDistiller(result, result.model, problem)
        search = searcher(engines, result.operators, seed, result.effort)
        with progress.step("Distilling posterior draws", total=count) as advance:
            for draw_seed in rng.integers(2**31, size=count).tolist():
                for index, tree in enumerate(distiller.distil(search, draw_seed, rng)):
                    terms = {(index, form_key(simplify(unsnap(term)))): str(term) for term in terms_of(tree)}
                    counts.update(terms.keys())
                    examples = terms | examples
                advance()
    parameters = distiller.equation.likelihood.parameters
    ranked = sorted(counts.most_common(), key=lambda item: item[0][0])
    records = [(parameters[key[0]].name, examples[key], seen / count) for key, seen in ranked]
    return pd.DataFrame(records, columns=["parameter", "term", "frequency"])
