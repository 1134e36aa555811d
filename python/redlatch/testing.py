"""A server in memory, for tests of lost leases, outages and several clients. It needs no Redis."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, NoReturn

from . import _base, _native
from ._arguments import Command, words
from ._blocking._client import Client
from ._connection import Connection
from ._errors import Invalid
from ._settings import Options, settings_of
from .asyncio import Client as AsyncioClient

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Server"]


class Server:
    """One primary in memory, which runs the same scripts as a real one, in real time.

    Its clients are real ones, blocking or for asyncio, and each stands for a process of its own.
    """

    def __init__(self) -> None:
        self._server = _native.Server()
        self._numbers = itertools.count(1)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a server in memory cannot be copied or pickled; use a real one")

    def client(self, **options: Unpack[Options]) -> Client:
        """A new client, with the label `client-1`, `client-2` and so on unless it is given one."""
        return Client._of(self._connection(options), lazy=True)

    def asyncio_client(self, **options: Unpack[Options]) -> AsyncioClient:
        """The same for asyncio."""
        return AsyncioClient._of(self._connection(options), lazy=True)

    def execute(self, command: Command) -> Any:  # noqa: ANN401
        """Runs a string, hash or list command with no lock, to set up data or to read it back."""
        return self._server.execute(words(command))

    def stop(self) -> None:
        """Begins an outage for every client. The data stays, and leases go on running out."""
        self._server.stop()

    def start(self) -> None:
        """Ends an outage. Clients that are cut off or killed stay so."""
        self._server.start()

    def restart(self) -> None:
        """Starts anew with no data. A grace begins, in which holders reclaim their locks."""
        self._server.restart()

    def wipe(self) -> None:
        """Takes every lock away, and leaves the data. A holder finds out at its next renewal."""
        self._server.wipe()

    def cut(self, client: Client | AsyncioClient) -> None:
        """Cuts one client off. Its calls raise `Unavailable`, and its leases run out."""
        self._inflict("cut", client)

    def heal(self, client: Client | AsyncioClient) -> None:
        """Undoes `cut`."""
        self._inflict("heal", client)

    def kill(self, client: Client | AsyncioClient) -> None:
        """Ends a client as if its process had died. Its locks last until their leases end."""
        self._inflict("kill", client)

    def _connection(self, options: Options) -> Connection:
        settings, number = settings_of("in_memory", [], options), next(self._numbers)
        if settings["label"] is None:
            settings["label"] = f"client-{number}"
        return Connection(settings, self._server)

    def _inflict(self, fault: str, client: _base.Client) -> None:
        if client._connection.server is not self._server:
            raise Invalid("the client was not made by this server")
        client._connection.native.inflict(fault)
