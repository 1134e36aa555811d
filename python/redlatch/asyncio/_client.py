"""The client."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from .. import _base, _records
from .._arguments import Duration, Name, encoded, seconds, whole
from .._records import Holder, LockInfo, ServerReport
from ._guards import MutexGuard
from ._locks import Election, Once, Segmented, Semaphore, _ManyLocks
from ._wait import connect, wait
from ._work import acquiring

if TYPE_CHECKING:
    from typing_extensions import Self


class Client(_ManyLocks, _base.Client):
    """A connection to the servers that keep the locks. Make one for the process, and share it.

    A blocking client connects at once, unless it is `lazy`, and one for asyncio on first use. It
    reconnects by itself, in another process too. An `async with` block shuts it down at its end.
    """

    def _connect(self) -> None:
        connect(self._connection.native)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.shutdown()

    def semaphore(self, name: Name, limit: int) -> Semaphore:
        """The semaphore of a name, with `limit` permits."""
        return Semaphore(*self._named(name), limit)

    def election(self, name: Name) -> Election:
        """The leader election of a name."""
        return Election(*self._named(name))

    def once(self, name: Name, remember: Duration) -> Once:
        """The job of a name, which once completed counts as done for `remember`."""
        return Once(*self._named(name), remember)

    async def segmented(self, name: Name, count: int) -> Segmented:
        """Opens an array of `count` locks. Raises `Conflict` if it has another count."""
        array = self._handle.array(encoded(name), whole(count, "the number of segments"))
        await wait(array.open())
        return Segmented(self._connection, array, name, count)

    async def remove_segmented(self, name: Name) -> bool:
        """Removes an array's record of its count. Returns whether it had one."""
        return await wait(self._connection.native.remove_segmented(encoded(name)))

    @acquiring
    async def resume(self, ticket: str) -> MutexGuard:
        """Takes over a detached hold. Raises `Lost` if the ticket was used or has expired."""
        return self._guard(MutexGuard, await wait(self._handle.resume(ticket)))

    async def renew(self, ticket: str, lease: Duration) -> None:
        """Makes a detached hold last at least `lease` from now. The ticket stays good."""
        await wait(self._connection.native.renew(ticket, seconds(lease)))

    async def release(self, ticket: str) -> None:
        """Releases a detached hold."""
        await wait(self._connection.native.release(ticket))

    async def inspect(self, name: Name) -> LockInfo:
        """Who holds a lock, and who waits for it."""
        return _records.lock_info(await wait(self._connection.native.inspect(encoded(name))))

    async def list(self) -> builtins.list[LockInfo]:
        """Every lock that is held under this client's prefix."""
        return [_records.lock_info(record) for record in await wait(self._connection.native.list())]

    async def force_unlock(self, name: Name) -> builtins.list[Holder]:
        """Takes a lock away from its holders, and returns them."""
        return _records.holders(
            await wait(self._connection.native.force_unlock(encoded(name), None))
        )

    async def force_unlock_if(self, name: Name, fence: int) -> builtins.list[Holder]:
        """As `force_unlock`, but only the grant that `fence` belongs to."""
        call = self._connection.native.force_unlock(
            encoded(name), whole(fence, "the fence", bits=63)
        )
        return _records.holders(await wait(call))

    async def diagnose(self) -> builtins.list[ServerReport]:
        """What each primary says of its eviction policy, replicas and persistence."""
        return [ServerReport(**record) for record in await wait(self._connection.native.diagnose())]

    async def shutdown(self) -> None:
        """Marks every guard of this client lost, releases their locks, and disconnects."""
        await wait(self._connection.native.shutdown())
