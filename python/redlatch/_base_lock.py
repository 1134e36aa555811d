"""What `Lock` does without waiting."""

from __future__ import annotations

from typing import Generic, TypeVar

from ._arguments import Duration, limit_of
from ._base_guards import Fenced
from ._errors import Invalid

G = TypeVar("G", bound=Fenced)


class Lock(Generic[G]):
    def __init__(self, blocking: bool, blocking_timeout: Duration | None) -> None:
        self._blocking, self._limit = blocking, limit_of(blocking_timeout)
        # Each guard with the thread or task that took it, oldest first. A holder that has lost the
        # lock still owes its release, which must not free its successor's hold.
        self._holds: list[tuple[object, G]] = []

    @property
    def guard(self) -> G:
        """The guard that `release` would end, for its fence or `is_held`."""
        return self._hold()[1]

    def owned(self) -> bool:
        """Whether this thread or task took the lock and still has it. It does no I/O."""
        caller = self._caller()
        return any(taker == caller and guard.is_held() for taker, guard in self._holds[:])

    def _caller(self) -> object:
        raise NotImplementedError

    def _wait(
        self, blocking: bool | None, timeout: Duration | None, blocking_timeout: Duration | None
    ) -> float | None:
        """How long `acquire` may wait, or `None` for one try."""
        timeout = None if timeout == -1 else timeout
        if blocking is not None and not blocking and timeout is not None:
            raise Invalid("a call that does not block takes no timeout")
        if not (self._blocking if blocking is None else blocking):
            return None
        limits = [limit_of(it) for it in (timeout, blocking_timeout) if it is not None]
        return min(limits, default=self._limit)

    def _keep(self, guard: G | None) -> bool:
        if guard is not None:
            self._holds.append((self._caller(), guard))
        return guard is not None

    def _hold(self) -> tuple[object, G]:
        """The caller's latest. As with `threading.Lock`, one that has none may end another's."""
        holds, caller = self._holds[:], self._caller()
        if not holds:
            raise RuntimeError("the lock is not acquired")
        return next((hold for hold in reversed(holds) if hold[0] == caller), holds[0])

    def _take(self) -> G:
        hold = self._hold()
        self._holds.remove(hold)
        return hold[1]
