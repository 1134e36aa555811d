"""Waiting under gevent, which a program may import and patch in at any time."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _native
from ._errors import Unsupported

T = TypeVar("T")


def is_patched(module: str) -> bool:
    # Another thread may be in the middle of the import.
    ask = getattr(sys.modules.get("gevent.monkey"), "is_module_patched", None)
    return bool(ask and ask(module))


def must_yield() -> bool:
    """Whether a wait that blocked the thread would stop other greenlets."""
    if "greenlet" not in sys.modules:
        return False
    ask = getattr(sys.modules.get("eventlet.patcher"), "is_monkey_patched", None)
    if ask and (ask("thread") or ask("socket")):
        raise Unsupported("redlatch does not work under eventlet: use gevent, threads or asyncio")
    gevent: Any = sys.modules.get("gevent")
    return hasattr(gevent, "Greenlet") and (
        is_patched("socket")
        or is_patched("threading")
        or isinstance(sys.modules["greenlet"].getcurrent(), gevent.Greenlet)
    )


def unpatched(module: str, name: str) -> Any:
    """A function of the standard library, as it is without gevent."""
    if is_patched(module):
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(importlib.import_module(module), name)


def sleep(seconds: float) -> None:
    sys.modules["gevent"].sleep(seconds)


class _Waiters:
    """One hub's greenlets that wait for a call. It keeps the hub running only while there are any."""

    def __init__(self, hub: Any) -> None:
        self.wakeups = _native.Wakeups()
        self.ids = itertools.count()
        self._events: dict[int, Any] = {}
        self._event_type = importlib.import_module("gevent.event").Event
        self._watcher = hub.loop.io(self.wakeups.fileno(), 1)

    def wait(self, call_id: int, timeout: float | None) -> None:
        if not self._events:
            self._watcher.start(self._wake)
        self._events[call_id] = woken = self._event_type()
        try:
            woken.wait(timeout)
        finally:
            del self._events[call_id]
            if not self._events:
                self._watcher.stop()

    def end(self) -> None:
        self._watcher.stop()
        for woken in self._events.values():
            woken.set()

    def _wake(self) -> None:
        for call_id in self.wakeups.take():
            if woken := self._events.get(call_id):
                woken.set()


_waiters: weakref.WeakKeyDictionary[Any, tuple[int, _Waiters]] = weakref.WeakKeyDictionary()
_main_hub: Any = None

# gevent's timers cannot be set much further ahead.
_LONGEST_PAUSE = 86_400.0


def wait(call: _native.Call[T], timeout: float | None) -> T:
    """The greenlet polls the call itself, so a kill cannot strand a result on its way."""
    global _main_hub
    hub = sys.modules["gevent"].get_hub()
    process, waiters = _waiters.get(hub, (None, None))
    if waiters is None or process != os.getpid():
        _, waiters = _waiters[hub] = (os.getpid(), _Waiters(hub))
        if hub.main_hub:
            _main_hub = hub
    call_id = next(waiters.ids)
    deadline = None if timeout is None else time.monotonic() + timeout
    while (result := call.poll(waiters.wakeups, call_id)) is None:
        left = None if deadline is None else min(deadline - time.monotonic(), _LONGEST_PAUSE)
        if left is not None and left <= 0:
            return cast(T, None)
        waiters.wait(call_id, left)
    return result[0]


def spawn(function: Callable[[], object]) -> bool:
    """Calls a function in a greenlet of the main thread, if gevent stands in for threads.

    The application's sockets and pools belong to that thread. Any thread may call this.
    """
    loop = None if _main_hub is None else _main_hub.loop
    if loop is None or not is_patched("threading"):
        return False
    loop.run_callback_threadsafe(sys.modules["gevent"].spawn, function)
    return True


def _after_fork() -> None:
    """Greenlets live on in the child, where nothing else would end their waits."""
    global _main_hub
    _main_hub = None
    for hub, (_, waiters) in list(_waiters.items()):
        if hub.thread_ident == unpatched("_thread", "get_ident")():
            # The hub may have been destroyed.
            with contextlib.suppress(ValueError):
                waiters.end()


os.register_at_fork(after_in_child=_after_fork)
