"""The thread that does what the library's threads may not: log, and call credentials providers."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import _greenlets, _native
from ._arguments import login

logger = logging.getLogger("redlatch")

# How long an exit or a fork waits for a handler.
_LOG_WAIT = 0.2
# How often the thread sees whether a greenlet that it waits for will still run.
_GREENLET_WAIT = 0.02


class Provider:
    """Only a client keeps its provider alive, so a provider may refer back to the client."""

    def __init__(self, provider_id: str, function: Callable[[], object]) -> None:
        self.function = function
        _providers[provider_id] = self


_providers: weakref.WeakValueDictionary[str, Provider] = weakref.WeakValueDictionary()


class Events:
    def __init__(self) -> None:
        self._is_ending = False
        self._running = _new_lock()
        self._logging = threading.RLock()

    def start(self) -> None:
        update_log_level()
        self._running.acquire()
        if not _start_thread(self._deliver):
            self._running.release()

    def end(self) -> None:
        self._is_ending = True
        _native.end_events()
        self._running.acquire(timeout=_LOG_WAIT)

    def pause(self) -> None:
        """Waits for a handler that is writing, whose stream a child would inherit locked."""
        self._logging.acquire(timeout=_LOG_WAIT)

    def resume(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._logging.release()

    def _deliver(self) -> None:
        threading.current_thread().name = "redlatch-events"
        while event := _native.next_event():
            update_log_level()
            if isinstance(event, tuple):
                self._log(*event)
            elif isinstance(event, _native.CredentialsRequest):
                # It may take long, and events must not wait for it.
                provide = functools.partial(_provide, event)
                if self._is_ending or not _greenlets.spawn(provide):
                    _start_thread(provide)
        self._running.release()

    def _log(self, level: int, message: str, fields: list[tuple[str, object]]) -> None:
        begun, ended = _new_lock(), _new_lock()
        ended.acquire()

        def log_once() -> None:
            if begun.acquire(blocking=False):
                try:
                    logger.log(level, "%s", message, extra=dict(fields))
                except Exception:
                    # A faulty handler or filter must not end the delivery of events.
                    sys.excepthook(*sys.exc_info())
                finally:
                    ended.release()

        if not self._is_ending and _greenlets.spawn(log_once):
            while not self._is_ending:
                if ended.acquire(timeout=_GREENLET_WAIT):
                    return
        with self._logging:
            log_once()


def update_log_level() -> None:
    _native.set_log_level(max(logger.getEffectiveLevel(), 0))


def _provide(request: _native.CredentialsRequest) -> None:
    try:
        provider = _providers.get(request.provider_id)
        if provider is None:
            request.fail("its client was collected")
        else:
            request.answer(*login(provider.function()))
    except Exception as error:
        request.fail(f"{type(error).__name__}: {error}")


def _new_lock() -> Any:
    return _greenlets.unpatched("_thread", "allocate_lock")()


def _start_thread(function: Callable[[], None]) -> bool:
    """gevent would make a `threading.Thread` a greenlet, and breaks one that it finds running."""
    try:
        _greenlets.unpatched("_thread", "start_new_thread")(function, ())
    except RuntimeError:
        # Python starts no threads while it shuts down.
        return False
    return True
