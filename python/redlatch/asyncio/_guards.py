"""The guards."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import _base_guards
from .._arguments import Command, Duration, all_words, limit_of, seconds
from .._base_guards import after_work
from ._release import Releasing
from ._wait import wait
from ._work import Running


class LocalGuard(Releasing):
    """A hold that excludes only this client's other guards. It has no fence and no lease."""


class Guard(Running, _base_guards.Guard):
    """A held lock. It is released at the end of an `async with` block, by `unlock` or by `run`.

    If it is collected before that, the lock stays until its lease runs out.
    """

    async def extend(self, lease: Duration) -> None:
        """Makes the hold last at least `lease` from now, past a fixed lease or a maximum too."""
        await wait(self._guard.extend(seconds(lease)))

    async def lost(self, timeout: Duration | None = None) -> bool:
        """Waits until the guard no longer holds. Returns false if the timeout comes first."""
        return bool(await wait(self._guard.lost(True), limit_of(timeout))) or not self.is_held()


class _Exclusive(Guard, _base_guards.Fenced):
    async def execute(self, commands: Iterable[Command]) -> list[Any]:
        """Runs commands such as `("SET", key, 1)` in one step, if the server still has this hold.

        Each reply is `None`, an `int`, `bytes` or a list. `Lost` means that nothing ran, and
        `Unavailable` that they may have; that ends the hold, as does a cancellation. A command
        that fails is named in the error, stops the rest, and does not undo those before it.
        After `NotReplicated` they have run on the primary, so read before you repeat them.
        """
        return await wait(self._guard.execute(all_words(commands)))

    async def commit(self, commands: Iterable[Command]) -> list[Any]:
        """As `execute`, and gives up the guard however that goes, in the same round trip."""
        return await wait(self._guard.commit(all_words(commands)))


class MutexGuard(_Exclusive):
    """The hold of a mutex."""

    async def unlock_after(self, hold_for: Duration) -> None:
        """Gives up the guard, but leaves the lock held until `hold_for` after its grant."""
        await wait(self._guard.unlock_after(seconds(hold_for)))

    async def detach(self) -> str:
        """Turns the hold into a ticket for `Client.resume`. Until then it is not renewed."""
        return await wait(self._guard.detach())


class RwLockReadGuard(Guard, _base_guards.Fenced):
    """A shared hold."""

    async def try_upgrade(self) -> RwLockWriteGuard | None:
        """Becomes the writer if nobody else reads. Releasing either guard ends the hold."""
        writer = await wait(self._guard.convert(True))
        return None if writer is None else RwLockWriteGuard(writer, self._claim)


class RwLockWriteGuard(_Exclusive):
    """An exclusive hold."""

    async def downgrade(self) -> RwLockReadGuard:
        """Becomes a reader with no gap. This guard then holds nothing, but can end the hold."""
        reader = await wait(self._guard.convert(False))
        if reader is None:
            raise self._lost_error()
        return RwLockReadGuard(reader, self._claim)


class MultiGuard(Guard, _base_guards.Many):
    """The holds of several mutexes. It is lost when any of them is."""


class SemaphorePermit(Guard, _base_guards.Named):
    """Some of a semaphore's permits. They have no fence, since their holders have no order."""


class Leadership(_Exclusive):
    """The lead of an election, whose fence is the term. Releasing it resigns."""


class OnceGuard(_Exclusive):
    """An attempt at a job. Releasing it without `complete` leaves the job for the next attempt.

    Its `run` completes the job unless the work raises, and its `commit` unless a command fails.
    """

    async def complete(self) -> None:
        """Records that the job is done and releases the lock, in one step."""
        with after_work():
            await wait(self._guard.complete())

    async def _finish(self) -> None:
        if not self._guard.is_ended():
            await self.complete()
