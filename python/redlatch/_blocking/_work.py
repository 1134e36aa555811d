"""Work under a guard, on a thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .._base_guards import after_work
from .._deferred import finished
from .._process import working
from ._release import Releasing

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class Running(Releasing):
    def run(self, work: Callable[[Self], T]) -> T:
        """Calls `work` with this guard, and then releases the lock.

        A thread cannot be stopped, so long work should look at `is_held`. Raises `Lost` if the
        lock was lost before the work began or ended, and its `completed` says which.
        """
        with working(self._guard), self:
            value = finished(work(self))
            with after_work(value):
                self._finish()
            return value


G = TypeVar("G", bound=Running)


def work_as_leader(leadership: G, work: Callable[[G], T]) -> T:
    return leadership.run(work)
