"""Where parts live and run: in this process by default, or on Dask, which is imported only when asked for."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from eqdisc.errors import InputError
from eqdisc.parts import LocalParts, Parts, add

T = TypeVar("T")
U = TypeVar("U")

# Workers add sums this many at a time, so that the caller gets one, however many parts there are.
_FAN_IN = 8
# In seconds. A scheduler that is up answers at once.
_PATIENCE = 10

_client: ContextVar[Any] = ContextVar("client", default=None)


def _same(value: T) -> T:
    return value


def _follow(function: Callable[..., U], recipes: list[tuple[Callable[..., Any], int]], *sources: Any) -> U:
    """Make each argument of a function from its share of the sources, and call it."""
    left = iter(sources)
    return function(*(recipe(*islice(left, count)) for recipe, count in recipes))


@dataclass(frozen=True)
class DaskParts(Parts[T]):
    """Parts on Dask. Without a client, they run on whatever Dask is set to use.

    Attributes:
        sources: For each argument of `recipe`, a delayed object for each part.
        recipe: Makes a part. A chain of maps is one task, so nothing in between is stored or sent.
    """

    sources: tuple[Sequence[Any], ...]
    client: Any = None
    recipe: Callable[..., Any] = _same

    def map(self, function: Callable[..., U], *others: Any) -> "DaskParts[U]":
        given = self, *others
        recipe = partial(_follow, function, [(one.recipe, len(one.sources)) for one in given])
        return DaskParts(tuple(source for one in given for source in one.sources), self.client, recipe)

    def kept(self) -> Parts[T]:
        import dask

        with warnings.catch_warnings():
            # Data from this process goes by way of the scheduler, which can then replace what a worker loses.
            warnings.filterwarnings("ignore", "Sending large graph")
            return DaskParts((dask.persist(*self._tasks(), scheduler=self.client),), self.client)

    def sum(self, function: Callable[..., U], *others: Parts[Any]) -> U:
        tasks = self.map(function, *others)._tasks()
        while len(tasks) > 1:
            tasks = [_task(_quietly, add, *group) for group in _groups(tasks)]
        return tasks[0].compute(scheduler=self.client)

    def beside(self, values: Iterable[U]) -> Parts[U]:
        return DaskParts((list(map(_constant, values)),), self.client)

    def __iter__(self) -> Iterator[T]:
        import dask

        for group in _groups(self._tasks()):
            yield from dask.compute(*group, scheduler=self.client)

    def _tasks(self) -> Sequence[Any]:
        if self.recipe is _same:
            return self.sources[0]
        # As a task of its own, the recipe and its arrays travel once to each worker, not once to each part.
        shared = _constant(self.recipe)
        return [_task(_quietly, shared, *sources) for sources in zip(*self.sources, strict=True)]


@contextmanager
def connected(scheduler: Any, data: Any = None) -> Iterator[None]:
    """Run on the cluster that has this address or `distributed.Client`, or else where the data would."""
    if scheduler is None and is_lazy(data) and not is_connected():
        from dask.base import get_scheduler

        scheduler = getattr(get_scheduler(), "__self__", None)
    with ExitStack() as stack:
        if scheduler is not None:
            client = scheduler if hasattr(scheduler, "submit") else stack.enter_context(_connect(scheduler))
            stack.callback(_client.reset, _client.set(client))
        yield


@contextmanager
def paused(pause: bool) -> Iterator[None]:
    """Keep new work in this process, if `pause` is true."""
    token = _client.set(None if pause else _client.get())
    try:
        yield
    finally:
        _client.reset(token)


def is_connected() -> bool:
    return _client.get() is not None


def is_lazy(data: Any) -> bool:
    """Say whether this is a Dask collection, or an xarray object that holds one."""
    return hasattr(data, "__dask_graph__") and data.__dask_graph__() is not None


def computed(data: Any) -> Any:
    """Return a Dask collection in memory, and anything else as it is."""
    return data.compute(scheduler=_client.get()) if is_lazy(data) else data


def spread(values: Iterable[T]) -> Parts[T]:
    """Return a part for each value, on the cluster if one is connected."""
    return from_delayed(map(_constant, values)).kept() if is_connected() else LocalParts.of(values)


def streamed(stream: Callable[[], Iterable[T]]) -> Parts[T]:
    """Return the parts that a function yields: sent to the cluster once, or else made anew on each use."""
    return spread(stream()) if is_connected() else LocalParts(stream)


def side_by_side(function: Callable[[T], U], values: Sequence[T]) -> Iterable[U]:
    """Return the function's result for each value, from as many workers as there are."""
    return spread(values).map(function).kept() if is_connected() and values else map(function, values)


def from_delayed(values: Iterable[Any]) -> Parts[Any]:
    """Return a part for each delayed object or Dask collection, which is what that computes to."""
    from dask import delayed

    return DaskParts((list(map(delayed, values)),), _client.get())


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A scheduler needs Dask. Run: pip install 'eqdisc[dask]'") from error
    try:
        return Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r}: {error}. Give the address that `dask scheduler` "
            "printed, such as tcp://127.0.0.1:8786."
        ) from error


def _groups(tasks: Sequence[Any]) -> list[Sequence[Any]]:
    return [tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN)]


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    from dask import delayed

    return delayed(function, name="eqdisc")(*arguments, dask_key_name=f"eqdisc-{uuid4().hex}")


def _constant(value: Any) -> Any:
    # Inside a function, the value is safe from Dask's search for tasks and collections.
    return _task(partial(_same, value))


def _quietly(function: Callable[..., U], *arguments: Any) -> U:
    # Overflow in a trial step is expected, and the caller sees it in the sum.
    with np.errstate(all="ignore"):
        return function(*arguments)
