"""How often Operon and PySR alone choose the true law, given ten times our time by the clock on all cores.

Both work in single precision and start from constants near 1, so they get columns of about that size. Operon
is also told the noise, and the offset that it adds to every formula is not held against it. Their start-up
is not counted.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from benchmarks import generated_laws, textbook
from benchmarks.recovery import Case, Outcome, holds_the_law, is_recovered, measure, rate
from benchmarks.suite.environments import python_for
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Number,
    Variable,
    add,
    operands,
    substitute,
    variables,
)
from eqdisc.formulas.parsing import parse
from eqdisc.symbolic.pysr import PySREngine
from eqdisc.symbolic.pysr.worker import Worker, chosen_python, launch_command

PEERS = ("operon", "pysr")
TIMES_OURS = 10
_SCRIPT = str(Path(__file__).with_name("peers") / "direct_search.py")
_THREADS = os.cpu_count()
# Enough for Julia to compile the search.
_GRACE_SECONDS = 600
# What single precision can fit of an exact table.
_LEAST_NOISE = 1e-6


@contextmanager
def _started(peer: str) -> Iterator[Worker]:
    if peer == "operon":
        command, environment = [str(python_for(peer)), "-P"], dict(os.environ)
    else:
        (*command, _), environment = launch_command(chosen_python())
        environment |= dict.fromkeys(["JULIA_NUM_THREADS", "PYTHON_JULIACALL_THREADS"], str(_THREADS))
    with closing(Worker([*command, _SCRIPT], environment)) as worker:
        # Julia compiles during its first search, and PySR fails if the time ends before an iteration does.
        _choice(peer, worker, generated_laws.case(0), _GRACE_SECONDS, iterations=2)
        yield worker


def _with_fitted_exponents(node: Expression) -> Expression:
    """A peer prints its fitted exponents as it does those of squares, roots and quotients."""
    match node:
        case Apply("pow", (base, Number(exponent))) if exponent % 0.5:
            return _with_fitted_exponents(base) ** Constant(exponent)
        case Apply(operator, arguments):
            return Apply(operator, tuple(map(_with_fitted_exponents, arguments)))
    return node


def _choice(peer: str, worker: Worker, case: Case, seconds: float, iterations: int = 10**6) -> Expression:
    """Return the peer's formula, in the table's units."""
    sizes = {name: float(np.median(np.abs(x[x != 0]))) for name, x in case.columns.items()}
    y = case.table.y.to_numpy()
    unit = float(np.sqrt(np.mean(y**2)))
    worker.send(
        {
            "peer": peer,
            "x": np.column_stack([x / sizes[name] for name, x in case.columns.items()]).tolist(),
            "y": (y / unit).tolist(),
            "noise": max(float(np.std(y - case.truth)) / unit, _LEAST_NOISE),
            "seconds": seconds,
            "iterations": iterations,
            "threads": _THREADS,
        }
    )
    inputs = {f"x{j}": Variable(name) / size for j, (name, size) in enumerate(sizes.items())}
    text = worker.receive(seconds + _GRACE_SECONDS)
    formula = _with_fitted_exponents(parse(text, inputs, {"square": lambda arguments: arguments[0] ** 2}))
    return add(*(unit * term for term in operands(substitute(formula, inputs), "add")))


def compare(ours: Sequence[Outcome], peers: Iterable[str] = PEERS) -> None:
    """Run each peer on the cases of our outcomes."""
    for peer in peers:
        if peer == "pysr" and (advice := PySREngine.setup_advice()):
            print(advice)
            continue
        hits, held = [], []
        with _started(peer) as worker:
            for one in ours:
                formula = _choice(peer, worker, one.case, TIMES_OURS * one.seconds)
                readings = [formula]
                if peer == "operon":
                    readings.append(add(*filter(variables, operands(formula, "add"))))
                hits.append(any(is_recovered(reading, one.case) for reading in readings))
                held.append(hits[-1] or holds_the_law(formula, one.case))
                print(f"  {'found' if hits[-1] else 'missed'} {one.case.name}: {formula}", flush=True)
        print(f"{peer}: {rate(hits)} recovered, to our {rate([one.recovered for one in ours])}")
        print(f"  With spare terms and any length allowed: {rate(held)}")


def run(data: Path | None) -> None:
    compare(measure("Textbook laws", textbook.cases()))
    compare(measure("Generated laws", generated_laws.cases(generated_laws.REPORT_SEEDS[:40])))
