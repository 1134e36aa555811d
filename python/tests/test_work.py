"""Work that is passed in: it runs under the lock or is refused, and errors say how far it got."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import anyio
import pytest
from servers import Server, is_granted, until

import redlatch
from redlatch import Client
from redlatch.asyncio import Client as AsyncioClient


async def coroutine(_: object = None) -> None:
    pytest.fail("it ran")


def generator(_: object = None) -> Iterator[None]:
    yield


async def async_generator(_: object = None) -> AsyncIterator[None]:
    yield


@pytest.mark.parametrize("work", [coroutine, generator, async_generator])
async def test_work_that_would_run_later_is_refused(work: Callable[..., object]) -> None:
    server = redlatch.testing.Server()
    client, aclient = server.client(), server.asyncio_client()

    async def forgets_to_await(*_: object) -> object:
        return work()

    for call in [
        lambda: client.once("job", 60).begin().run(work),
        lambda: client.mutex("job").lock().run(lambda _: work()),
        lambda: client.election("job").lead("me", work),
        redlatch.locked(client.mutex("job"))(lambda: work()),
    ]:
        with pytest.raises(TypeError, match="no lock"):
            call()
    once = aclient.once("job", 60)
    with pytest.raises(TypeError, match="no lock"):
        await (await once.begin()).run(forgets_to_await())
    with pytest.raises(TypeError, match="no lock"):
        await (await once.begin()).run_in_thread(work)
    with pytest.raises(TypeError, match="awaitable"):
        await (await once.begin()).run(work)
    with pytest.raises(TypeError, match="no lock"):
        await aclient.election("job").lead("me", forgets_to_await)
    with pytest.raises(TypeError, match="no lock"):
        await redlatch.locked(aclient.mutex("job"))(forgets_to_await)()
    assert is_granted(client.once("job", 60).begin(timeout=5))


def test_lost_says_whether_the_work_was_done(client: Client, other: Client) -> None:
    def bill(guard: redlatch.Guard | None = None) -> str:
        other.force_unlock("a")
        if isinstance(guard, redlatch.MutexGuard):
            guard.lost()
        return "receipt"

    def block() -> None:
        with client.mutex("a").lock():
            bill()

    guard = client.mutex("a").with_lease(1.5).lock()
    for call, expected in [
        (lambda: guard.run(bill), (True, "receipt")),
        (lambda: guard.run(bill), (False, None)),
        (block, (True, None)),
        (redlatch.locked(client.mutex("a"))(bill), (True, "receipt")),
        (lambda: client.once("a", 60).begin().run(bill), (True, "receipt")),
    ]:
        with pytest.raises(redlatch.Lost) as lost:
            call()
        assert (lost.value.completed, lost.value.result, lost.value.name) == (*expected, "a")


async def test_lost_says_whether_a_task_s_work_was_done(
    aclient: AsyncioClient, other: Client
) -> None:
    async def bill(pause: float) -> str:
        other.force_unlock("a")
        await asyncio.sleep(pause)
        return "receipt"

    with pytest.raises(redlatch.Lost) as lost:
        await redlatch.locked(aclient.mutex("a"))(bill)(0)
    assert (lost.value.completed, lost.value.result) == (True, "receipt")
    with pytest.raises(redlatch.Lost) as lost:
        await redlatch.locked(aclient.mutex("a").with_lease(1.5))(bill)(60)
    assert (lost.value.completed, lost.value.result) == (False, None)
    # The task is not left cancelled.
    assert await asyncio.wait_for(asyncio.sleep(0.01, True), 20)


def test_a_failed_record_keeps_the_result(server: Server) -> None:
    run = Client(server.url, outage_limit=0.3).once("a", 60).begin()
    with pytest.raises(redlatch.Unavailable) as failed:
        run.run(lambda _: server.stop() or "receipt")
    assert (failed.value.completed, failed.value.result) == (True, "receipt")


def test_work_may_complete_its_own_job(client: Client) -> None:
    assert client.once("a", 60).begin().run(lambda run: run.complete() or 7) == 7
    assert client.once("a", 60).begin() is None


Work = Callable[[], Awaitable[None]]


async def in_a_block(client: AsyncioClient, work: Work) -> None:
    async with client.mutex("a").lock():
        await work()


async def in_run(client: AsyncioClient, work: Work) -> None:
    await (await client.mutex("a").lock()).run(work())


async def decorated(client: AsyncioClient, work: Work) -> None:
    await redlatch.locked(client.mutex("a"))(work)()


async def as_leader(client: AsyncioClient, work: Work) -> None:
    await client.election("a").lead("me", lambda _: work())


@pytest.mark.parametrize("way", [in_a_block, in_run, decorated, as_leader])
async def test_a_cancel_scope_spares_shielded_work_and_threads(
    aclient: AsyncioClient, other: Client, way: Callable[..., Awaitable[None]]
) -> None:
    held, loop = [], asyncio.get_running_loop()

    def on_a_thread() -> None:
        loop.call_soon_threadsafe(scope.cancel)
        time.sleep(0.05)
        held.append(other.mutex("a").is_locked())

    async def work() -> None:
        try:
            await anyio.to_thread.run_sync(on_a_thread)
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.05)
                held.append(other.mutex("a").is_locked())

    with anyio.CancelScope() as scope:
        await way(aclient, work)
    assert held == [True, True] and scope.cancelled_caught
    until(lambda: not other.mutex("a").is_locked())


@pytest.mark.parametrize("by_scope", [False, True])
async def test_a_thread_keeps_its_lock_until_it_ends(
    aclient: AsyncioClient, other: Client, by_scope: bool
) -> None:
    started, may_end, scope = threading.Event(), threading.Event(), anyio.CancelScope()

    def work(guard: redlatch.OnceGuard) -> None:
        started.set()
        may_end.wait(20)
        guard.extend(40)

    async def job() -> None:
        with scope:
            async with await aclient.once("a", 60).begin() as run:
                await run.run_in_thread(work)

    task = asyncio.create_task(job())
    await asyncio.to_thread(started.wait)
    for _ in range(3):
        scope.cancel() if by_scope else task.cancel()
        await asyncio.sleep(0.01)
    assert not task.done() and other.mutex("a").is_locked()
    may_end.set()
    await asyncio.wait([task])
    assert scope.cancelled_caught if by_scope else task.cancelled()
    assert other.once("a", 60).begin() is None


async def test_a_thread_gives_its_value_or_never_starts(aclient: AsyncioClient) -> None:
    guard = await aclient.mutex("a").lock()
    assert await guard.run_in_thread(lambda it: it.fence) == guard.fence
    guard, ran = await aclient.mutex("a").lock(timeout=0), []
    task = asyncio.create_task(guard.run_in_thread(ran.append))
    task.cancel()
    await asyncio.wait([task])
    assert not ran and not guard.is_held()


async def test_a_run_goes_on_through_conversions(aclient: AsyncioClient) -> None:
    writer = await aclient.rwlock("a").write()

    async def work() -> bool:
        reader = await writer.downgrade()
        return await writer.lost() and not await reader.lost(0.02)

    assert await writer.run(work()) and not await aclient.rwlock("a").is_locked()


def test_a_shutdown_lets_a_thread_s_work_end(client: Client, other: Client) -> None:
    stopping = threading.Thread(target=client.shutdown)

    def work(guard: redlatch.MutexGuard) -> bool:
        stopping.start()
        assert guard.lost(20)
        return other.mutex("job").try_lock_for(0.3) is None

    with pytest.raises(redlatch.Lost) as lost:
        client.mutex("job").lock().run(work)
    stopping.join()
    assert lost.value.result is True and not other.mutex("job").is_locked()


async def test_a_shutdown_lets_a_task_s_work_end(aclient: AsyncioClient, other: Client) -> None:
    started, was_kept = asyncio.Event(), []

    async def work(_: int) -> None:
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            was_kept.append(other.mutex("job").try_lock_for(0.3) is None)

    leading = asyncio.create_task(aclient.election("job").lead("me", work))
    await started.wait()
    await aclient.shutdown()
    assert was_kept == [True] and not other.mutex("job").is_locked()
    with pytest.raises(redlatch.Closed):
        await leading


async def test_wait_done_never_takes_the_job(client: Client, aclient: AsyncioClient) -> None:
    job = client.once("job", 60)
    waiting = asyncio.create_task(aclient.once("job", 60).wait_done())
    assert not await asyncio.to_thread(job.wait_done, 0.3) and not waiting.done()
    run = job.try_begin()
    assert isinstance(run, redlatch.OnceGuard)
    run.complete()
    assert await waiting and job.wait_done() and job.wait_done(0)
