"""Distributed locks on Redis that are fair, fenced and safe to cancel.

client = redlatch.Client("redis://127.0.0.1")
with client.mutex("order:42").lock(timeout=5) as guard:
    ledger.write(order, guard.fence)
"""

from . import _native
from . import asyncio as asyncio
from . import testing as testing
from ._arguments import Command
from ._blocking._client import Client
from ._blocking._distribute import SegmentGuard
from ._blocking._guards import (
    Guard,
    Leadership,
    LocalGuard,
    MultiGuard,
    MutexGuard,
    OnceGuard,
    RwLockReadGuard,
    RwLockWriteGuard,
    SemaphorePermit,
)
from ._blocking._lock import Lock
from ._blocking._locks import Election, LeaderWatch, Mutex, Once, RwLock, Segmented, Semaphore
from ._errors import (
    Busy,
    Closed,
    Conflict,
    Deadlock,
    Error,
    Invalid,
    Lost,
    NotReplicated,
    Overloaded,
    Recovering,
    Refused,
    Unavailable,
    Unsupported,
)
from ._jobs import CurrentGuard, current_guard, locked
from ._native import Owner
from ._records import (
    Attempt,
    Completion,
    Health,
    Holder,
    Leader,
    LockInfo,
    Loss,
    Mode,
    ServerReport,
    Waiter,
)
from ._settings import Options

__version__ = _native.VERSION

__all__ = [
    "Attempt",
    "Busy",
    "Client",
    "Closed",
    "Command",
    "Completion",
    "Conflict",
    "CurrentGuard",
    "Deadlock",
    "Election",
    "Error",
    "Guard",
    "Health",
    "Holder",
    "Invalid",
    "Leader",
    "LeaderWatch",
    "Leadership",
    "LocalGuard",
    "Lock",
    "LockInfo",
    "Loss",
    "Lost",
    "Mode",
    "MultiGuard",
    "Mutex",
    "MutexGuard",
    "NotReplicated",
    "Once",
    "OnceGuard",
    "Options",
    "Overloaded",
    "Owner",
    "Recovering",
    "Refused",
    "RwLock",
    "RwLockReadGuard",
    "RwLockWriteGuard",
    "SegmentGuard",
    "Segmented",
    "Semaphore",
    "SemaphorePermit",
    "ServerReport",
    "Unavailable",
    "Unsupported",
    "Waiter",
    "current_guard",
    "locked",
]
