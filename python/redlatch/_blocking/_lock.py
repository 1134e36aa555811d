"""A mutex in the shape of `threading.Lock`."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from .. import _base_lock
from .._arguments import Duration
from ._guards import MutexGuard
from ._locks import Mutex

if TYPE_CHECKING:
    from typing_extensions import Self


class Lock(_base_lock.Lock[MutexGuard]):
    """A mutex with the calls of `threading.Lock`, and redis-py's arguments for `acquire`.

    Threads may share it. `blocking` and `blocking_timeout` are the defaults of `acquire`, and a
    `with` block raises `Busy` if they run out.
    """

    def __init__(
        self, mutex: Mutex, *, blocking: bool = True, blocking_timeout: Duration | None = None
    ) -> None:
        if not isinstance(mutex, Mutex):
            raise TypeError("expected a Mutex of a redlatch.Client")
        super().__init__(blocking, blocking_timeout)
        self._mutex = mutex

    def acquire(
        self,
        blocking: bool | None = None,
        timeout: Duration | None = -1,
        *,
        blocking_timeout: Duration | None = None,
        sleep: float | None = None,
    ) -> bool:
        """Returns whether it got the lock. `sleep` has no effect, since waiters are woken."""
        wait = self._wait(blocking, timeout, blocking_timeout)
        return self._keep(
            self._mutex.try_lock() if wait is None else self._mutex.try_lock_for(wait)
        )

    def release(self) -> None:
        """Raises `Lost` if the lock was lost, and `RuntimeError` if it is not acquired."""
        self._take().__exit__(None, None, None)

    def locked(self) -> bool:
        """Whether anybody holds the lock now."""
        return self._mutex.is_locked()

    def __enter__(self) -> Self:
        return self._mutex._or_busy(self if self.acquire() else None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._take().__exit__(kind, error, traceback)

    def _caller(self) -> object:
        return threading.get_ident()
