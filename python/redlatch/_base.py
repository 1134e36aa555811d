"""The parts of handles that never wait, and so serve both threads and asyncio."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native, _process
from ._arguments import Duration, Name, decoded, encoded, seconds, whole
from ._claims import Claim, caller
from ._connection import Connection
from ._errors import Busy, about
from ._records import Attempt, Health
from ._settings import Options, settings_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

G = TypeVar("G")
H = TypeVar("H", bound="Handle")
Kind = Callable[[_native.Guard, Claim], G]

# How long `lead` pauses after an error that may pass.
RETRY_PAUSE = 0.25


class Handle:
    """A name and settings. It is cheap, and safe to share between threads and processes."""

    def __init__(self, connection: Connection, handle: _native.Handle, name: Name = "") -> None:
        self._connection = connection
        self._handle = handle
        self._name = decoded(name)
        self._made_at = caller()

    def __copy__(self) -> Self:
        return self._with(self._handle)

    def __deepcopy__(self, memo: object) -> Self:
        return self._with(self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self) | {"_handle": None}
        return _unpickled, (type(self), state, self._handle.recipe())

    def __repr__(self) -> str:
        return f"<redlatch {type(self).__name__} {self._name!r}>"

    def with_lease(self, lease: Duration) -> Self:
        """A copy with a lease of 50 ms to 30 days, which is renewed while a guard lives."""
        return self._with(self._handle.with_lease(seconds(lease)))

    def with_fixed_lease(self, lease: Duration) -> Self:
        """A copy whose lease is not renewed: a hold is lost that long after its grant."""
        return self._with(self._handle.with_fixed_lease(seconds(lease)))

    def with_max_hold(self, max_hold: Duration) -> Self:
        """A copy whose lease does not reach past `max_hold` after the grant."""
        return self._with(self._handle.with_max_hold(seconds(max_hold)))

    def with_request_id(self, request_id: str) -> Self:
        """A copy with an id that `inspect` shows for its guards and waiters."""
        return self._with(self._handle.with_request_id(request_id))

    def _with(self, handle: _native.Handle) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _handle=handle)
        return copy

    def _named(self, name: Name) -> tuple[Connection, _native.Handle, Name]:
        return self._connection, self._handle.named(encoded(name)), name

    def _guard(self, kind: Kind[G], guard: _native.Guard) -> G:
        return kind(guard, Claim(guard, self._connection, self._made_at))

    def _tried(self, kind: Kind[G], guard: _native.Guard | None) -> G | None:
        return None if guard is None else self._guard(kind, guard)

    def _or_busy(self, guard: G | None, names: Iterable[Name] | None = None) -> G:
        if guard is not None:
            return guard
        what = f"lock {self._name!r}" if names is None else "one of the locks"
        busy = Busy(f"{what} stayed busy until the timeout")
        raise about([self._name] if names is None else map(decoded, names), busy)


def _unpickled(kind: type[H], state: dict[str, Any], recipe: list[tuple[Any, ...]]) -> H:
    handle = object.__new__(kind)
    vars(handle).update(state)
    handle._handle = handle._connection.native.handle()
    for method, *arguments in recipe:
        handle._handle = getattr(handle._handle, method)(*arguments)
    return handle


class OwnedHandle(Handle):
    def with_owner(self, owner: _native.Owner) -> Self:
        """A copy that acts for `owner`, whose acquisitions nest."""
        return self._with(self._handle.with_owner(owner))


class LockHandle(OwnedHandle):
    def with_linger(self, linger: Duration) -> Self:
        """A copy whose holds the client keeps for up to `linger`, to take them again with no I/O."""
        return self._with(self._handle.with_linger(seconds(linger)))


class Client(OwnedHandle):
    def __init__(self, url: str, *, lazy: bool = False, **options: Unpack[Options]) -> None:
        self._start(Connection(settings_of("url", [url], options)), lazy)

    @classmethod
    def connect_cluster(
        cls, urls: Iterable[str], *, lazy: bool = False, **options: Unpack[Options]
    ) -> Self:
        """A client of a cluster, through whichever of these nodes answers."""
        return cls._of(Connection(settings_of("cluster", urls, options)), lazy)

    @classmethod
    def connect_sentinel(
        cls,
        urls: Iterable[str],
        primary_name: str,
        *,
        lazy: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """A client of the primary that these sentinels know as `primary_name`."""
        return cls._of(Connection(settings_of("sentinel", urls, options, primary_name)), lazy)

    @classmethod
    def connect_quorum(
        cls, urls: Iterable[str], *, lazy: bool = False, **options: Unpack[Options]
    ) -> Self:
        """A client of independent servers, of which a majority must grant each lock."""
        return cls._of(Connection(settings_of("quorum", urls, options)), lazy)

    @classmethod
    def in_process(cls, **options: Unpack[Options]) -> Self:
        """A client with no server, for tests and programs of one process."""
        return cls._of(Connection(settings_of("in_process", [], options)), lazy=True)

    @classmethod
    def _of(cls, connection: Connection, lazy: bool) -> Self:
        client = cls.__new__(cls)
        client._start(connection, lazy)
        return client

    def _start(self, connection: Connection, lazy: bool) -> None:
        super().__init__(connection, connection.native.handle())
        if not lazy:
            self._connect()

    def _connect(self) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "<redlatch Client>"

    def health(self) -> Health:
        """Whether the client can reach its servers, as far as it knows. It does not wait."""
        _process.enter()
        return Health(self._connection.native.health())


class Segmented(LockHandle):
    def __init__(
        self, connection: Connection, handle: _native.Handle, name: Name, count: int
    ) -> None:
        super().__init__(connection, handle, name)
        self._count = count

    @property
    def count(self) -> int:
        """How many locks the array has."""
        return self._count

    def segment_of(self, key: Name) -> int:
        """The index of the lock that covers `key`. It is the same in every language."""
        return self._handle.segment_of(encoded(key))

    def _segment(self, index: int) -> tuple[Connection, _native.Handle, Name]:
        segment = self._handle.segment(whole(index, "the segment"))
        return self._connection, segment, f"{self._name}[{index}]"


class Semaphore(Handle):
    def __init__(
        self, connection: Connection, handle: _native.Handle, name: Name, limit: int
    ) -> None:
        super().__init__(connection, handle, name)
        self._limit = whole(limit, "a semaphore's limit")

    def _acquire(self, weight: int, wait: float | None) -> _native.Call[_native.Guard | None]:
        return self._handle.acquire(self._limit, whole(weight, "the number of permits"), wait)


class Once(Handle):
    def __init__(
        self, connection: Connection, handle: _native.Handle, name: Name, remember: Duration
    ) -> None:
        super().__init__(connection, handle, name)
        self._remember = seconds(remember)

    def _attempt(self, kind: Kind[G], outcome: tuple[_native.Guard | None, bool]) -> G | Attempt:
        guard, is_done = outcome
        return self._tried(kind, guard) or (Attempt.DONE if is_done else Attempt.BUSY)

    def _due(self, attempt: G | Attempt) -> G | None:
        if isinstance(attempt, Attempt):
            return self._or_busy(None) if attempt is Attempt.BUSY else None
        return attempt
