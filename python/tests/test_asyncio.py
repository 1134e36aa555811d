"""The locks from asyncio, and what cancellation leaves behind."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator

import pytest
from servers import Server, output_of, python, until

import redlatch
from redlatch.asyncio import Client, Guard


async def test_each_primitive(aclient: Client, other: redlatch.Client) -> None:
    async with aclient.rwlock("config").read() as reader:
        assert other.rwlock("config").try_write() is None
        assert (await reader.try_upgrade()).fence > reader.fence
    async with aclient.semaphore("gpus", 2).acquire():
        assert await aclient.semaphore("gpus", 2).available_permits() == 1
    async with (await aclient.segmented("users", 4)).lock("ann") as guard:
        assert [info.name for info in await aclient.list()] == [guard.name]
    async with aclient.lock_many(["a", "b"]):
        assert await aclient.mutex("a").try_lock() is None
        with pytest.raises(redlatch.Busy):
            await aclient.mutex("b").lock(timeout=0.01)
    async with aclient.election("boss").campaign("me"):
        assert (await anext(aclient.election("boss").watch())).value == "me"
    guard = await asyncio.create_task(aclient.mutex("seat").lock())
    async with aclient.resume(await guard.detach()) as resumed:
        assert resumed.fence == guard.fence
    once = aclient.once("invoices", 60)
    assert await (await once.begin()).run(asyncio.sleep(0, "sent")) == "sent"
    assert await once.begin() is None
    assert await aclient.list() == []


def test_it_has_the_calls_of_the_blocking_api() -> None:
    def calls(kind: type) -> set[str]:
        return {name for name in dir(kind) if not name.startswith("_")}

    for name in set(redlatch.asyncio.__all__) - {"Acquiring"}:
        ours = calls(getattr(redlatch.asyncio, name)) - {"run_in_thread"}
        assert ours == calls(getattr(redlatch, name))


def test_a_client_connects_on_first_use_and_outlives_its_loops(server: Server) -> None:
    connections = server.redis.info()["total_connections_received"]
    mutex = Client(server.url).mutex("order")
    assert server.redis.info()["total_connections_received"] == connections
    descriptors = []
    for _ in range(20):
        assert not asyncio.run(mutex.is_locked())
        descriptors.append(len(os.listdir("/dev/fd")))
    assert descriptors[-1] < descriptors[0] + 10


async def test_tasks_exclude_each_other(aclient: Client) -> None:
    fences = []

    async def work() -> None:
        async with aclient.mutex("order").lock() as guard:
            fences.append(guard.fence)
            await asyncio.sleep(0)
            assert fences[-1] == guard.fence

    await asyncio.gather(*(work() for _ in range(200)))
    assert fences == sorted(set(fences)) and len(fences) == 200


@pytest.mark.parametrize("url", ["server", "none"])
def test_many_tasks_need_few_threads(server: Server, url: str) -> None:
    program = f"""
        async def work(client, name):
            for _ in range(2):
                async with client.lock_many([f"a{{name}}", f"b{{name}}"]), client.mutex("all").lock():
                    await asyncio.sleep(0)
            return len(os.listdir("/proc/self/task"))

        async def main():
            kind = redlatch.asyncio.Client
            client = kind(URL) if {url == "server"} else kind.in_process()
            print(max(await asyncio.gather(*(work(client, name) for name in range(100)))))

        asyncio.run(main())
    """
    with python(server, program) as process:
        assert int(output_of(process)[0]) <= 5


async def test_a_lease_is_renewed_while_the_loop_is_blocked(aclient: Client) -> None:
    async with aclient.mutex("order").with_lease(1).lock() as guard:
        time.sleep(2.5)  # noqa: ASYNC251
        assert guard.is_held()


async def test_leaving_a_lost_block_raises(aclient: Client, other: redlatch.Client) -> None:
    with pytest.raises(redlatch.Lost):
        async with aclient.mutex("order").lock():
            other.force_unlock("order")


async def test_run_cancels_the_work_on_loss(aclient: Client, other: redlatch.Client) -> None:
    steps = []

    async def work() -> None:
        other.force_unlock("order")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    guard = await aclient.mutex("order").with_lease(1.5).lock()
    with pytest.raises(redlatch.Lost):
        await guard.run(work())
    assert (steps, guard.loss()) == (["cleaned up"], redlatch.Loss.REMOVED)
    with pytest.raises(redlatch.Lost):
        await guard.run(work())
    assert len(steps) == 1


async def test_cancelled_work_ends_before_its_lock_is_released(aclient: Client) -> None:
    guard, started, held = await aclient.mutex("order").lock(), asyncio.Event(), []

    async def work() -> None:
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            held.append(guard.is_held())

    task = asyncio.create_task(guard.run(work()))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert held == [True] and not guard.is_held()


async def test_lead_starts_the_work_anew_after_a_loss(
    aclient: Client, other: redlatch.Client
) -> None:
    terms = []

    async def work(term: int) -> str:
        terms.append(term)
        if len(terms) == 1:
            other.force_unlock("boss")
            await asyncio.Event().wait()
        return "finished"

    assert await aclient.election("boss").with_lease(1.5).lead("me", work) == "finished"
    assert len(terms) == 2 and terms[0] < terms[1]


async def test_a_cancelled_waiter_leaves_the_queue(aclient: Client, other: redlatch.Client) -> None:
    with other.mutex("order").lock():
        task = asyncio.create_task(aclient.mutex("order").lock())
        await asyncio.to_thread(until, lambda: other.inspect("order").waiters)
        task.cancel()
        await asyncio.to_thread(until, lambda: not other.inspect("order").waiters)
        assert task.cancelled()


class CancelledAt:
    """Runs a coroutine, and cancels its task at its nth suspension: as that begins, or as it ends."""

    def __init__(self, coroutine: Coroutine[object, None, None], step: int, late: bool) -> None:
        self.coroutine, self.step, self.late = coroutine, step, late

    def __await__(self) -> Generator[object, None, None]:
        with contextlib.suppress(StopIteration):
            awaited = self.coroutine.send(None)
            for step in itertools.count():
                try:
                    if step == self.step and not self.late:
                        asyncio.current_task().cancel()
                    yield awaited
                    if step == self.step:
                        raise asyncio.CancelledError
                except asyncio.CancelledError as cancellation:
                    awaited = self.coroutine.throw(cancellation)
                else:
                    awaited = self.coroutine.send(None)


ACQUISITIONS: dict[str, Callable[[Client], Awaitable[Guard]]] = {
    "mutex": lambda client: client.mutex("a").lock(),
    "try_lock": lambda client: client.mutex("a").try_lock_for(5),
    "read": lambda client: client.rwlock("a").read(),
    "many": lambda client: client.lock_many(["a", "b"]),
    "permit": lambda client: client.semaphore("a", 2).acquire(),
    "campaign": lambda client: client.election("a").campaign("me"),
}


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("kind", ACQUISITIONS)
async def test_cancelling_at_any_await_leaves_no_lock(
    aclient: Client, server: Server, kind: str, late: bool
) -> None:
    async def use() -> None:
        async with await ACQUISITIONS[kind](aclient) as guard:
            await guard.extend(40)
            await guard.run(asyncio.sleep(0))

    # The tracebacks are kept, so that no release can be the garbage collector's doing.
    cancellations = []

    async def cancelled_at(step: int) -> None:
        try:
            await CancelledAt(use(), step, late)
        except asyncio.CancelledError as cancellation:
            cancellations.append(cancellation)

    for step in itertools.count():
        await asyncio.create_task(cancelled_at(step))
        await aclient.inspect("a")
        until(lambda: not server.locks(), limit=10)
        if len(cancellations) == step:
            break
    assert len(cancellations) >= 2


async def test_a_run_cancelled_before_its_first_step_releases(
    aclient: redlatch.asyncio.Client,
) -> None:
    guard = await aclient.mutex("job").lock()
    task = asyncio.create_task(guard.run(asyncio.Event().wait()))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not guard.is_held()
    async with aclient.mutex("job").lock(timeout=10) as successor:
        assert successor.fence > guard.fence


async def test_a_released_guard_starts_no_block(aclient: redlatch.asyncio.Client) -> None:
    async with aclient.mutex("job").lock() as guard:
        pass
    with pytest.raises(redlatch.Lost):
        async with guard:
            pytest.fail("the block ran with no lock")
