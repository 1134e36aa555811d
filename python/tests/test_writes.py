"""Data commands that run only under a hold."""

import asyncio
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from servers import Server, is_granted

import redlatch
from redlatch import Client, Loss
from redlatch.asyncio import Client as AsyncioClient

INCR = [("INCR", "count")]


def test_every_exclusive_guard_writes_and_commit_releases(client: Client, server: Server) -> None:
    job = client.once("a", 60)
    takers = [client.mutex("a").lock, client.rwlock("a").write, job.begin]
    for done, take in enumerate([lambda: client.election("a").campaign("me"), *takers]):
        with take() as guard:
            assert guard.execute(INCR) == [2 * done + 1] and guard.is_held()
            assert guard.commit(INCR) == [2 * done + 2] and not guard.is_held()
            assert not server.redis.exists("lock:a")
    assert job.begin() is None and guard.loss() is None
    with pytest.raises(redlatch.Lost):
        guard.execute(INCR)


def test_arguments_and_replies_keep_their_types(client: Client) -> None:
    commands: list[redlatch.Command] = [
        ("set", "é", b"\xff\0"),
        (b"MGET", "é".encode(), "missing"),
        ("INCRBY", "high", 2**63 - 1),
        ("ZADD", "scores", 0.25, "a"),
        ("ZSCORE", "scores", "a"),
    ]
    replies = client.mutex("a").lock().commit(iter(commands))
    assert replies == [b"OK", [b"\xff\0", None], 2**63 - 1, 1, b"0.25"]


def test_bad_commands_run_nothing(client: Client, server: Server) -> None:
    wrong: Any
    with client.mutex("a").lock() as guard:
        for wrong in ["GET", ("GET",), ("GET", 1), ("SET", "b", None), ("SET", "b", True)]:
            with pytest.raises(TypeError):
                guard.execute([*INCR, wrong])
        for wrong in [[("FLUSHALL", "")], [("DEL", "b", "lock:a")], itertools.cycle(INCR)]:
            with pytest.raises(redlatch.Invalid):
                guard.execute(itertools.chain(INCR, wrong))
        assert not server.redis.exists("count")
        with pytest.raises(redlatch.Conflict, match=r"command 2 \(LPUSH") as failed:
            guard.commit([*INCR, ("LPUSH", "count", 1), *INCR])
    assert failed.value.name == "a" and server.redis.get("count") == b"1"
    assert is_granted(client.mutex("a").try_lock())
    with pytest.raises(redlatch.Unsupported):
        Client.in_process().mutex("a").lock().commit(INCR)


def test_a_guard_that_was_overtaken_or_downgraded_writes_nothing(
    client: Client, other: Client, server: Server
) -> None:
    stale = client.mutex("a").lock()
    other.force_unlock("a")
    with pytest.raises(redlatch.Lost) as lost:
        stale.commit(INCR)
    assert stale.loss() is Loss.REMOVED and not lost.value.completed
    writer = client.rwlock("a").write()
    with writer.downgrade():
        for call in (writer.execute, writer.commit):
            with pytest.raises(redlatch.Lost, match="downgraded"):
                call(INCR)
    assert not server.redis.exists("count")


async def test_threads_and_tasks_lose_no_update(
    client: Client, aclient: AsyncioClient, server: Server
) -> None:
    def in_thread(_: int) -> None:
        with client.mutex("a").lock() as guard:
            (count,) = guard.execute([("GET", "count")])
            guard.commit([("SET", "count", int(count or 0) + 1)])

    async def in_task() -> None:
        async with aclient.mutex("a").lock() as guard:
            (count,) = await guard.execute([("GET", "count")])
            await guard.commit([("SET", "count", int(count or 0) + 1)])

    with ThreadPoolExecutor(4) as pool:
        threads = pool.map(in_thread, range(50))
        await asyncio.gather(*(in_task() for _ in range(50)))
        list(threads)
    assert server.redis.get("count") == b"100"


async def test_work_that_commits_is_not_cancelled_for_it(aclient: AsyncioClient) -> None:
    @redlatch.locked(aclient.mutex("a"))
    async def sell() -> list[Any]:
        await asyncio.sleep(0.01)
        replies = await redlatch.current_guard(redlatch.asyncio.MutexGuard).commit(INCR)
        return await asyncio.sleep(0.01, replies)

    assert await sell() == [1]
    job = await aclient.once("a", 60).begin()

    async def complete() -> int:
        await job.complete()
        return await asyncio.sleep(0.01, 7)

    assert await job.run(complete()) == 7


async def test_a_cancelled_call_ends_the_hold(aclient: AsyncioClient, server: Server) -> None:
    guard = await aclient.mutex("a").lock()
    server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(guard.execute(INCR), 0.05)
    assert not guard.is_held()
    server.process.send_signal(signal.SIGCONT)
    successor = await aclient.mutex("a").lock()
    assert await successor.commit([("GET", "count")]) in ([None], [b"1"])


def test_the_server_in_memory_has_the_data() -> None:
    server = redlatch.testing.Server()
    assert server.execute(("HSET", "stock", "a", 5)) == 1
    server.client().mutex("a").lock().commit([("HINCRBY", "stock", "a", -1)])
    stale = server.client().mutex("a").lock()
    server.wipe()
    with pytest.raises(redlatch.Lost):
        stale.commit([("DEL", "stock")])
    assert server.execute(("HGETALL", "stock")) == [b"a", b"4"]
    with pytest.raises(redlatch.Conflict):
        server.execute(("GET", "stock"))
