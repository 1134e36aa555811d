"""The decorator."""

import asyncio
import contextlib
from collections.abc import Iterator

import pytest
from servers import Server

import redlatch
from redlatch import Client


def test_a_job_holds_the_lock_of_its_arguments(client: Client, other: Client) -> None:
    @redlatch.locked(lambda order: client.mutex(f"order:{order}"), timeout=0)
    def charge(order: int) -> int:
        assert other.mutex(f"order:{order}").try_lock() is None
        with pytest.raises(TypeError, match="SemaphorePermit"):
            redlatch.current_guard(redlatch.SemaphorePermit)
        assert redlatch.current_guard(redlatch.MutexGuard) is redlatch.current_guard()
        return redlatch.current_guard().fence

    assert charge(1) < charge(order=1) and charge.__name__ == "charge"
    with other.mutex("order:1").lock(), pytest.raises(redlatch.Busy):
        charge(1)
    with pytest.raises(RuntimeError, match="no function decorated"):
        redlatch.current_guard()


async def test_an_async_job_is_cancelled_on_loss(
    aclient: redlatch.asyncio.Client, other: Client
) -> None:
    @redlatch.locked(aclient.semaphore("reports", 2).with_lease(1.5))
    async def report() -> None:
        other.force_unlock(redlatch.current_guard().name)
        await asyncio.Event().wait()

    with pytest.raises(redlatch.Lost):
        await report()


async def test_an_async_job_reports_a_loss_that_only_the_release_finds(
    aclient: redlatch.asyncio.Client, server: Server
) -> None:
    @redlatch.locked(aclient.mutex("job"))
    async def job() -> None:
        server.redis.flushall()

    with pytest.raises(redlatch.Lost):
        await job()


async def test_a_job_that_would_run_without_its_lock_is_refused(client: Client) -> None:
    def generator() -> Iterator[int]:
        yield 1

    locked = redlatch.locked(client.mutex("job"))
    with pytest.raises(TypeError, match="generator"):
        locked(generator)
    with pytest.raises(TypeError, match="generator"):
        locked(contextlib.contextmanager(generator))
    with pytest.raises(TypeError, match=r"redlatch\.asyncio\.Client"):
        await locked(asyncio.sleep)(0)
    with pytest.raises(TypeError, match="coroutine"):
        locked(lambda: asyncio.sleep(0))()
