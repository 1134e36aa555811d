"""What a client's handles and guards share, and how it travels to another process."""

from __future__ import annotations

import collections
import os
import weakref
from typing import Any

from . import _events, _greenlets, _native


class Connection:
    def __init__(
        self, settings: dict[str, Any], server: _native.Server | None = None, key: str | None = None
    ) -> None:
        """Does no I/O."""
        _greenlets.must_yield()
        _events.update_log_level()
        self.settings, self.server = settings, server
        self._key = key or os.urandom(16).hex()
        provide = settings["credentials_provider"]
        self._provider = None if provide is None else _events.Provider(self._key, provide)
        provider_id = None if provide is None else self._key
        self.native = _native.Connection(settings | {"provider_id": provider_id}, server)
        _connections[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.settings["urls"]:
            raise TypeError(
                "a client with no server cannot be pickled, since its copy would share no locks "
                "with it: give it a server, or use threads"
            )
        return _unpickled, (self._key, self.settings)


_connections: weakref.WeakValueDictionary[str, Connection] = weakref.WeakValueDictionary()
# A pool's worker gets the client anew with each task, and should not connect for each.
_recently_unpickled: collections.deque[Connection] = collections.deque(maxlen=16)


def _unpickled(key: str, settings: dict[str, Any]) -> Connection:
    connection = _connections.get(key)
    if connection is None:
        connection = Connection(settings, key=key)
        _recently_unpickled.append(connection)
    return connection
