"""A task for each of a worker's segments."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .. import _native
from .._deferred import finished
from ._wait import wait
from ._work import outwait

T = TypeVar("T")


async def work_on_segments(worker: _native.Worker, work: Callable[[int, int], Awaitable[T]]) -> T:
    outcomes: list[asyncio.Future[T]] = []
    supervisors: set[asyncio.Future[None]] = set()

    async def call(assignment: _native.Assignment) -> T:
        if not assignment.is_active():
            raise asyncio.CancelledError
        return finished(await work(assignment.segment, assignment.fence), may_be_a_future=True)

    async def supervise(assignment: _native.Assignment) -> None:
        task = asyncio.ensure_future(call(assignment))
        ended = asyncio.ensure_future(wait(assignment.ended()))
        try:
            await asyncio.wait((task, ended), return_when=asyncio.FIRST_COMPLETED)
        finally:
            ended.cancel()
            task.cancel()
            try:
                await outwait(task)
                if not task.cancelled() and (task.exception() or assignment.is_active()):
                    outcomes.append(task)
                    worker.stop()
            finally:
                assignment.release()

    try:
        while assignment := await wait(worker.next()):
            supervisor = asyncio.ensure_future(supervise(assignment))
            supervisors.add(supervisor)
            supervisor.add_done_callback(supervisors.discard)
    finally:
        worker.stop()
        try:
            # The others take over each segment as it is freed, and not only after the slowest.
            leaving = worker.leave()
            leaving.start()
        finally:
            await outwait(asyncio.gather(*supervisors, return_exceptions=True))
    await wait(leaving)
    return outcomes[0].result()
