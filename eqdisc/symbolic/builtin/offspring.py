"""Making and fitting a generation of forms on all cores, with the same result on any number of them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.grammar import ANY_POWER, Grammar
from eqdisc.symbolic.builtin.mutation import mutate, new_draft
from eqdisc.symbolic.builtin.normal_form import FORM, MAX_SIZE, NODE, POOL_SIZE, normalise
from eqdisc.symbolic.fitting.compiled import (
    INSTRUCTION,
    LINK,
    OUTCOME,
    LeastSquaresData,
    forward,
    link,
    minimise,
    workspace,
)
from eqdisc.symbolic.fitting.elementary import jit
from eqdisc.symbolic.fitting.programs import THREADS, Code, as_array

# A child to make: the programs of its parent and of the donor of new parts, and the mutations. It is fitted
# unless its form has been so many times already.
JOB = np.dtype([(name, "<i8") for name in ("parent", "donor", "mutations", "starts")])
# Each run of this many jobs has its own random numbers, whichever thread takes it.
_CHUNK = 16
# A mutation that gives nothing new is drawn again, this many times at most.
_ATTEMPTS = 6
# Slow steps that a fit may take, and the gain in nats at which it ends.
_PATIENCE, _TOLERANCE = 8, 0.05


class Limits(NamedTuple):
    """The most length and constants that a form may have, and by its key how often each has been fitted."""

    length: float
    constants: int
    fitted: Array


class Children(NamedTuple):
    """For each job a program, its form, and the outcome of its fit. With no fit the misfit is infinite."""

    programs: Array
    forms: Array
    outcomes: Array

    def code(self, index: int) -> Code:
        return self.programs[index, : self.forms["size"][index]].tobytes()


@jit
def _run_jobs(
    code: Array,
    ends: Array,
    jobs: Array,
    chunks: Array,
    seed: int,
    grammar: Grammar,
    limits: Limits,
    data: LeastSquaresData,
    children: Children,
) -> None:
    pool, stack = np.empty(POOL_SIZE, NODE), np.zeros(POOL_SIZE, np.int64)
    draft, work = new_draft(len(data.columns)), workspace(MAX_SIZE, len(data.response))
    for chunk in chunks:
        np.random.seed(seed + chunk)  # noqa: NPY002
        for index in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, len(jobs))):
            job, program, form = jobs[index], children.programs[index], children.forms[index]
            children.outcomes[index].misfit = np.inf
            for attempt in range(_ATTEMPTS if job.mutations else 1):
                raw = code[ends[job.parent] : ends[job.parent + 1]]
                for turn in range(job.mutations + 1):
                    # In a random order, any set of terms or factors may be a subtree.
                    salt = 0 if turn == job.mutations else 1 + seed + _ATTEMPTS * index + attempt
                    normalise(raw, salt, grammar, pool, stack, program, form)
                    if form.kinds & grammar.barred or not salt:
                        break
                    donor = code[ends[job.donor] : ends[job.donor + 1]]
                    raw = mutate(program[: form.size], donor, data.columns, grammar, draft)
                # A form whose exponents are fitted only to be rounded need not be one that is allowed.
                is_relaxed = not job.mutations and form.kinds & ANY_POWER
                barred = grammar.barred & ~ANY_POWER if is_relaxed else grammar.barred
                if (
                    form.kinds & barred
                    or form.count > limits.constants
                    or (form.length > limits.length and not is_relaxed)
                ):
                    continue
                if limits.fitted[form.key % len(limits.fitted)] < job.starts:
                    minimise(
                        program[: form.size], data, _PATIENCE, _TOLERANCE, work, children.outcomes[index]
                    )
                    break


def _joined(programs: Sequence[Code]) -> tuple[Array, Array]:
    ends = np.cumsum([0, *map(len, programs)]) // INSTRUCTION.itemsize
    return as_array(b"".join(programs)), ends


class Generation:
    """Jobs on some programs, which start at once on a pool's threads."""

    def __init__(
        self,
        programs: Sequence[Code],
        jobs: Array,
        seed: int,
        grammar: Grammar,
        limits: Limits,
        data: LeastSquaresData,
        pool: Executor,
    ) -> None:
        count = len(jobs)
        self._children = Children(
            np.empty((count, MAX_SIZE), INSTRUCTION), np.zeros(count, FORM), np.zeros(count, OUTCOME)
        )
        chunks, joined = np.arange(-(-count // _CHUNK)), _joined(programs)
        self._futures = [
            pool.submit(
                _run_jobs,
                *joined,
                jobs,
                chunks[first::THREADS].copy(),
                seed,
                grammar,
                limits,
                data,
                self._children,
            )
            for first in range(min(THREADS, len(chunks)))
        ]

    def children(self) -> Children:
        """Wait for the fits."""
        for future in self._futures:
            future.result()
        return self._children


@jit
def _evaluate(
    code: Array, ends: Array, grammar: Grammar, columns: Array, forms: Array, values: Array
) -> None:
    pool, stack = np.empty(POOL_SIZE, NODE), np.zeros(POOL_SIZE, np.int64)
    program, links = np.empty(MAX_SIZE, INSTRUCTION), np.empty(MAX_SIZE, LINK)
    tape = np.empty((MAX_SIZE, columns.shape[1]))
    for index in range(len(forms)):
        form = forms[index]
        normalise(code[ends[index] : ends[index + 1]], 0, grammar, pool, stack, program, form)
        if not form.kinds & grammar.barred:
            link(program[: form.size], links)
            forward(program[: form.size], links, columns, tape, True)
            for row in range(columns.shape[1]):
                values[index, row] = tape[form.size - 1, row]


def evaluate_programs(programs: Sequence[Code], grammar: Grammar, columns: Array) -> tuple[Array, Array]:
    """Return the programs' forms, and their values, shape (programs, rows). Those that are barred are NaN."""
    forms, values = np.zeros(len(programs), FORM), np.full((len(programs), columns.shape[1]), np.nan)
    _evaluate(*_joined(programs), grammar, columns, forms, values)
    return forms, values
