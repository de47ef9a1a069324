"""The search's loop: draw parents from the archive, propose children, fit them, and archive the fits."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from random import Random

import numpy as np

from eqdisc.symbolic.builtin import seeds
from eqdisc.symbolic.builtin.archive import Archive, Entry
from eqdisc.symbolic.builtin.edits import EditProposer
from eqdisc.symbolic.builtin.exponents import roundings
from eqdisc.symbolic.builtin.grammar import ANY_POWER
from eqdisc.symbolic.builtin.offspring import JOB, Children, Generation, Limits
from eqdisc.symbolic.builtin.problem import SearchProblem
from eqdisc.symbolic.fitting.programs import Code

# How often one form may be fitted: from random starts, from guided ones, and from those that fit elsewhere.
_RANDOM_STARTS, _GUIDED_STARTS, _ANY_STARTS = 4, 6, 255
_PARENTS, _DONORS, _ROUNDED = 60, 4, 8
# The chance that one more mutation follows, and the share of the children that are the edited form's.
_ANOTHER_MUTATION, _NEIGHBOURS = 0.35, 0.25
# In nats, and nats for each input. No longer form is a law that anyone would read.
_MAX_LENGTH, _MAX_LENGTH_PER_INPUT = 50.0, 7.0
# So many instructions on a row, or products of an atom and a point, count as one small fit.
_INSTRUCTIONS_PER_FIT, _PRODUCTS_PER_FIT = 2e4, 2e4
# The share of the generations that goes to the model of the noise that leads.
_LEADER_SHARE = 0.6
# Forms are counted by their key modulo this.
_KEYS = 1 << 22


class Batch:
    """The jobs of a generation under one model of the noise.

    Attributes:
        bars: For each job, the misfit under which its fitted exponents are worth rounding.
    """

    def __init__(self) -> None:
        self.programs: list[Code] = []
        self.jobs: list[tuple[int, int, int, int]] = []
        self.bars: list[float] = []

    def add(self, programs: Iterable[Code], starts: int, bar: float) -> None:
        for program in programs:
            self.jobs.append((len(self.programs), 0, 0, starts))
            self.programs.append(program)
            self.bars.append(bar)

    def add_mutants(self, parents: Sequence[Code], count: int, rng: np.random.Generator) -> None:
        """Add random children, of which a set share are the first parent's."""
        own, donors = rng.integers(len(parents), size=(2, count))
        own[: int(_NEIGHBOURS * count)] = 0
        mutations, first = rng.geometric(1 - _ANOTHER_MUTATION, count), len(self.programs)
        self.jobs += zip(
            (own + first).tolist(),
            (donors + first).tolist(),
            mutations.tolist(),
            [_RANDOM_STARTS] * count,
            strict=True,
        )
        self.programs += parents
        self.bars += [0.0] * count


