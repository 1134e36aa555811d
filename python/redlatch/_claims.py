"""Keeps a lock from ending unnoticed when the program lets go of its guard."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from . import _native
from ._arguments import decoded
from ._connection import Connection
from ._events import logger

Place = tuple[str, int]


def caller() -> Place | None:
    """The program's line that called the package, unless an event loop or a pool did."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("asyncio", "concurrent", "gevent", "threading"):
            break
        if package not in ("redlatch", "contextlib"):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


class Claim:
    """The guards of one hold share this. A grant with none never reached the program.

    The program may think that it has the lock for as long as it has not released it, so a hold
    whose last guard is collected runs out its lease.
    """

    __slots__ = ("_connection", "_guard", "_handle_made_at", "_taken_at")

    def __init__(
        self, guard: _native.Guard, connection: Connection, handle_made_at: Place | None
    ) -> None:
        self._connection, self._handle_made_at = connection, handle_made_at
        self._taken_at = caller()
        self._guard = guard

    @property
    def key(self) -> str:
        """The first lock's key, as the library's events give it."""
        prefix = self._connection.settings["prefix"]
        names = "".join(name for name, _ in self._guard.grants()[:1])
        return ("lock:" if prefix is None else decoded(prefix)) + names

    def __del__(self) -> None:
        # An interrupt may have cut the constructor short.
        left = self._guard.abandon() if hasattr(self, "_guard") else None
        if left is None:
            return
        file, line = self._taken_at or self._handle_made_at or ("<unknown>", 0)
        where = "at" if self._taken_at else "through the handle made at"
        message = (
            f"the guard of lock {self.key!r}, taken {where} {file}:{line}, was collected while "
            f"held, so the lock stays for {left:.3g} s with no renewal: use `with` or `unlock()`"
        )
        logger.warning("%s", message, extra={"lock": self.key, "taken_at": f"{file}:{line}"})
        warnings.warn_explicit(message, ResourceWarning, file, line)
