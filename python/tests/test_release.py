"""The samples in the manual of release 505f65d. A failure is mended in the package, not here."""

from datetime import timedelta

from servers import Server

import redlatch


async def test_the_released_samples_run(server: Server) -> None:
    fences = []

    client = redlatch.Client(server.url, lease=30)
    with client.mutex("order:42").lock(timeout=5) as guard:
        fences.append(guard.fence)

    if tried := client.mutex("report").try_lock():
        with tried:
            fences.append(tried.fence)

    for _ in range(2):
        if run := client.once("invoices:2026-12", timedelta(days=40)).begin():
            with run:
                fences.append(run.fence)
                run.complete()

    @redlatch.locked(lambda order: client.mutex(f"order:{order}"), timeout=5)
    def charge(order: int) -> None:
        fences.append(redlatch.current_guard().fence)

    charge(42)

    async def reload_config() -> None:
        fences.append(reader.fence)

    async with redlatch.asyncio.Client(server.url).rwlock("config").read() as reader:
        await reader.run(reload_config())

    assert len(fences) == 5 and fences == sorted(fences)
