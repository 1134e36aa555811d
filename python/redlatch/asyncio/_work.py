"""Work under a guard, in a task."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, ParamSpec, TypeVar

from .._base_guards import after_work
from .._blocking import _guards as blocking
from .._deferred import finished
from .._process import working
from ._release import Releasing
from ._wait import wait

P = ParamSpec("P")
T = TypeVar("T")


class Running(Releasing):
    def run(self, work: Awaitable[T]) -> Coroutine[Any, Any, T]:
        """Awaits `work` in this task for as long as the lock is held, and then releases it.

        If the lock is lost first, the work is cancelled, and `Lost` is raised once it has ended.
        A cancelled `asyncio.to_thread` ends while its thread works on, so use `run_in_thread`.
        """
        if not inspect.isawaitable(work):
            self._guard.release()
            raise TypeError(
                f"`run` takes an awaitable, as in `run(work())`, not {type(work).__name__}; "
                "a plain function goes to `run_in_thread`"
            )
        return _Started(self._run(work))

    def run_in_thread(self, work: Callable[[Any], T]) -> Coroutine[Any, Any, T]:
        """As the blocking `run`, on a thread of the loop's executor. `work` gets a blocking guard.

        If the task is cancelled, it waits for the thread, which has the lock until it ends.
        """
        return _Started(self._run_in_thread(work))

    async def _run(self, work: Awaitable[T]) -> T:
        try:
            await asyncio.sleep(0)
            self._check_held()
        except BaseException:
            try:
                await _discard(work)
            finally:
                self._release_unless_downgraded()
            raise
        with working(self._guard):
            async with self:
                value = await self._while_held(work)
                with after_work(value):
                    await self._finish()
                return value

    async def _run_in_thread(self, work: Callable[[Any], T]) -> T:
        twin: blocking.Guard = getattr(blocking, type(self).__name__)(self._guard, self._claim)
        # Whoever takes this first ends the guard: the thread as it begins, or a cancellation.
        turn, context = threading.Lock(), contextvars.copy_context()

        def run() -> Any:
            return context.run(twin.run, work) if turn.acquire(blocking=False) else None

        try:
            await asyncio.sleep(0)
            thread: asyncio.Future[T] = asyncio.get_running_loop().run_in_executor(None, run)
            await asyncio.wait((thread,))
        except BaseException as error:
            if turn.acquire(blocking=False):
                self._release_unless_downgraded()
            elif not isinstance(error, GeneratorExit):
                await outwait(thread)
            raise
        return thread.result()

    def _release_unless_downgraded(self) -> None:
        if not self._guard.is_downgraded():
            self._guard.release()

    async def _while_held(self, work: Awaitable[T]) -> T:
        """Awaits the work in this task, so that cancel scopes and shields apply as they would."""
        interruption = _Interruption(self._until_lost())
        try:
            value = await work
        except (asyncio.CancelledError, Exception) as error:
            is_cancellation = isinstance(error, asyncio.CancelledError)
            if not interruption.end():
                raise
            raise self._lost_error() from (None if is_cancellation else error)
        finally:
            was_interrupted = interruption.end()
        value = finished(value, may_be_a_future=True)
        if was_interrupted:
            with after_work(value):
                raise self._lost_error()
        return value

    async def _until_lost(self) -> None:
        await wait(self._guard.lost(False))
        if self._guard.is_finished():
            # The work has committed, and must hear the answer: `Lost` would say that nothing ran.
            await asyncio.Event().wait()


class _Interruption:
    """Cancels the current task once something has happened, as `asyncio.timeout` does."""

    def __init__(self, event: Coroutine[Any, Any, None]) -> None:
        task: Any = asyncio.current_task()
        self._task = task
        self._cancellations = task.cancelling() if sys.version_info >= (3, 11) else 0
        self._has_fired = False
        self._watcher: asyncio.Future[None] | None = asyncio.ensure_future(event)
        self._watcher.add_done_callback(self._fire)

    def _fire(self, watcher: asyncio.Future[None]) -> None:
        if self._watcher and not watcher.cancelled():
            self._has_fired = self._task.cancel()

    def end(self) -> bool:
        """Returns whether this has cancelled the task, and nothing else has."""
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
            if self._has_fired and sys.version_info >= (3, 11):
                self._has_fired = self._task.uncancel() <= self._cancellations
        return self._has_fired


async def _discard(work: Awaitable[object]) -> None:
    """Ends work that is not to be awaited. A task may already be running."""
    if isinstance(work, Coroutine):
        work.close()
    elif asyncio.isfuture(work) and work.cancel():
        await outwait(work)


async def outwait(future: asyncio.Future[Any]) -> None:
    """Waits for a future, and only then passes on a cancellation of this task."""
    cancellation = None
    # A cancel scope would otherwise cancel the wait again at each turn of the loop.
    anyio = sys.modules.get("anyio")
    with anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext():
        while not future.done():
            try:
                await asyncio.wait((future,))
            except asyncio.CancelledError as error:
                cancellation = error
    if cancellation is not None:
        raise cancellation


async def work_as_leader(leadership: Any, work: Callable[[int], Awaitable[T]]) -> T:
    async with leadership:
        value: T = await leadership.run(work(leadership.fence))
        return value


class _WrappedCoroutine(Coroutine[Any, Any, T]):
    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()


class _Started(_WrappedCoroutine[T]):
    """Takes its first step before it is cancelled, or it would not clean up."""

    def throw(self, *exception: Any) -> Any:
        if inspect.getcoroutinestate(self._coroutine) == inspect.CORO_CREATED:
            self.send(None)
        return super().throw(*exception)


G = TypeVar("G", bound=Running)


class Acquiring(_WrappedCoroutine[G]):
    """A wait for a guard. Await it, or use it in `async with` to release the lock afterwards."""

    async def __aenter__(self) -> G:
        self._guard = await self._coroutine
        return await self._guard.__aenter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._guard.__aexit__(kind, error, traceback)


def acquiring(method: Callable[P, Coroutine[Any, Any, G]]) -> Callable[P, Acquiring[G]]:
    """Makes a method that gives a guard usable in `async with`."""

    @functools.wraps(method)
    def start(*args: P.args, **kwargs: P.kwargs) -> Acquiring[G]:
        return Acquiring(method(*args, **kwargs))

    return start
