"""A client's options."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from . import _native, _process
from ._arguments import Credentials, Duration, Name, encoded, login, seconds, whole


class Options(TypedDict, total=False):
    """The keyword arguments of a client: those of the Rust `ClientBuilder`. `None` is the default."""

    prefix: Name | None
    lease: Duration | None
    turn: Duration | None
    response_timeout: Duration | None
    outage_limit: Duration | None
    min_replicas: int | None
    allow_eviction: bool | None
    label: str | None
    credentials: Credentials | None
    sentinel_credentials: Credentials | None
    credentials_provider: Callable[[], Credentials] | None
    tls_ca: str | bytes | None
    tls_pin: str | bytes | None
    tls_server_name: str | None
    tls_identity: tuple[str | bytes, str | bytes] | None


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected str, not {type(value).__name__}")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"expected bool, not {type(value).__name__}")
    return value


def _function(value: object) -> object:
    if not callable(value):
        raise TypeError(f"expected a function, not {type(value).__name__}")
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "prefix": encoded,
    "lease": seconds,
    "turn": seconds,
    "response_timeout": seconds,
    "outage_limit": seconds,
    "min_replicas": lambda replicas: whole(replicas, "the number of replicas"),
    "allow_eviction": _flag,
    "label": _text,
    "credentials": login,
    "sentinel_credentials": login,
    "credentials_provider": _function,
    "tls_ca": encoded,
    "tls_pin": encoded,
    "tls_server_name": _text,
    "tls_identity": lambda pems: tuple(map(encoded, pems)),
}


def connection(
    topology: str, urls: Iterable[str], options: Options, primary_name: str = ""
) -> _native.Connection:
    """Does no I/O."""
    if isinstance(urls, str):
        raise TypeError("expected several URLs, not one: put it in a list")
    settings: dict[str, Any] = dict.fromkeys(_CONVERTERS)
    for option, value in options.items():
        if option not in _CONVERTERS:
            raise TypeError(f"a client has no option {option!r}")
        try:
            settings[option] = None if value is None else _CONVERTERS[option](value)
        except (TypeError, ValueError) as error:
            error.args = (f"{option}: {error}",)
            raise
    settings |= {"topology": topology, "urls": [*map(_text, urls)], "primary_name": primary_name}
    _process.update_log_level()
    return _native.Connection(settings, settings["credentials_provider"])
