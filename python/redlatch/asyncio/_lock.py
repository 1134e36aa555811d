"""A mutex in the shape of `asyncio.Lock`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Generator
from typing import TYPE_CHECKING, Any

from .. import _base_lock
from .._arguments import Duration
from .._errors import Error
from ._guards import MutexGuard
from ._locks import Mutex
from ._wait import wait

if TYPE_CHECKING:
    from typing_extensions import Self


class Lock(_base_lock.Lock[MutexGuard]):
    """A mutex with the calls of `asyncio.Lock`, and redis-py's arguments for `acquire`.

    Tasks may share it. `blocking` and `blocking_timeout` are the defaults of `acquire`, and an
    `async with` block raises `Busy` if they run out.
    """

    def __init__(
        self, mutex: Mutex, *, blocking: bool = True, blocking_timeout: Duration | None = None
    ) -> None:
        if not isinstance(mutex, Mutex):
            raise TypeError("expected a Mutex of a redlatch.asyncio.Client")
        super().__init__(blocking, blocking_timeout)
        self._mutex = mutex

    async def acquire(
        self,
        blocking: bool | None = None,
        timeout: Duration | None = -1,
        *,
        blocking_timeout: Duration | None = None,
    ) -> bool:
        """Returns whether it got the lock."""
        limit = self._wait(blocking, timeout, blocking_timeout)
        trying = self._mutex.try_lock() if limit is None else self._mutex.try_lock_for(limit)
        return self._keep(await trying)

    def release(self) -> Awaitable[None]:
        """Releases the lock at once. Await the result, as with redis-py, for the server's answer.

        Raises `Lost` if the lock was lost, and `RuntimeError` if it is not acquired.
        """
        return _Release(self._take())

    def locked(self) -> bool:
        """Whether it is held through this object. `Mutex.is_locked` asks the server."""
        return any(guard.is_held() for _, guard in self._holds)

    async def __aenter__(self) -> Self:
        return self._mutex._or_busy(self if await self.acquire() else None)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._take().__aexit__(kind, error, traceback)

    def _caller(self) -> object:
        try:
            return asyncio.current_task()
        except RuntimeError:
            return None


class _Release:
    def __init__(self, guard: MutexGuard) -> None:
        self._guard = guard
        self._call = guard._guard.unlock() if guard._must_unlock(None) else None
        if self._call:
            self._call.start()

    def __await__(self) -> Generator[Any, None, None]:
        call, self._call = self._call, None
        try:
            if call:
                yield from wait(call).__await__()
        except Error as failure:
            self._guard._unlock_failed(failure, None)
