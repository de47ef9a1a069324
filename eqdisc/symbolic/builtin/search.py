"""The builtin engine: evolve forms, on ever more of the rows, until the best is settled."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, partial
from itertools import count, islice

import numpy as np

from eqdisc.formulas.expression import Expression
from eqdisc.formulas.length import NATS_PER_INPUT
from eqdisc.symbolic.builtin import seeds
from eqdisc.symbolic.builtin.archive import Entry
from eqdisc.symbolic.builtin.evolution import Evolution
from eqdisc.symbolic.builtin.grammar import INPUT_SHIFT
from eqdisc.symbolic.builtin.problem import SearchProblem
from eqdisc.symbolic.builtin.sketch import sketch
from eqdisc.symbolic.engine import Candidate, Engine, SearchTarget
from eqdisc.symbolic.evidence import has_residual_pattern
from eqdisc.symbolic.fitting.programs import THREADS, Code
from eqdisc.symbolic.front import RIVAL_NATS

# The most work of a search at normal effort, in small fits. It is counted, so that a result can be repeated.
_BUDGET = 500_000
# The share of it for a curve with known errors, for a component, of which there are many and in which the
# rows get a say later, and for going on from an earlier search's formulas.
_CURVE_SHARE, _COMPONENT_SHARE, _FINISHING_SHARE = 0.2, 0.008, 0.2
# Raw values are searched on so many rows first. Beyond the second number, the rest are searched as a sketch.
_FIRST_ROWS, _SKETCHED_ROWS = 160, 1000
# The most sketches, the forms about which each is made, and the share of the budget for each later stage.
_SKETCHES, _SKETCHED_FORMS, _LATER_SHARE = 3, 4, 0.5
# A misfit of so many times that of chance shows a pattern.
_BEYOND_CHANCE = 1.5
# The share of the budget for which a product of inputs must stand, and the nats more that make it e-fold.
_PATIENCE, _PATIENCE_NATS = 0.012, 6.0
# In nats: the margin that halves the patience. However wide it is, this share is left.
_KNEE_NATS, _LEAST_PATIENCE = 15.0, 0.1
# The share of its patience that is asked of a form that had already settled on fewer rows.
_CONFIRMED = 0.2
# Random children in a generation on few rows, and the generations that it takes to reach so many.
_MUTANTS, _RAMP = 2000, 8
# The generation that brings in the costlier seeds, which a simple law does not wait for.
_SEEDED = 3
_FINALISTS, _SHORTER = 14, 6
# In nats. Forms whose losses are this close are taken for one, in two spellings.
_SAME_LOSS = 0.002


class BuiltinEngine(Engine):
    """A quality–diversity search over forms, with a compiled fitter."""

    name = "builtin"
    refines_guesses = True
    distributable = True

    def search(self, target: SearchTarget) -> list[Candidate]:
        if not np.isfinite(target.values / target.sd).all():
            return []
        with np.errstate(all="ignore"), ThreadPoolExecutor(THREADS) as pool:
            evolution = _evolve_in_stages(target, pool)
            return self.shortest(target, _finalists(evolution)) if any(evolution.archives) else []


def _evolve_in_stages(target: SearchTarget, pool: Executor) -> Evolution:
    """Search a few of the raw values first, and then all of them or their sketch."""
    share = 1.0 if target.noisy else _COMPONENT_SHARE if target.has_free_part else _CURVE_SHARE
    budget = _BUDGET * target.effort * share * (1.0 if target.from_scratch else _FINISHING_SHARE)
    problem, rows = SearchProblem.of(target), len(target.values)
    guesses = [problem.normalisation.program(guess) for guess in target.guesses]

    def started(problem: SearchProblem, forms: Iterable[Code]) -> Evolution:
        evolution = Evolution(problem, pool)
        evolution.seed([*forms, *seeds.power_laws(problem)])
        return evolution

    has_one_stage = not target.noisy or rows <= 2 * _FIRST_ROWS
    first = started(problem if has_one_stage else problem.head(_FIRST_ROWS), guesses)
    if not any(first.archives):
        return first
    if has_one_stage:
        return _evolve(first, budget)
    _evolve(first, budget if rows <= _SKETCHED_ROWS else budget * _LATER_SHARE)
    whole, settled = started(problem, [*first.survivors(), *guesses]), first.best.key
    if rows <= _SKETCHED_ROWS:
        return _evolve(whole, budget * _LATER_SHARE, settled)
    for _ in range(_SKETCHES):
        leaders = [entry.code for entry in whole.archives[whole.leader].rivals()[:_SKETCHED_FORMS]]
        small = started(sketch(problem, whole.leader, leaders), whole.survivors())
        cost = whole.best.cost
        whole.seed(_evolve(small, budget * _LATER_SHARE, settled).survivors(), [whole.leader])
        # A sketch is true only near the forms that it was made about.
        if whole.best.cost > cost - RIVAL_NATS:
            break
        settled = whole.best.key
    return whole


def _evolve(evolution: Evolution, budget: float, settled_key: int = 0) -> Evolution:
    """Run generations until the best form is settled, or the budget is spent.

    Args:
        settled_key: That of the form at which the search of fewer rows ended.
    """
    problem = evolution.problem
    leaves_pattern = cache(partial(_leaves_pattern, problem))
    most = min(_MUTANTS * min(1, 2 * _FIRST_ROWS / len(problem.values)), budget / 8)
    for generation in count(1):
        if generation == _SEEDED and not problem.target.has_free_part:
            evolution.add_seeds()
        # Guided edits gain most at first, and random ones later.
        evolution.step(int(most * min(generation / _RAMP, 1)))
        best = evolution.best
        patience = _patience(best, evolution.archives[evolution.leader].margin()) * budget
        is_quiet = evolution.work - evolution.improved_at > patience * (
            _CONFIRMED if best.key == settled_key else 1
        )
        if generation > 1 and (evolution.work > budget or (is_quiet and not leaves_pattern(best))):
            break
    evolution.finish()
    return evolution


def _patience(best: Entry, margin: float) -> float:
    """Return the share of the budget for which the best form must stand.

    The longer it is, the more forms could beat it. But a patchwork gains little by its last patch, so a form
    that beats all shorter ones by a wide `margin` is likely the law.
    """
    inputs = (best.kinds >> INPUT_SHIFT).bit_count()
    excess = best.length - inputs * (NATS_PER_INPUT + math.log(max(inputs, 1)))
    return min(
        _PATIENCE * math.exp(excess / _PATIENCE_NATS),
        max(_KNEE_NATS / (_KNEE_NATS + margin), _LEAST_PATIENCE),
    )


def _leaves_pattern(problem: SearchProblem, entry: Entry) -> bool:
    if not problem.is_raw:
        return entry.misfit > _BEYOND_CHANCE * problem.chance
    return has_residual_pattern(problem.normalisation.formula(entry.code), problem.target)


def _finalists(evolution: Evolution) -> list[Expression]:
    """Return the best formulas, the best under each model of the noise, and some shorter ones."""
    target, normalisation, taken = evolution.problem.target, evolution.problem.normalisation, list[Entry]()

    floor = max(data.floor for data in evolution.problem.noise_models)

    def is_taken(entry: Entry) -> bool:
        # Among exact fits, only the rows in full precision can tell.
        return any(
            other.key == entry.key
            or (
                entry.misfit > floor
                and other.count <= entry.count
                and abs(other.log_misfit - entry.log_misfit) * target.sample_size < _SAME_LOSS
            )
            for other in taken
        )

    def distinct(entries: Iterable[Entry]) -> Iterator[Expression]:
        for entry in entries:
            if not is_taken(entry) and target.is_safe(formula := normalisation.formula(entry.code)):
                taken.append(entry)
                yield formula

    rivals = [archive.rivals() for archive in evolution.archives]
    ranked = sorted((entry for entries in rivals for entry in entries), key=lambda entry: entry.cost)
    front = evolution.archives[evolution.leader].front()[::-1]
    return [
        *islice(distinct(ranked), _FINALISTS if target.noisy else _SHORTER),
        *(formula for entries in rivals[:2] for formula in islice(distinct(entries), 1)),
        *distinct(front[:: max(len(front) // _SHORTER, 1)]),
    ]
