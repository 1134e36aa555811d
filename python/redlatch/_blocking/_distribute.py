"""A thread for each of a worker's segments."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from .. import _native
from .._arguments import Duration, seconds
from .._deferred import finished
from ._wait import wait

T = TypeVar("T")


class SegmentGuard:
    """A segment that `distribute` has given to a thread.

    It also counts as lost once the segment is to move. The lock is then kept until the work returns.
    """

    def __init__(self, assignment: _native.Assignment) -> None:
        self._assignment = assignment

    @property
    def fence(self) -> int:
        """The fencing token of the segment's mutex."""
        return self._assignment.fence

    def is_held(self) -> bool:
        """Whether the work may go on. It does no I/O, and once false it stays so."""
        return self._assignment.is_active()

    def lost(self, timeout: Duration | None = None) -> bool:
        """Waits until the segment is lost, or for `timeout`, and returns whether it is."""
        wait(self._assignment.ended(), None if timeout is None else seconds(timeout))
        return not self.is_held()


def work_on_segments(worker: _native.Worker, work: Callable[[int, SegmentGuard], T]) -> T:
    outcomes: list[Future[T]] = []
    threads: list[threading.Thread] = []

    def run(assignment: _native.Assignment) -> None:
        outcome: Future[T] = Future()
        try:
            if assignment.is_active():
                value = finished(work(assignment.segment, SegmentGuard(assignment)))
                if assignment.is_active():
                    outcome.set_result(value)
        except BaseException as error:  # noqa: BLE001 - the caller raises it
            outcome.set_exception(error)
        if outcome.done():
            outcomes.append(outcome)
            worker.stop()
        assignment.release()

    try:
        while assignment := wait(worker.next()):
            name, context = f"segment-{assignment.segment}", contextvars.copy_context()
            thread = threading.Thread(target=context.run, args=(run, assignment), name=name)
            thread.start()
            threads = [thread, *filter(threading.Thread.is_alive, threads)]
    finally:
        worker.stop()
        try:
            # The others take over each segment as it is freed, and not only after the slowest.
            leaving = worker.leave()
            leaving.start()
        finally:
            for thread in threads:
                thread.join()
    wait(leaving)
    return outcomes[0].result()
