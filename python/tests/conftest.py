import asyncio
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from servers import Server

import redlatch

# Each test has new servers, whose grace would cost it 2 s.
os.environ["REDLATCH_RECOVERY_GRACE"] = "0"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs each `async` test in an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    fixtures = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(test(**fixtures))
    return True


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[..., Server]]:
    servers = []

    def start(*config: str, sentinel: bool = False) -> Server:
        servers.append(Server(tmp_path, *config, sentinel=sentinel))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(start: Callable[..., Server]) -> Server:
    return start()


@pytest.fixture
def client(server: Server) -> redlatch.Client:
    return redlatch.Client(server.url, label="ours")


@pytest.fixture
def other(server: Server) -> redlatch.Client:
    return redlatch.Client(server.url, label="other")


@pytest.fixture
def aclient(server: Server) -> redlatch.asyncio.Client:
    return redlatch.asyncio.Client(server.url, label="ours")
