"""The primitives.

A call with a `timeout` waits for ever without one, and raises `Busy` when it passes. Its `try_`
forms return `None` instead.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn, TypeVar

from .. import _base, _native, _records
from .._arguments import Duration, Name, all_encoded, limit_of, seconds
from .._connection import Connection
from .._errors import Error, Lost
from .._records import Attempt, Leader
from ._distribute import work_on_segments
from ._guards import (
    Leadership,
    LocalGuard,
    MultiGuard,
    MutexGuard,
    OnceGuard,
    RwLockReadGuard,
    RwLockWriteGuard,
    SemaphorePermit,
)
from ._wait import acquire as take
from ._wait import sleep
from ._wait import wait as wait_for
from ._work import acquiring, work_as_leader

T = TypeVar("T")


class Mutex(_base.LockHandle):
    """Lets one holder in at a time, first come, first served."""

    @acquiring
    async def lock(self, timeout: Duration | None = None) -> MutexGuard:
        """Waits for the lock. Raises `Busy` if the timeout passes first."""
        return self._or_busy(await self.try_lock_for(limit_of(timeout)))

    async def try_lock(self) -> MutexGuard | None:
        """Takes the lock if it is free."""
        return self._tried(MutexGuard, await take(self._handle.lock(None)))

    async def try_lock_for(self, wait: Duration) -> MutexGuard | None:
        """Waits for the lock for up to `wait`."""
        return self._tried(MutexGuard, await take(self._handle.lock(seconds(wait))))

    async def try_lock_or_local_for(self, wait: Duration) -> MutexGuard | LocalGuard | None:
        """As `try_lock_for`, but gives a `LocalGuard` while the server is unavailable."""
        guard = await take(self._handle.lock_or_local(seconds(wait)))
        if guard and guard.is_local():
            return self._guard(LocalGuard, guard)
        return self._tried(MutexGuard, guard)

    async def is_locked(self) -> bool:
        """Whether anybody holds the lock now."""
        return await wait_for(self._handle.is_locked())


class RwLock(_base.LockHandle):
    """Lets many read, or one write. Its write side is the mutex of its name."""

    @acquiring
    async def read(self, timeout: Duration | None = None) -> RwLockReadGuard:
        """Waits for a shared hold. Raises `Busy` if the timeout passes first."""
        return self._or_busy(await self.try_read_for(limit_of(timeout)))

    async def try_read(self) -> RwLockReadGuard | None:
        """Takes a shared hold if no writer holds or waits."""
        return self._tried(RwLockReadGuard, await take(self._handle.read(None)))

    async def try_read_for(self, wait: Duration) -> RwLockReadGuard | None:
        """Waits for a shared hold for up to `wait`."""
        return self._tried(RwLockReadGuard, await take(self._handle.read(seconds(wait))))

    @acquiring
    async def write(self, timeout: Duration | None = None) -> RwLockWriteGuard:
        """Waits for an exclusive hold. Raises `Busy` if the timeout passes first."""
        return self._or_busy(await self.try_write_for(limit_of(timeout)))

    async def try_write(self) -> RwLockWriteGuard | None:
        """Takes an exclusive hold if the lock is free."""
        return self._tried(RwLockWriteGuard, await take(self._handle.write(None)))

    async def try_write_for(self, wait: Duration) -> RwLockWriteGuard | None:
        """Waits for an exclusive hold for up to `wait`."""
        return self._tried(RwLockWriteGuard, await take(self._handle.write(seconds(wait))))

    async def is_locked(self) -> bool:
        """Whether anybody holds the lock now."""
        return await wait_for(self._handle.is_locked())


class _ManyLocks(_base.Handle):
    def mutex(self, name: Name) -> Mutex:
        """The mutex of a name, or in an array the one that covers a key."""
        return Mutex(*self._named(name))

    def rwlock(self, name: Name) -> RwLock:
        """The reader-writer lock of a name, or in an array the one that covers a key."""
        return RwLock(*self._named(name))

    @acquiring
    async def lock_many(self, names: Iterable[Name], timeout: Duration | None = None) -> MultiGuard:
        """Waits for several mutexes, in an order that cannot deadlock, and holds all or none."""
        wanted = all_encoded(names)
        return self._or_busy(await self.try_lock_many_for(wanted, limit_of(timeout)), wanted)

    async def try_lock_many_for(self, names: Iterable[Name], wait: Duration) -> MultiGuard | None:
        """Waits for several mutexes for up to `wait`."""
        call = self._handle.lock_many(all_encoded(names), seconds(wait))
        return self._tried(MultiGuard, await take(call))


class Segmented(_ManyLocks, _base.Segmented):
    """Covers any number of keys with a fixed number of locks."""

    def segment(self, index: int) -> RwLock:
        """The lock at an index."""
        return RwLock(*self._segment(index))

    @acquiring
    async def lock(self, key: Name, timeout: Duration | None = None) -> MutexGuard:
        """Short for `mutex(key).lock(timeout)`."""
        return await self.mutex(key).lock(timeout)

    async def try_lock(self, key: Name) -> MutexGuard | None:
        """Short for `mutex(key).try_lock()`."""
        return await self.mutex(key).try_lock()

    async def try_lock_for(self, key: Name, wait: Duration) -> MutexGuard | None:
        """Short for `mutex(key).try_lock_for(wait)`."""
        return await self.mutex(key).try_lock_for(wait)

    async def distribute(self, work: Callable[[int, int], Awaitable[T]]) -> T:
        """Shares the segments out evenly among all who call this, and runs `work` for each of ours.

        A thread's work gets the index and a guard, and should return when that is no longer held.
        A task's gets the index and the fence, and is cancelled then. The first work to finish or
        raise ends the rest, and the call. Transient errors are retried for ever.
        """
        return await work_on_segments(await wait_for(self._handle.worker()), work)


class Semaphore(_base.Semaphore):
    """Lets a limited number in at once."""

    @acquiring
    async def acquire(self, timeout: Duration | None = None) -> SemaphorePermit:
        """Waits for one permit. Raises `Busy` if the timeout passes first."""
        return await self.acquire_many(1, timeout)

    @acquiring
    async def acquire_many(self, weight: int, timeout: Duration | None = None) -> SemaphorePermit:
        """Waits for several permits together. Raises `Busy` if the timeout passes first."""
        return self._or_busy(await self.try_acquire_many_for(weight, limit_of(timeout)))

    async def try_acquire(self) -> SemaphorePermit | None:
        """Takes one permit if it is free."""
        return await self.try_acquire_many(1)

    async def try_acquire_many(self, weight: int) -> SemaphorePermit | None:
        """Takes several permits if they are free."""
        return self._tried(SemaphorePermit, await take(self._acquire(weight, None)))

    async def try_acquire_for(self, wait: Duration) -> SemaphorePermit | None:
        """Waits for one permit for up to `wait`."""
        return await self.try_acquire_many_for(1, wait)

    async def try_acquire_many_for(self, weight: int, wait: Duration) -> SemaphorePermit | None:
        """Waits for several permits for up to `wait`."""
        return self._tried(SemaphorePermit, await take(self._acquire(weight, seconds(wait))))

    async def available_permits(self) -> int:
        """How many permits are free now."""
        return await wait_for(self._handle.available_permits(self._limit))


class LeaderWatch:
    """Follows who leads an election. Iterating over it calls `next` for ever."""

    def __init__(self, connection: Connection, watch: _native.Watch) -> None:
        self._connection = connection
        self._watch = watch

    def __reduce__(self) -> NoReturn:
        raise TypeError("a watch cannot be copied or pickled; pass its election instead")

    def __aiter__(self) -> LeaderWatch:
        return self

    async def __anext__(self) -> Leader | None:
        return await self.next()

    async def next(self) -> Leader | None:
        """Gives the present leader at first, and after that waits for a change."""
        return _records.leader(await wait_for(self._watch.next()))


class Election(_base.Handle):
    """Keeps one process of many in charge."""

    @acquiring
    async def campaign(self, value: str) -> Leadership:
        """Waits to become the leader, and stores `value` for others to read."""
        return self._guard(Leadership, await take(self._handle.campaign(value)))

    async def lead(self, value: str, work: Callable[[int], Awaitable[T]]) -> T:
        """Runs `work` whenever this process leads, until it finishes in the lead, and resigns.

        A thread's work gets the guard, and should return when that is no longer held. A task's gets
        the term, and is cancelled then. Transient errors of the campaign are retried for ever.
        """
        while True:
            try:
                leadership = await self.campaign(value)
            except Error as error:
                if not error.is_transient():
                    raise
                await sleep(_base.RETRY_PAUSE)
                continue
            try:
                return await work_as_leader(leadership, work)
            except Lost:
                if leadership.loss() is None:
                    raise

    async def leader(self) -> Leader | None:
        """Who leads now."""
        return _records.leader(await wait_for(self._handle.leader()))

    def watch(self) -> LeaderWatch:
        """Starts to follow who leads."""
        return LeaderWatch(self._connection, self._handle.watch())


class Once(_base.Once):
    """A job that one process of many should do. It runs at least once, and never twice at a time."""

    async def begin(self, timeout: Duration | None = None) -> OnceGuard | None:
        """Waits while another attempt runs. Gives `None` if the job is done."""
        return self._due(await self.try_begin_for(limit_of(timeout)))

    async def try_begin(self) -> OnceGuard | Attempt:
        """Gives a guard if the job is due and no other attempt runs."""
        return self._attempt(OnceGuard, await take(self._handle.begin(self._remember, None)))

    async def try_begin_for(self, wait: Duration) -> OnceGuard | Attempt:
        """Waits for another attempt for up to `wait`."""
        call = self._handle.begin(self._remember, seconds(wait))
        return self._attempt(OnceGuard, await take(call))

    async def wait_done(self, timeout: Duration | None = None) -> bool:
        """Waits until the job is done, and never takes it. Returns false after the timeout."""
        # As with any timed call, the server gets the time for one answer.
        limit = max(limit_of(timeout), 0.25)
        return bool(await wait_for(self._handle.wait_done(self._remember), limit))

    async def forget(self) -> bool:
        """Makes the job due again. Returns whether it was done."""
        return await wait_for(self._handle.forget(self._remember))
