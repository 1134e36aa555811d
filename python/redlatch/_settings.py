"""A client's options."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from . import _native
from ._arguments import Credentials, Duration, Name, encoded, login, seconds, whole
from ._errors import Invalid

_GRACE_VARIABLE = "REDLATCH_RECOVERY_GRACE"


class Options(TypedDict, total=False):
    """The keyword arguments of a client: those of the Rust `ClientBuilder`. `None` is the default."""

    prefix: Name | None
    lease: Duration | None
    turn: Duration | None
    response_timeout: Duration | None
    outage_limit: Duration | None
    recovery_grace: Duration | None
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
    if inspect.iscoroutinefunction(value):
        raise TypeError("expected a plain function, since it is called with no event loop")
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "prefix": encoded,
    "lease": seconds,
    "turn": seconds,
    "response_timeout": seconds,
    "outage_limit": seconds,
    "recovery_grace": seconds,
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


def settings_of(
    topology: str, urls: Iterable[str], options: Options, primary_name: str = ""
) -> dict[str, Any]:
    """Checks the options, and converts them for the native module."""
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
    if settings["recovery_grace"] is None:
        settings["recovery_grace"] = _grace_of_the_environment()
    return settings | {
        "topology": topology,
        "urls": [*map(_text, urls)],
        "primary_name": primary_name,
        "program": _program(),
    }


def _grace_of_the_environment() -> float | None:
    if not (text := os.environ.get(_GRACE_VARIABLE, "").strip()):
        return None
    try:
        return seconds(float(text))
    except ValueError:
        if (grace := _native.parse_duration(text)) is None:
            advice = "give seconds, as in 0.5, or units, as in 250ms or 30s"
            raise Invalid(f"{_GRACE_VARIABLE} is {text!r}: {advice}") from None
        return grace


def _program() -> str:
    """The script's or the module's name. The arguments stay out, since they may hold secrets."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    name = spec.name.removesuffix(".__main__") if spec and spec.name != "__main__" else script
    if name in ("", "-", "-c", "-m"):
        return "python"
    return "".join(character if character.isprintable() else "?" for character in name)
