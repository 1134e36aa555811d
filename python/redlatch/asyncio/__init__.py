"""The locks for asyncio. Errors, records, `Owner` and `locked` are those of `redlatch`."""

from ._client import Client
from ._guards import (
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
from ._lock import Lock
from ._locks import Election, LeaderWatch, Mutex, Once, RwLock, Segmented, Semaphore
from ._work import Acquiring

__all__ = [
    "Acquiring",
    "Client",
    "Election",
    "Guard",
    "LeaderWatch",
    "Leadership",
    "LocalGuard",
    "Lock",
    "MultiGuard",
    "Mutex",
    "MutexGuard",
    "Once",
    "OnceGuard",
    "RwLock",
    "RwLockReadGuard",
    "RwLockWriteGuard",
    "Segmented",
    "Semaphore",
    "SemaphorePermit",
]
