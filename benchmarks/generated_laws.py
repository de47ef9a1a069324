"""Laws that no one chose: random trees of one to four inputs at physical scales, in 300 rows at 0.5% noise.

A tree's size counts its inputs, operators and added constants, but no coefficients. Those are drawn against
the sizes of the values that they multiply, so that the terms of a sum compete and each function bends.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.recovery import Case, measure_with_and_without_catalogue, noise_sd
from benchmarks.tuning import hides_a_part
from eqdisc.formulas.evaluation import Columns, evaluate
from eqdisc.formulas.expression import Apply, Constant, Expression, Number, Variable, call, walk
from eqdisc.formulas.serialise import to_sympy

ROWS, NOISE = 300, 0.005
DEVELOPMENT_SEEDS, REPORT_SEEDS = range(1000), range(1000, 1100)
FEWEST_NODES, MOST_NODES = 4, 14
# Each operator's operands, the nodes that it takes itself, and its odds. "shift" adds a constant.
OPERATORS = {
    **dict.fromkeys("+-", (2, 1, 2)),
    **dict.fromkeys("*/", (2, 1, 4)),
    "shift": (1, 2, 4),
    "power": (1, 1, 2),
    **dict.fromkeys(["sqrt", "exp", "log"], (1, 1, 1)),
    **dict.fromkeys(["sin", "cos", "tanh"], (1, 1, 0.5)),
}
# An operator with its operands, or an input's place.
Shape = tuple
_INPUT: Shape = ()


def _log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _sign(rng: np.random.Generator, size: int | None = None):
    return rng.choice([-1.0, 1.0], size)


def _column(rng: np.random.Generator) -> np.ndarray:
    """Uniform or over one to three decades; mostly positive, else of both signs or negative."""
    signs = rng.choice(["positive", "both", "negative"], p=[0.6, 0.3, 0.1])
    if rng.random() < 0.5:
        x = rng.uniform(0 if signs == "both" else rng.uniform(0.02, 0.5), 1, ROWS)
    else:
        x = _log_uniform(rng, 10 ** -rng.uniform(1, 3), 1, ROWS)
    return _log_uniform(rng, 1e-9, 1e9) * x * {"positive": 1, "both": _sign(rng, ROWS), "negative": -1}[signs]


def _shape(rng: np.random.Generator, size: int) -> Shape:
    if size == 1:
        return _INPUT
    fitting = [name for name, (operands, own, _) in OPERATORS.items() if operands + own <= size]
    odds = np.array([OPERATORS[name][2] for name in fitting])
    name = str(rng.choice(fitting, p=odds / odds.sum()))
    operands, own, _ = OPERATORS[name]
    if operands == 1:
        return name, _shape(rng, size - own)
    left = int(rng.integers(1, size - own))
    return name, _shape(rng, left), _shape(rng, size - own - left)


def _places(shape: Shape) -> int:
    return sum(map(_places, shape[1:])) if shape else 1


def _tree(shape: Shape, names: Iterator[str], columns: Columns, rng: np.random.Generator) -> Expression:
    """Fill a shape with inputs and constants."""

    def size(node: Expression, quantile: float = 0.5):
        return np.quantile(np.abs(evaluate(node, columns)), quantile)

    def positive(node: Expression) -> Expression:
        return node * np.sign(evaluate(node, columns)[0])

    if not shape:
        return Variable(next(names))
    match shape[0], *(_tree(operand, names, columns, rng) for operand in shape[1:]):
        case "+" | "-" as sign, u, v:
            term = _log_uniform(rng, 1 / 3, 3) * size(u) / size(v) * v
            return u + term if sign == "+" else u - term
        case "*", u, v:
            return u * v
        case "/", u, v:
            return u / v
        case "shift", u:
            return u + _sign(rng) * _log_uniform(rng, 1 / 3, 3) * size(u)
        case "power", u if rng.random() < 0.75:
            return u ** float(rng.choice([2, 2, 3, -1, -2]))
        case "power", u:
            return positive(u) ** Constant(rng.uniform(-2.5, 2.5))
        case "sqrt", u:
            return call("sqrt", positive(u))
        case "log", u:
            return call("log", _log_uniform(rng, 0.1, 10) / size(u) * positive(u))
        case function, u:
            return call(function, _sign(rng) * _log_uniform(rng, 1, 10) / size(u, 1) * u)


def _has_a_root(node: Expression, columns: Columns) -> bool:
    match node:
        case Apply("mul" | "sin" | "tanh", parts) if any(_has_a_root(part, columns) for part in parts):
            return True
        case Apply("pow", (base, _)):
            return _has_a_root(base, columns)
    values = evaluate(node, columns)
    return values.min() <= 0 <= values.max()


def _has_a_pole(law: Expression, columns: Columns) -> bool:
    def is_singular(node: Expression) -> bool:
        match node:
            case Apply("pow", (base, Number(exponent) | Constant(exponent))) if exponent < 0:
                return _has_a_root(base, columns)
            case Apply("log", (argument,)):
                return _has_a_root(argument, columns)
        return False

    return any(map(is_singular, walk(law)))


@np.errstate(all="ignore")
def case(seed: int) -> Case:
    """Draw the count of inputs, the size and the kind of noise; then laws, until the rows show one whole."""
    rng = np.random.default_rng(seed)
    names = [f"x{index}" for index in range(rng.integers(1, 5))]
    size, relative = (
        int(rng.integers(max(FEWEST_NODES, 2 * len(names) - 1), MOST_NODES + 1)),
        rng.random() < 0.5,
    )
    while True:
        shape = _shape(rng, size)
        if (repeats := _places(shape) - len(names)) < 0:
            continue
        columns = {name: _column(rng) for name in names}
        places = rng.permutation([*names, *rng.choice(names, repeats)]).tolist()
        tree = _tree(shape, iter(places), columns, rng)
        law = _sign(rng) * _log_uniform(rng, 1e-9, 1e9) / np.median(np.abs(evaluate(tree, columns))) * tree
        truth = evaluate(law, columns)
        sd = noise_sd(truth, NOISE, relative)
        if (
            np.isfinite(truth / sd).all()
            and not _has_a_pole(law, columns)
            and not hides_a_part(law, columns, sd)
            # An input may cancel, as in x·z/z.
            and len(to_sympy(law).free_symbols) == len(names)
        ):
            name = f"seed {seed} ({size} nodes, {'relative' if relative else 'absolute'} noise)"
            return Case(name, pd.DataFrame(columns).assign(y=rng.normal(truth, sd)), law, truth)


def cases(seeds: Iterable[int] = REPORT_SEEDS) -> list[Case]:
    return [case(seed) for seed in seeds]


def run(data: Path | None) -> None:
    measure_with_and_without_catalogue("Generated laws", cases())
