"""What can go wrong: one class for each of the library's error kinds, and `Busy`."""

from collections.abc import Iterable
from typing import Any, TypeVar


class Error(Exception):
    """A failed call. The message names the lock, the server and the cause, never a password."""

    names: tuple[str, ...] = ()
    """The locks that a call to take or to hold was about."""
    hint: str | None = None
    """What to do about it, if the message says."""
    completed: bool = False
    """Whether the work under the lock had run to its end, so that a retry would repeat it."""
    result: Any = None
    """What that work returned."""

    @property
    def name(self) -> str | None:
        """The lock's name, or the first of several."""
        return self.names[0] if self.names else None

    def is_transient(self) -> bool:
        """Whether the same call may work a little later, with nothing changed."""
        return isinstance(self, (Busy, Unavailable, Overloaded, NotReplicated, Recovering))


class Busy(Error, TimeoutError):
    """Others held the lock for the whole of the timeout."""


class Unavailable(Error):
    """The server could not be reached, or did not answer in time."""


class Refused(Error):
    """The server said no: wrong credentials, a missing ACL right, or full memory."""


class Lost(Error):
    """The hold is gone, so another process may have had the lock since."""


class Invalid(Error, ValueError):
    """An argument or option is malformed or past a limit."""


class Conflict(Error):
    """The server holds something else: another segment count, or a key that is no lock."""


class NotReplicated(Error):
    """Too few replicas confirmed the grant or renewal in time."""


class Deadlock(Error):
    """An owner asked to write while it reads, and would have waited for itself."""


class Unsupported(Error):
    """This topology cannot do that."""


class Closed(Error):
    """The client was shut down."""


class Overloaded(Error):
    """The call ran out of time behind the client's other work, while the server was answering."""


class Recovering(Error):
    """The wait ended while a server that had restarted was letting holders reclaim their locks."""


E = TypeVar("E", bound=Error)

_KINDS = {kind.__name__: kind for kind in Error.__subclasses__()}
for _kind in (Error, *_KINDS.values()):
    _kind.__module__ = "redlatch"


def about(names: Iterable[str], error: E) -> E:
    error.names = tuple(names)
    return error


def of_kind(kind: str, message: str, hint: str | None, names: list[str]) -> Error:
    """The native module makes its errors with this."""
    error = about(names, _KINDS.get(kind, Error)(message))
    error.hint = hint
    return error
