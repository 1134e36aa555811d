"""The decorator that runs a function under a lock."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast, overload

from . import _base_guards
from ._arguments import Duration, limit_of
from ._base_guards import after_work
from ._blocking import _locks
from ._deferred import finished, refuse_generator
from ._records import Loss
from .asyncio import _locks as _async_locks

F = TypeVar("F", bound=Callable[..., Any])
G = TypeVar("G", bound=_base_guards.Named)
_Blocking = _locks.Mutex | _locks.Semaphore
_Async = _async_locks.Mutex | _async_locks.Semaphore

_guard: ContextVar[Any] = ContextVar("redlatch.guard")


def locked(
    lock: _Blocking | _Async | Callable[..., _Blocking | _Async], *, timeout: Duration | None = None
) -> Callable[[F], F]:
    """Makes each call of a function hold a mutex, or one permit of a semaphore.

    `lock` is the handle, or a function that gets the call's arguments and returns it. An `async`
    function needs a handle of `redlatch.asyncio`, and is cancelled if the lock is lost. The call
    raises `Busy` if the timeout passes before it can begin, and `Lost` if the lock was lost.
    """
    limit = limit_of(timeout)

    def acquire(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handle = lock(*args, **kwargs) if callable(lock) else lock
        if not isinstance(handle, kind):
            module = "redlatch.asyncio" if kind is _Async else "redlatch"
            raise TypeError(f"this function needs a Mutex or a Semaphore of a {module}.Client")
        is_mutex = isinstance(handle, (_locks.Mutex, _async_locks.Mutex))
        return (handle.lock if is_mutex else handle.acquire)(limit)

    def decorate(job: F) -> F:
        refuse_generator(job)
        refuse_generator(inspect.unwrap(job))

        def blocking(*args: Any, **kwargs: Any) -> Any:
            with acquire(_Blocking, args, kwargs) as guard:
                with _current(guard):
                    value = finished(job(*args, **kwargs))
                with after_work(value):
                    guard.__exit__(None, None, None)
                return value

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            async with acquire(_Async, args, kwargs) as guard:
                with _current(guard):
                    value = await guard._while_held(job(*args, **kwargs))
                with after_work(value):
                    await guard.__aexit__(None, None, None)
                return value

        wrapper = awaiting if inspect.iscoroutinefunction(job) else blocking
        return cast(F, functools.wraps(job)(wrapper))

    return decorate


@contextlib.contextmanager
def _current(guard: object) -> Iterator[None]:
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


class CurrentGuard(Protocol):
    """What the guard of any `locked` function has, but for a permit's lack of a fence."""

    @property
    def name(self) -> str: ...
    @property
    def fence(self) -> int: ...
    def is_held(self) -> bool: ...
    def valid_until(self) -> float: ...
    def loss(self) -> Loss | None: ...


@overload
def current_guard() -> CurrentGuard: ...
@overload
def current_guard(kind: type[G]) -> G: ...
def current_guard(kind: type[object] = object) -> Any:
    """The guard of the innermost `locked` function that is running, for its fence or `is_held`.

    Give its class, such as `MutexGuard`, for a type that has all of its calls.
    """
    guard = _guard.get(None)
    if guard is None:
        raise RuntimeError("no function decorated with `redlatch.locked` is running")
    if not isinstance(guard, kind):
        raise TypeError(f"the current guard is {type(guard)}, not {kind}")
    return guard
