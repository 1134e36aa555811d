"""What calls report. The fields are those of the Rust types of the same names; times are seconds."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

Record = dict[str, Any]


class Mode(Enum):
    """How a lock is held or wanted."""

    READ = "read"
    WRITE = "write"
    PERMIT = "permit"


class Loss(Enum):
    """Why a guard lost its lock."""

    EXPIRED = "Expired"
    REMOVED = "Removed"
    MAX_HOLD = "MaxHold"
    SHUTDOWN = "Shutdown"


class Health(Enum):
    """Whether a client can reach its servers, as far as it knows."""

    CONNECTING = "Connecting"
    UP = "Up"
    DOWN = "Down"


class Attempt(Enum):
    """Why `Once.try_begin` gave no guard. Both are false, so `if run := once.try_begin()` works."""

    DONE = "Done"
    BUSY = "Busy"

    def __bool__(self) -> Literal[False]:
        return False


@dataclass(frozen=True, kw_only=True)
class Holder:
    """One who holds a lock. A foreign holder is a client other than redlatch."""

    label: str | None
    request_id: str | None
    lease_left: float | None
    foreign: bool
    value: bytes | None
    fence: int | None
    held_for: float | None
    weight: int


@dataclass(frozen=True, kw_only=True)
class Waiter:
    """An entry in a lock's queue on the server."""

    label: str
    request_id: str | None
    mode: Mode
    waited: float | None
    weight: int


@dataclass(frozen=True, kw_only=True)
class Leader:
    """Who leads an election: the value that it campaigned with, and the fence of its guard."""

    value: str
    term: int


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The record that a `Once` job is done."""

    label: str
    request_id: str | None
    fence: int
    age: float
    remembered_for: float


@dataclass(frozen=True, kw_only=True)
class LockInfo:
    """A lock at one instant. Its mode is `None` while it is free."""

    name: str
    mode: Mode | None
    holders: list[Holder]
    waiters: list[Waiter]
    leader: Leader | None
    done: Completion | None
    clock_behind: float | None
    grace_left: float | None


@dataclass(frozen=True, kw_only=True)
class ServerReport:
    """The state of one primary. If it has an error, the fields after that say nothing."""

    address: str
    error: str | None
    info_error: str | None
    can_notify: bool
    eviction_policy: str | None
    may_evict: bool
    is_nearly_full: bool
    replicas: int | None
    append_only: bool | None
    grace_left: float | None


def holders(records: list[Record]) -> list[Holder]:
    return [Holder(**record) for record in records]


def leader(record: Record | None) -> Leader | None:
    return None if record is None else Leader(**record)


def lock_info(record: Record) -> LockInfo:
    return LockInfo(
        name=record["name"],
        mode=record["mode"] and Mode(record["mode"]),
        holders=holders(record["holders"]),
        waiters=[Waiter(**it | {"mode": Mode(it["mode"])}) for it in record["waiters"]],
        leader=leader(record["leader"]),
        done=record["done"] and Completion(**record["done"]),
        clock_behind=record["clock_behind"],
        grace_left=record["grace_left"],
    )
