"""How a guard ends."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from .. import _base_guards
from .._errors import Error
from ._wait import wait

if TYPE_CHECKING:
    from typing_extensions import Self


class Releasing(_base_guards.LocalGuard):
    async def __aenter__(self) -> Self:
        self._check_held()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._must_unlock(error):
            try:
                await self.unlock()
            except Error as failure:
                self._unlock_failed(failure, error)

    async def unlock(self) -> None:
        """Releases the lock. Raises `Lost` if the hold was gone before the call."""
        await wait(self._guard.unlock())

    async def _finish(self) -> None:
        """Ends the guard after the work of `run`, unless that has ended it."""
        if self._guard.holds():
            # A failed release does not hide the value of work that finished under the lock.
            with contextlib.suppress(Error):
                await self.unlock()
        elif not self._guard.is_ended():
            self._give_up_if_lost()
            raise self._lost_error()
