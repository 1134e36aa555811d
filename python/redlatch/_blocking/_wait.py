"""Waiting for a call on a thread, or in a greenlet."""

from __future__ import annotations

from time import sleep as _sleep
from typing import TypeVar

from .. import _greenlets, _native, _process
from .._errors import Error

T = TypeVar("T")


def wait(call: _native.Call[T], timeout: float | None = None) -> T:
    """Gives `None` if the timeout passes. An exception from a signal handler cancels the call."""
    try:
        _process.enter()
        if _greenlets.must_yield():
            return _greenlets.wait(call, timeout)
        return call.wait(_process.is_main_thread(), timeout)
    except Error:
        _process.end_daemon_thread()
        raise
    finally:
        call.cancel()


def acquire(call: _native.Call[T]) -> T:
    """Lets other greenlets run first, which a loop of acquisitions with no I/O would starve."""
    if _greenlets.must_yield():
        _greenlets.sleep(0)
    return wait(call)


def sleep(seconds: float) -> None:
    (_greenlets.sleep if _greenlets.must_yield() else _sleep)(seconds)


def connect(connection: _native.Connection) -> None:
    wait(connection.connect())
