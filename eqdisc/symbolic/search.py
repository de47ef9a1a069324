"""Running a search: opening the engines, and sharing the budget among them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module

from eqdisc.errors import EngineError, InputError
from eqdisc.symbolic.engine import Candidate, Engine, SearchTarget, rank_candidates
from eqdisc.symbolic.evidence import budget_share

# An engine is imported on use, so that loading a result does not wait for it.
_ENGINES = {
    "builtin": ("eqdisc.symbolic.builtin", "BuiltinEngine"),
    "pysr": ("eqdisc.symbolic.pysr", "PySREngine"),
}


def _engine_class(name: str) -> type[Engine]:
    module, attribute = _ENGINES[name]
    return getattr(import_module(module), attribute)


@contextmanager
def open_engines(choice: str) -> Iterator[Sequence[Engine]]:
    """Start the engine of that name, or for "auto" every engine that is set up."""
    if choice != "auto" and choice not in _ENGINES:
        raise InputError(f"There is no engine {choice!r}. Choose from auto, {', '.join(_ENGINES)}.")
    with ExitStack() as stack:
        engines = []
        for name in _ENGINES if choice == "auto" else [choice]:
            engine_class = _engine_class(name)
            advice = engine_class.setup_advice()
            if advice is None:
                engines.append(stack.enter_context(engine_class()))
            elif choice == "auto":
                logging.getLogger("eqdisc").warning(advice)
            else:
                raise EngineError(advice)
        yield engines


def can_distribute(engines: Sequence[Engine]) -> bool:
    """Tell whether all these engines can run on a cluster's workers."""
    return all(engine.distributable for engine in engines)


def search(engines: Sequence[Engine], target: SearchTarget, adaptive_budget: bool = True) -> list[Candidate]:
    """Give the target to each engine, and rank all that they find.

    With `adaptive_budget`, the better the formula that one engine finds, the less time the next one gets.
    """
    candidates: list[Candidate] = []
    for engine in engines:
        if engine.failed:
            continue
        try:
            candidates += _run_engine(engine, target, candidates if adaptive_budget else [])
        except EngineError as error:
            if all(other.failed for other in engines if other is not engine):
                raise
            engine.failed = True
            logging.getLogger("eqdisc").warning(f"{error} Going on without {engine.name}.")
    return rank_candidates(candidates)


def _run_engine(engine: Engine, target: SearchTarget, to_beat: list[Candidate]) -> list[Candidate]:
    """Return one engine's polished candidates, on the share of the budget that those to beat leave it."""
    if engine.refines_guesses:
        return engine.search(target)
    if not target.from_scratch:
        return engine.polish(target, target.guesses)
    share = budget_share(target, rank_candidates(to_beat)[0]) if to_beat else 1.0
    # Such an engine knows one kind of noise.
    known = [*(candidate.expression for candidate in rank_candidates(to_beat)), *target.guesses]
    proposals = engine.search(
        replace(target.about(known[0]) if known else target, seconds=share * target.seconds)
    )
    return engine.polish(target, [*(proposal.expression for proposal in proposals), *target.guesses])
