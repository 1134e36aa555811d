"""Throw-away servers on free loopback ports, and other processes."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import redis

import redlatch

T = TypeVar("T")


def until(condition: Callable[[], T], limit: float = 20) -> T:
    """Waits for a condition to give something true."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, directory: Path, *config: str, sentinel: bool = False) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        directory /= str(self.port)
        directory.mkdir()
        lines = [f"port {self.port}", "bind 127.0.0.1", f"dir {directory}", *config]
        (directory / "conf").write_text("\n".join(lines if sentinel else [*lines, 'save ""']))
        command = [os.environ["REDIS_SERVER"], directory / "conf", *["--sentinel"] * sentinel]
        self._command = command
        self.redis = redis.Redis("127.0.0.1", self.port, protocol=2)
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        until(self._is_listening)

    def _is_listening(self) -> bool:
        assert self.process.poll() is None, "the server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def locks(self) -> list[bytes]:
        """Every key but the fence counter and the record of the grace, which stay."""
        return [key for key in self.redis.scan_iter() if not re.search(b"fence|grace", key)]

    def stop(self) -> None:
        self.redis.close()
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    # gunicorn imports from its working directory, where it must not find the unbuilt source.
    tests = Path(__file__).parent
    with subprocess.Popen(
        command, cwd=tests, stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def python(
    server: Server, code: str, first: str = ""
) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
    """Runs a program that has `URL`, and the usual modules imported after the line `first`."""
    start = f"{first}\nimport asyncio, os, sys, threading, time, redlatch\nURL = {server.url!r}\n"
    # -I leaves the source off the path. Python 3.12 warns of any fork in a process with threads.
    flags = ["-I", "-u", "-W", "ignore::DeprecationWarning"]
    return running(sys.executable, *flags, "-c", start + textwrap.dedent(code))


def is_granted(guard: redlatch.Guard | redlatch.Attempt | None) -> bool:
    """Whether a call gave a guard, which this releases."""
    if guard:
        guard.unlock()
    return bool(guard)


def output_of(process: subprocess.Popen[str]) -> list[str]:
    """The words that a process prints. It must succeed, with nothing on standard error."""
    output, errors = process.communicate(timeout=40)
    assert (process.returncode, errors) == (0, ""), errors
    return output.split()
