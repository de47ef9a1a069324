"""Random laws of four to six terms among 30 inputs, and how often just the true terms come back."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.recovery import exact_case, holds_the_law, measure, rate
from eqdisc.formulas.constants import untie_constants
from eqdisc.formulas.expression import Constant, Expression, Variable, add, call, operands, variables
from eqdisc.formulas.simplification import simplify

INPUTS, ROWS, NOISE = 30, 20_000, 0.5
NAMES = [f"x{index}" for index in range(INPUTS)]
# Each takes two inputs and a way to draw a constant from a range.
SHAPES = [
    lambda x, y, draw: x,
    lambda x, y, draw: x**2,
    lambda x, y, draw: x**3,
    lambda x, y, draw: call("sin", draw(2.5, 5) * x),
    lambda x, y, draw: call("cos", draw(2.5, 5) * x),
    lambda x, y, draw: call("exp", draw(1, 2) * x),
    lambda x, y, draw: 1 / (x + draw(1.2, 1.6)),
    lambda x, y, draw: call("log", x + draw(1.1, 1.4)),
    lambda x, y, draw: call("tanh", draw(2.5, 5) * x),
    lambda x, y, draw: call("exp", draw(-8, -4) * x**2),
    lambda x, y, draw: x * y,
    lambda x, y, draw: x * y,
    lambda x, y, draw: y * call("sin", draw(2.5, 5) * x),
]


def random_law(seed: int, correlation: float = 0.0) -> tuple[Expression, pd.DataFrame]:
    """Return a law and its noisy table. Inputs are uniform on [−1, 1], from equally correlated normals."""
    rng = np.random.default_rng(seed)
    inputs = [Variable(name) for name in rng.permutation(NAMES)[: rng.integers(4, 7) + 2].tolist()]

    def draw(low: float, high: float) -> Constant:
        return Constant(float(rng.uniform(low, high)))

    terms = []
    for x in inputs[2:]:
        # A product's second input may also act alone.
        y = rng.choice(
            [
                other
                for other in inputs
                if other != x and {x.name, other.name} not in map(set, map(variables, terms))
            ]
        )
        terms.append(
            draw(0.7, 2) * float(rng.choice([-1, 1])) * SHAPES[rng.integers(len(SHAPES))](x, y, draw)
        )
    law = simplify(add(*terms))
    normal = np.sqrt(correlation) * rng.normal(size=(ROWS, 1)) + np.sqrt(1 - correlation) * rng.normal(
        size=(ROWS, INPUTS)
    )
    table = pd.DataFrame(2 * ndtr(normal) - 1, columns=NAMES)
    return law, table.assign(y=exact_case(law, table).truth + rng.normal(0, NOISE, ROWS))


def holds_the_terms(found: Expression, law: Expression, table: pd.DataFrame) -> bool:
    """Tell whether the formula holds the law, once it has an offset and each term a factor of its own."""
    free = add(Constant(0.0), *(Constant(1.0) * term for term in operands(untie_constants(found), "add")))
    return holds_the_law(free, exact_case(law, table))


def has_just_these_terms(found: Expression, law: Expression, table: pd.DataFrame) -> bool:
    """Tell whether the formula has the law's terms and no others, an offset aside."""

    def inputs_by_term(formula: Expression) -> list[list[str]]:
        return sorted(sorted(names) for names in map(variables, operands(formula, "add")) if names)

    return inputs_by_term(found) == inputs_by_term(law) and holds_the_terms(found, law, table)


def recovery(seeds: Iterable[int], correlation: float = 0.0, **options) -> None:
    cases = (exact_case(*random_law(seed, correlation), f"seed {seed}") for seed in seeds)
    outcomes = measure(f"Wide laws, correlation {correlation}", cases, **options)
    hits = [bool(o.formula) and has_just_these_terms(o.formula, o.case.law, o.case.table) for o in outcomes]
    print(f"  Just its terms, an offset aside: {rate(hits)}")


def run(data: Path | None) -> None:
    for correlation in (0.0, 0.7):
        recovery(range(100, 120), correlation)
