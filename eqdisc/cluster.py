"""Where parts live and run: in this process by default, or on Dask, which is imported only when asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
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


@dataclass(frozen=True)
class DaskParts(Parts[T]):
    """Parts as Dask's delayed objects. Without a client, they run on whatever Dask is set to use."""

    tasks: Sequence[Any]
    client: Any = None

    def map(self, function: Callable[..., U], *others: Any) -> "DaskParts[U]":
        # As a task of its own, the function and its arrays travel once to each worker, not once to each part.
        shared = _constant(function)
        aligned = zip(self.tasks, *(other.tasks for other in others), strict=True)
        return DaskParts([_task(_quietly, shared, *parts) for parts in aligned], self.client)

    def kept(self) -> Parts[T]:
        import dask

        return DaskParts(dask.persist(*self.tasks, scheduler=self.client), self.client)

    def sum(self, function: Callable[..., U], *others: Parts[Any]) -> U:
        tasks = self.map(function, *others).tasks
        while len(tasks) > 1:
            tasks = [_task(_quietly, add, *group) for group in _groups(tasks)]
        return tasks[0].compute(scheduler=self.client)

    def beside(self, values: Iterable[U]) -> Parts[U]:
        return DaskParts(list(map(_constant, values)), self.client)

    def __iter__(self) -> Iterator[T]:
        import dask

        for group in _groups(self.tasks):
            yield from dask.compute(*group, scheduler=self.client)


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
    return from_delayed(map(_constant, values)) if is_connected() else LocalParts.of(values)


def from_delayed(values: Iterable[Any]) -> Parts[Any]:
    """Return a part for each delayed object or Dask collection, which is what that computes to."""
    from dask import delayed

    return DaskParts(list(map(delayed, values)), _client.get())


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


@dataclass(frozen=True, eq=False)
class _Box:
    """Keeps Dask from searching a value for tasks, and from taking it apart."""

    value: Any

    def open(self) -> Any:
        return self.value


def _constant(value: Any) -> Any:
    return _task(_Box(value).open)


def _quietly(function: Callable[..., U], *arguments: Any) -> U:
    # Overflow in a trial step is expected, and the caller sees it in the sum.
    with np.errstate(all="ignore"):
        return function(*arguments)
