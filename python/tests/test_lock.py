"""`Lock`, used as the standard library's and redis-py's are."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Server, until

import redlatch
from redlatch import Client, Lock


def test_it_has_the_calls_of_a_threading_lock(client: Client, other: Client) -> None:
    ours, theirs = Lock(client.mutex("a")), Lock(other.mutex("a"))
    assert ours.acquire(blocking=False) is True
    assert ours.locked() and theirs.locked() and ours.owned() and not theirs.owned()
    assert ours.acquire(False) is False and theirs.acquire(True, 0.01) is False
    with ThreadPoolExecutor() as pool:
        pool.submit(ours.release).result()
    with theirs:
        assert theirs.guard.fence > 0
    with pytest.raises(RuntimeError):
        theirs.release()
    with pytest.raises(ValueError, match="timeout"):
        ours.acquire(False, 1)
    with (condition := threading.Condition(ours)):
        assert not condition.wait(0.01)


def test_it_takes_turns_with_redis_py(client: Client, server: Server) -> None:
    ours, theirs = Lock(client.mutex("a"), blocking_timeout=0.01), server.redis.lock("lock:a", 30)
    for first, second in [(ours, theirs), (theirs, ours)]:
        assert first.acquire(blocking=False)
        assert not second.acquire(blocking=True, blocking_timeout=0.01, sleep=0.001)
        first.release()
    with theirs, pytest.raises(redlatch.Busy), ours:
        pytest.fail("the block ran with no lock")


def test_a_holder_that_lost_it_does_not_release_its_successor(client: Client) -> None:
    lock = Lock(client.mutex("a").with_lease(1.5))
    lock.acquire()
    client.force_unlock("a")
    with ThreadPoolExecutor(1) as successor:
        assert successor.submit(lock.acquire).result()
        with pytest.raises(redlatch.Lost):
            lock.release()
        assert successor.submit(lock.owned).result()
        successor.submit(lock.release).result()


async def test_it_has_the_calls_of_an_asyncio_lock(
    aclient: redlatch.asyncio.Client, other: Client
) -> None:
    lock = redlatch.asyncio.Lock(aclient.mutex("a"))
    assert await asyncio.wait_for(lock.acquire(), 20) and lock.locked() is True
    assert not await lock.acquire(blocking=False)
    kept = lock.release()
    until(lambda: not other.mutex("a").is_locked())
    assert lock.locked() is False and await kept is None
    async with (condition := asyncio.Condition(lock)):
        asyncio.get_running_loop().call_later(0.01, asyncio.current_task().cancel)
        with pytest.raises(asyncio.CancelledError):
            await condition.wait()
    await lock.acquire(blocking_timeout=5)
    other.force_unlock("a")
    with pytest.raises(redlatch.Lost):
        await lock.release()
    with pytest.raises(TypeError, match="asyncio"):
        redlatch.asyncio.Lock(other.mutex("a"))
