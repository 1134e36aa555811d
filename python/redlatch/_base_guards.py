"""The parts of guards that never wait, and so serve both threads and asyncio."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import NoReturn

from . import _native, _process
from ._arguments import Name, decoded
from ._claims import Claim
from ._errors import Error, Lost, about
from ._events import logger
from ._records import Loss


class LocalGuard:
    """The least that a guard has."""

    def __init__(self, guard: _native.Guard, claim: Claim) -> None:
        self._guard = guard
        self._claim = claim
        self._grants = guard.grants()

    def __repr__(self) -> str:
        names = "".join(f" {name!r}" for name, _ in self._grants[:3])
        return f"<redlatch {type(self).__name__}{names}, {'' if self.is_held() else 'not '}held>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a guard cannot be copied or pickled; `detach` gives a ticket that can")

    def is_held(self) -> bool:
        """Whether the lock is known to be held now. It does no I/O, and once false it stays so."""
        return self._guard.is_held()

    def _lost_error(self) -> Lost:
        names = [name for name, _ in self._grants]
        cause = self._guard.loss()
        what = "the hold was lost" + (f" ({cause})" if cause else "")
        if self._guard.is_downgraded() and self._guard.holds():
            what = "the guard was downgraded: use the one that this gave"
        return about(names, Lost(f"lock {', '.join(map(repr, names[:3]))}: {what}"))

    def _check_held(self) -> None:
        """Keeps work from starting on a guard that was lost, released or downgraded."""
        if not self.is_held():
            self._give_up_if_lost()
            raise self._lost_error()

    def _give_up_if_lost(self) -> None:
        if not self._guard.holds():
            self._guard.release()
            _process.end_daemon_thread()

    def _must_unlock(self, error: BaseException | None) -> bool:
        """Whether the end of a `with` block must wait for a release."""
        if self._guard.is_ended():
            return False
        was_held = self._guard.holds()
        if was_held and (error is None or isinstance(error, Exception)):
            return True
        # A lost lock needs no answer, and Ctrl-C or a cancellation must not wait for one.
        self._guard.release()
        if error is None and not was_held:
            _process.end_daemon_thread()
            with after_work():
                raise self._lost_error()
        return False

    def _unlock_failed(self, failure: Error, error: BaseException | None) -> None:
        """The work was done under the lock unless that was lost, so nothing else is raised."""
        if not isinstance(failure, Lost):
            fields = {"lock": self._claim.key, "error": str(failure)}
            logger.warning("a release was not confirmed: %s", failure, extra=fields)
        elif error is None:
            with after_work():
                raise failure


@contextlib.contextmanager
def after_work(result: object = None) -> Iterator[None]:
    """Has an error say that the work was done, and what it gave."""
    try:
        yield
    except Error as error:
        error.completed, error.result = True, result
        raise


class Guard(LocalGuard):
    def valid_until(self) -> float:
        """Until when the lock is known to be held, on the clock of `time.monotonic`."""
        return time.monotonic() + self._guard.valid_for()

    def loss(self) -> Loss | None:
        """Why the lock was lost, or `None` if it was not."""
        cause = self._guard.loss()
        return None if cause is None else Loss(cause)


class Named(Guard):
    @property
    def name(self) -> str:
        """The name of its lock, without the prefix, as `inspect` takes it."""
        return self._grants[0][0]


class Fenced(Named):
    @property
    def fence(self) -> int:
        """The fencing token, which is above that of every earlier writer of this lock."""
        fence: int = self._grants[0][1]
        return fence


class Many(Guard):
    @property
    def names(self) -> list[str]:
        """The names or keys that were asked for, in the order in which they were taken."""
        return [name for name, _ in self._grants]

    @functools.cached_property
    def fences(self) -> dict[str, int]:
        """The fence of each name."""
        return dict(self._grants)

    def fence(self, name: Name) -> int | None:
        """The fence of one name, or `None` if it was not asked for."""
        return self.fences.get(decoded(name))