class Evolution:
    """The search on one set of points. While one generation is fitted, the next is proposed.

    Attributes:
        archives: One for each model of the noise.
        work: So far, in units of one small fit.
        improved_at: The work at which the best cost last fell by a nat.
    """

    def __init__(self, problem: SearchProblem, pool: Executor) -> None:
        target, models = problem.target, problem.noise_models
        self.problem, self._pool, self._rng = problem, pool, np.random.default_rng(target.seed)
        self.archives = [Archive(data, self._rng) for data in models]
        self._proposer = EditProposer(problem.grammar, problem.columns, Random(target.seed))
        # With fewer than two rows a constant, a form may fit by luck.
        length, count = (
            _MAX_LENGTH + _MAX_LENGTH_PER_INPUT * len(target.inputs),
            max(len(problem.values) // 2, 1),
        )
        self._limits = [Limits(length, count, np.zeros(_KEYS, np.uint8)) for _ in models]
        self._waiting = [Batch() for _ in models]
        self._running: list[tuple[int, Batch, Generation]] = []
        self._generation, self._record = 0, math.inf
        self.work = self.improved_at = 0.0
        self.fits = 0

    @property
    def leader(self) -> int:
        """The model of the noise under which the best form is."""
        return min(range(len(self.archives)), key=lambda model: self.archives[model].best_cost)

    @property
    def best(self) -> Entry:
        return self.archives[self.leader].best

    def seed(self, programs: Sequence[Code], models: Sequence[int] = ()) -> None:
        """Fit these programs, and their roundings too, under some models of the noise or else all."""
        for model in models or range(len(self.archives)):
            self._waiting[model].add(dict.fromkeys(programs), _ANY_STARTS, math.inf)
        self.finish()

    def finish(self) -> None:
        """Fit all that waits."""
        while self._running or any(batch.jobs for batch in self._waiting):
            self._advance()

    def add_seeds(self) -> None:
        """Propose the costlier seeds, under each model of the noise."""
        problem, library = self.problem, self._proposer.monomials
        for batch, data in zip(self._waiting, problem.noise_models, strict=True):
            programs = [*seeds.outer_functions(problem, data, library), *seeds.ratios(problem, data)]
            programs += seeds.exponential_sums(problem, data)
            batch.add(programs, _GUIDED_STARTS, math.inf)

    def survivors(self) -> list[Code]:
        """Return the forms from which a search on more rows starts."""
        return [
            entry.code
            for archive in self.archives
            if archive
            for entry in (*archive.rivals(), *archive.front())
        ]

    def edit(self, code: Code, model: int, misfit: float = math.inf) -> None:
        """Propose the guided edits of a form that has this misfit."""
        before, donors = self._proposer.work, self.archives[model].parents(_DONORS)
        edits = self._proposer.edits(code, self.problem.noise_models[model], donors)
        self._waiting[model].add(edits, _GUIDED_STARTS, 0.9 * misfit)
        self.work += (self._proposer.work - before) / _PRODUCTS_PER_FIT

    def step(self, mutants: int) -> None:
        """Run one generation: the guided edits of one form, and random children of many."""
        self._generation += 1
        models = [model for model, archive in enumerate(self.archives) if archive]
        model = self.leader if self._rng.random() < _LEADER_SHARE else int(self._rng.choice(models))
        archive = self.archives[model]
        entry = archive.next_to_edit(greedy=self._generation % 2 == 1)
        self.edit(entry.code, model, entry.misfit)
        for other, batch in enumerate(self._waiting):
            if other != model:
                batch.add([entry.code, archive.best.code], _ANY_STARTS, 0.0)
        self._waiting[model].add_mutants([entry.code, *archive.parents(_PARENTS)], mutants, self._rng)
        self._advance()

    def _advance(self) -> None:
        """Start the batches that wait, and archive those that were started before."""
        finished = [(model, batch, generation.children()) for model, batch, generation in self._running]
        for model, _, children in finished:
            counts, keys = (
                self._limits[model].fitted,
                children.forms["key"][children.outcomes["work"] > 0] % _KEYS,
            )
            counts[keys] = np.minimum(counts[keys] + 1, _ANY_STARTS - 1)
        self._running, problem = [], self.problem
        for model, batch in enumerate(self._waiting):
            if batch.jobs:
                jobs, seed = np.array(batch.jobs, JOB), int(self._rng.integers(2**30))
                data, limits = problem.noise_models[model], self._limits[model]
                self._running.append(
                    (
                        model,
                        batch,
                        Generation(batch.programs, jobs, seed, problem.grammar, limits, data, self._pool),
                    )
                )
                self._waiting[model] = Batch()
        for model, batch, children in finished:
            self._archive(model, batch, children)
        if (cost := self.archives[self.leader].best_cost) < self._record - 1:
            self._record, self.improved_at = cost, self.work

    def _archive(self, model: int, batch: Batch, children: Children) -> None:
        data, grammar = self.problem.noise_models[model], self.problem.grammar
        forms, misfits, work = children.forms, children.outcomes["misfit"], children.outcomes["work"]
        self.fits += np.count_nonzero(work)
        self.work += len(work) / 2 + work.sum() * len(data.response) / _INSTRUCTIONS_PER_FIT
        allowed = (forms["kinds"] & grammar.barred == 0) & (forms["length"] <= self._limits[model].length)
        # Only raw values can show a pole.
        allowed &= self.problem.target.noisy | (children.outcomes["poles"] == 0)
        self.archives[model].offer(children, allowed)
        relaxed = np.flatnonzero((misfits < batch.bars) & (forms["kinds"] & ANY_POWER > 0))
        for index in relaxed[np.argsort(misfits[relaxed], kind="stable")[:_ROUNDED]]:
            bar = min(batch.bars[index], 2 * misfits[index] + data.floor * (1e3 if data.noisy else 1))
            self._waiting[model].add(roundings(children.code(index), grammar.positive), _GUIDED_STARTS, bar)
