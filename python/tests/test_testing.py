"""The server in memory."""

import asyncio

import pytest
from servers import is_granted

import redlatch
from redlatch import Loss
from redlatch.testing import Server


async def test_blocking_and_asyncio_clients_share_it() -> None:
    server = Server()
    first, second = server.client(), server.asyncio_client()
    with first.mutex("a").lock() as guard:
        waiting = asyncio.create_task(second.mutex("a").lock())
        while not (info := await second.inspect("a")).waiters:
            await asyncio.sleep(0.001)
        assert (info.holders[0].label, info.waiters[0].label) == ("client-1", "client-2")
    async with await waiting as successor:
        assert successor.fence > guard.fence


def test_an_outage_and_a_cut() -> None:
    server = Server()
    first, second = server.client(lease=0.3), server.client()
    server.stop()
    with pytest.raises(redlatch.Unavailable):
        first.mutex("a").lock(timeout=0)
    server.start()
    guard = first.mutex("a").lock()
    server.cut(first)
    assert is_granted(second.mutex("a").lock(timeout=20)) and guard.loss() is Loss.EXPIRED
    server.heal(first)
    assert is_granted(first.mutex("a").lock(timeout=20))
    with pytest.raises(redlatch.Invalid, match="this server"):
        Server().cut(first)


def test_a_killed_client_releases_nothing() -> None:
    server = Server()
    first = server.client()
    guard = first.mutex("a").lock()
    server.kill(first)
    assert guard.loss() is Loss.SHUTDOWN and server.client().mutex("a").is_locked()
    with pytest.raises(redlatch.Closed):
        first.mutex("b").lock()


def test_a_restart_keeps_locks_and_a_wipe_takes_them() -> None:
    server = Server()
    first, second = (server.client(recovery_grace=0.5) for _ in range(2))
    guard = first.mutex("a").lock()
    server.restart()
    assert second.mutex("a").try_lock() is None
    guard.extend(40)
    server.wipe()
    assert is_granted(second.mutex("a").lock(timeout=5))
    with pytest.raises(redlatch.Lost):
        guard.unlock()
