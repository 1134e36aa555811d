"""Segments that are shared out among threads and tasks."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import until

import redlatch
from redlatch import Client, SegmentGuard


def test_a_thread_keeps_its_segment_until_it_returns(client: Client, other: Client) -> None:
    running: dict[int, int] = {}
    is_over = threading.Event()

    def work(segment: int, guard: SegmentGuard) -> str:
        running[segment] = guard.fence
        while not guard.lost(0.01):
            if is_over.is_set():
                return "finished"
        time.sleep(0.7)  # The other worker would have time to get in.
        del running[segment]
        return "moved"

    with ThreadPoolExecutor() as pool:
        worker = pool.submit(client.segmented("orders", 2).distribute, work)
        try:
            until(lambda: len(running) == 2)
            assert other.segmented("orders", 2).try_lock("key") is None
            assert other.segmented("orders", 2).distribute(lambda it, _: it not in running)
        finally:
            is_over.set()
        assert worker.result() == "finished"
    assert other.list() == []


def test_an_exception_ends_the_other_threads_and_frees_all(client: Client, other: Client) -> None:
    def work(segment: int, guard: SegmentGuard) -> None:
        if segment == 1:
            raise KeyError
        guard.lost()

    with pytest.raises(KeyError):
        client.segmented("orders", 3).distribute(work)
    until(lambda: other.list() == [])


def test_a_thread_refuses_work_that_would_run_later() -> None:
    async def work(segment: int, guard: SegmentGuard) -> None:
        pass

    with pytest.raises(TypeError, match="coroutine"):
        _ = Client.in_process().segmented("orders", 1).distribute(work)


async def test_tasks_clean_up_before_their_segments_move(
    aclient: redlatch.asyncio.Client, other: Client
) -> None:
    array = await aclient.segmented("orders", 4)
    running: dict[int, str] = {}

    def start(name: str) -> asyncio.Task[None]:
        async def work(segment: int, fence: int) -> None:
            assert segment not in running and fence > 0
            running[segment] = name
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.7)
                del running[segment]

        return asyncio.create_task(array.distribute(work))

    async def settles(names: str) -> None:
        await asyncio.to_thread(until, lambda: "".join(sorted(running.copy().values())) == names)

    first = start("a")
    await settles("aaaa")
    second = start("b")
    await settles("aabb")
    for worker, rest in [(first, "bbbb"), (second, "")]:
        worker.cancel()
        with pytest.raises(asyncio.CancelledError):
            await worker
        await settles(rest)
    await asyncio.to_thread(until, lambda: other.list() == [])


async def test_the_first_task_to_end_gives_its_value_or_its_exception() -> None:
    array = await redlatch.asyncio.Client.in_process().segmented("orders", 3)

    async def work(segment: int, fence: int) -> int:
        await asyncio.sleep(0 if segment == 2 else 3600)
        return segment

    async def fail(segment: int, fence: int) -> None:
        raise KeyError(await work(segment, fence))

    assert await array.distribute(work) == 2
    with pytest.raises(KeyError):
        await array.distribute(fail)
