"""Checks the types of arguments, and converts them. Their limits are the library's to check."""

import itertools
import math
import operator
from collections.abc import Iterable
from datetime import timedelta

from ._errors import Invalid

Duration = float | timedelta
Name = str | bytes
Credentials = str | tuple[str, str]
Command = tuple[str | bytes | int | float, ...]
Words = tuple[str, bytes, list[bytes]]

# More than the library takes in one call, so that it refuses an endless iterator.
_TOO_MANY_COMMANDS = 1001


def seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    elif isinstance(duration, bool) or not isinstance(duration, (int, float)):
        raise TypeError(f"a duration is a number of seconds or a timedelta, not {duration!r}")
    if not duration >= 0:
        raise Invalid(f"a duration must be zero or more seconds, not {duration}")
    return float(min(duration, 1e300))


def limit_of(timeout: Duration | None) -> float:
    return math.inf if timeout is None else seconds(timeout)


def encoded(name: Name) -> bytes:
    if isinstance(name, str):
        return name.encode("utf-8", "surrogateescape")
    if isinstance(name, (bytes, bytearray)):
        return bytes(name)
    raise TypeError(f"expected str or bytes, not {type(name).__name__}")


def decoded(name: Name) -> str:
    return encoded(name).decode("utf-8", "surrogateescape")


def all_encoded(names: Iterable[Name]) -> list[bytes]:
    if isinstance(names, (str, bytes)):
        raise TypeError("expected several names, not one: put it in a list")
    return [encoded(name) for name in names]


def words(command: Command) -> Words:
    match command:
        case (str() | bytes() as name, str() | bytes() as key, *arguments):
            return encoded(name).decode(errors="replace"), encoded(key), [*map(_word, arguments)]
    raise TypeError("a command is a tuple of its name, its key and any arguments: [('GET', key)]")


def all_words(commands: Iterable[Command]) -> list[Words]:
    return [words(command) for command in itertools.islice(commands, _TOO_MANY_COMMANDS)]


def _word(argument: object) -> bytes:
    if isinstance(argument, (str, bytes, bytearray)):
        return encoded(argument if isinstance(argument, str) else bytes(argument))
    if isinstance(argument, float):
        return float.__repr__(argument).encode()
    if isinstance(argument, int) and not isinstance(argument, bool):
        return b"%d" % argument
    raise TypeError(f"an argument is str, bytes or a number, not {type(argument).__name__}")


def whole(number: int, what: str, bits: int = 32) -> int:
    if not 0 <= operator.index(number) < 2**bits:
        raise Invalid(f"{what} is out of range: {number}")
    return number


def login(credentials: object) -> tuple[str | None, str]:
    match credentials:
        case str(password):
            return None, password
        case (str(user), str(password)):
            return user, password
    raise TypeError("credentials are a password, or a pair of a user and a password, as str")
