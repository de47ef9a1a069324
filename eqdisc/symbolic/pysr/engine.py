"""PySR as a search engine."""

import logging
from pathlib import Path
from typing import Any, Self

import numpy as np

from eqdisc import progress
from eqdisc.errors import EngineError
from eqdisc.symbolic.engine import Candidate, Engine, SearchTarget, ranked
from eqdisc.symbolic.evaluation import evaluate
from eqdisc.symbolic.expression import Constant, Expression, Variable, add, is_call, operands, variables
from eqdisc.symbolic.operators import OPERATORS
from eqdisc.symbolic.printing import split_sign
from eqdisc.symbolic.pysr.environment import chosen_python, launch
from eqdisc.symbolic.pysr.reading import read_formula
from eqdisc.symbolic.pysr.worker import Worker

log = logging.getLogger(__name__)

# The budget is counted in evaluations, so that a seed gives the same result on a busy machine. This many
# take about a second on one core.
EVALUATIONS_PER_SECOND = 25_000
# The clock ends a search only when the machine is this many times slower than that.
SLOWEST = 4
# Julia compiles the search for each new set of operators, which no budget should count.
COMPILE_SECONDS = 240.0
# Evolution is slow to find an offset as large as this many standard deviations, as in kelvins or pascals.
FAR_FROM_ZERO = 8.0

_BINARY = {"/": "/", "pow": "^"}
_UNARY = {
    "hinge": "relu",
    **{name: name for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "atan", "abs")},
}
# Each operator slows evolution, and these add little beside tanh and the hinge.
_ONLY_WHEN_CHOSEN = {"atan", "abs"}


class PySREngine(Engine):
    """Evolves formulas in one worker process, which starts and compiles as soon as the engine is entered."""

    name = "pysr"

    def __init__(self, python: Path | None = None, start_seconds: float = COMPILE_SECONDS) -> None:
        self._python, self._start_seconds = python or chosen_python(), start_seconds
        self._worker: Worker | None = None
        self._warm = False

    @classmethod
    def missing(cls) -> str | None:
        return None if chosen_python() else "PySR is not set up. Run `eqdisc setup-pysr` to search with it."

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._worker:
            self._worker.close()

    def search(self, target: SearchTarget) -> list[Candidate]:
        inputs = _standardised(target)
        request = _request(target, inputs)
        try:
            front = self._ask(request)
        except EngineError as error:
            if not self._warm:
                raise
            log.warning(f"{error} Starting it again.")
            self._start()
            front = self._ask(request)
        shapes = [shape for text in front if (shape := read_formula(text, inputs)) and variables(shape)]
        return ranked(target.candidate(_with_amplitudes(shape, target), self.name) for shape in shapes)

    def _start(self) -> None:
        if self._python is None:
            raise EngineError(self.missing())
        self._worker, self._warm = Worker(*launch(self._python)), False
        x = np.linspace(1, 2, 20)
        practice = SearchTarget(("x", "z"), np.c_[x, x**2], np.sin(9 * x), x / 100, seconds=0.1)
        self._worker.send(_request(practice, _standardised(practice)))

    def _ask(self, request: dict[str, Any]) -> list[str]:
        if self._worker is None or not self._worker.running:
            raise EngineError("PySR is not running. Run `eqdisc setup-pysr`, or choose the builtin engine.")
        if not self._warm:
            with progress.step("Waiting for PySR to start"):
                self._worker.receive(self._start_seconds)
            self._warm = True
        self._worker.send(request)
        return self._worker.receive(request["seconds"] + COMPILE_SECONDS)


def _standardised(target: SearchTarget) -> dict[str, Expression]:
    """What PySR knows as x0, x1, …: the inputs on the scale of its random constants, whatever their units."""
    inputs: dict[str, Expression] = {}
    for j, (name, column) in enumerate(target.columns.items()):
        centre, spread = float(column.mean()), float(column.std()) or 1.0
        moved = Variable(name) + Constant(-centre) if abs(centre) > FAR_FROM_ZERO * spread else Variable(name)
        inputs[f"x{j}"] = Constant(1 / spread) * moved
    return inputs


def _request(target: SearchTarget, inputs: dict[str, Expression]) -> dict[str, Any]:
    allowed = OPERATORS - _ONLY_WHEN_CHOSEN if target.operators == OPERATORS else target.operators
    return {
        "X": np.column_stack([evaluate(tree, target.columns) for tree in inputs.values()]).tolist(),
        "y": target.whiten(target.values).tolist(),
        "weights": (target.sd.min() / target.sd).tolist(),
        "free": target.free_directions.T.tolist(),
        "binary": ["+", "-", "*", *(theirs for ours, theirs in _BINARY.items() if ours in allowed)],
        "unary": ["square", *(theirs for ours, theirs in _UNARY.items() if ours in allowed)],
        "evaluations": round(EVALUATIONS_PER_SECOND * target.seconds),
        "seconds": SLOWEST * float(target.seconds),
        "seed": int(target.seed) % 2**32,
    }


def _with_amplitudes(formula: Expression, target: SearchTarget) -> Expression:
    """Put back the factor of each term, which the objective solves for."""
    terms = [term for term in _terms(formula) if variables(term) or target.modulo is None]
    with np.errstate(all="ignore"):
        shapes = target.whiten(np.array([evaluate(term, target.columns) for term in terms]))
        sizes = np.linalg.norm(shapes, axis=1) + np.finfo(float).tiny
    if not np.isfinite(sizes).all():
        return formula
    amplitudes = np.linalg.lstsq(shapes.T / sizes, target.whiten(target.values), rcond=1e-6)[0] / sizes
    return add(*(Constant(float(a)) * term for a, term in zip(amplitudes, terms, strict=True)))


def _terms(formula: Expression) -> list[Expression]:
    """The terms of a sum, without their signs, and with those of a subtracted sum."""
    unsigned = [split_sign(term)[1] for term in operands(formula, "add")]
    return [part for term in unsigned for part in (_terms(term) if is_call(term, "add") else [term])]
