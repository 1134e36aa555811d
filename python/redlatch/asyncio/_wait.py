"""Waiting for a call in a task."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import weakref
from typing import TypeVar, cast

from .. import _native, _process
from .._errors import Error

T = TypeVar("T")


class _Waiters:
    """One event loop's tasks that wait for a call. The loop keeps this alive until it closes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.wakeups = _native.Wakeups()
        self.ids = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.wakeups.fileno(), self._wake_all)

    def wake(self, call_id: int) -> None:
        future = self.futures.get(call_id)
        if future is not None and not future.done():
            future.set_result(None)

    def _wake_all(self) -> None:
        for call_id in self.wakeups.take():
            self.wake(call_id)


# By process too, so that a forked child never reads its parent's wake-ups.
_waiters: weakref.WeakValueDictionary[tuple[int, asyncio.AbstractEventLoop], _Waiters]
_waiters = weakref.WeakValueDictionary()


async def wait(call: _native.Call[T], timeout: float | None = None) -> T:
    """Gives `None` if the timeout passes.

    The task polls the call itself, so a cancellation cannot strand a result on its way.
    """
    try:
        _process.enter()
        loop = asyncio.get_running_loop()
        key = (os.getpid(), loop)
        waiters = _waiters.get(key) or _waiters.setdefault(key, _Waiters(loop))
        call_id = next(waiters.ids)
        deadline = loop.time() + (math.inf if timeout is None else timeout)
        while (result := call.poll(waiters.wakeups, call_id)) is None:
            if (left := deadline - loop.time()) <= 0:
                return cast(T, None)
            waiters.futures[call_id] = woken = loop.create_future()
            timer = loop.call_later(left, waiters.wake, call_id) if left < math.inf else None
            try:
                await woken
            finally:
                if timer:
                    timer.cancel()
                del waiters.futures[call_id]
        return result[0]
    except Error:
        _process.end_daemon_thread()
        raise
    finally:
        call.cancel()


async def acquire(call: _native.Call[T]) -> T:
    """Lets other tasks run first, since a loop of acquisitions that need no I/O would starve them."""
    try:
        await asyncio.sleep(0)
        return await wait(call)
    finally:
        call.cancel()


async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)


def connect(connection: _native.Connection) -> None:
    """A constructor cannot be awaited, so the first call connects."""
