"""Topologies, access, logging, and arguments that are wrong."""

import logging
import math
import pickle
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import pytest
import trustme
from servers import Server, free_port, until

import redlatch
from redlatch import Client

Start = Callable[..., Server]


async def assert_shared(constructor: str, *arguments: object) -> None:
    """A blocking and an asyncio client of one topology exclude each other."""
    ours = getattr(Client, constructor)(*arguments)
    async with getattr(redlatch.asyncio.Client, constructor)(*arguments) as theirs:
        with ours.mutex("order").lock(timeout=20):
            assert await theirs.mutex("order").try_lock_for(0.3) is None
        async with theirs.mutex("order").lock(timeout=20):
            assert ours.mutex("order").try_lock() is None


async def test_a_cluster(start: Start) -> None:
    node = start("cluster-enabled yes", f"cluster-port {free_port()}")
    node.redis.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    until(lambda: "ok" in str(node.redis.execute_command("CLUSTER", "INFO")))
    await assert_shared("connect_cluster", [node.url])


async def test_sentinels(start: Start, server: Server) -> None:
    sentinel = start(f"sentinel monitor main 127.0.0.1 {server.port} 1", sentinel=True)
    await assert_shared("connect_sentinel", [sentinel.url], "main")


async def test_a_quorum(start: Start) -> None:
    urls = [start().url for _ in range(3)]
    await assert_shared("connect_quorum", urls)
    with pytest.raises(redlatch.Unsupported):
        Client.connect_quorum(urls).semaphore("gpus", 2).acquire()


async def test_in_process() -> None:
    mutex = Client.in_process().mutex("order")
    with mutex.lock():
        assert mutex.try_lock_for(0.01) is None
    guard = await redlatch.asyncio.Client.in_process().with_fixed_lease(0.5).mutex("order").lock()
    await guard.lost()
    assert guard.loss() is redlatch.Loss.EXPIRED


def test_tls(start: Start, tmp_path: Path) -> None:
    authority, port = trustme.CA(), free_port()
    certificate = authority.issue_cert("cache.test")
    authority.cert_pem.write_to_path(tmp_path / "ca")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    files = {"ca-cert": "ca", "cert": "pem", "key": "pem"}
    start(f"tls-port {port}", *(f"tls-{it}-file {tmp_path / name}" for it, name in files.items()))
    url, ca, pem = f"rediss://127.0.0.1:{port}", authority.cert_pem, certificate.cert_chain_pems[0]
    identity = (pem.bytes(), certificate.private_key_pem.bytes())
    client = Client(url, tls_ca=ca.bytes(), tls_server_name="cache.test", tls_identity=identity)
    with client.mutex("order").lock():
        pinned = Client(url, tls_pin=pem.bytes().decode(), tls_identity=identity)
        assert pinned.mutex("order").is_locked()
    with pytest.raises(redlatch.Refused):
        Client(url, tls_ca=ca.bytes(), tls_identity=identity)


def test_credentials(start: Start) -> None:
    url = start("requirepass secret", "user ann on >hers ~* &* +@all").url
    assert Client(url, credentials="secret").mutex("a").try_lock()
    assert Client(url, credentials=("ann", "hers")).mutex("b").try_lock()
    assert Client(url, credentials_provider=lambda: "secret", lazy=True).mutex("c").lock()
    with pytest.raises(redlatch.Refused):
        Client(url, credentials="wrong")
    with pytest.raises(redlatch.Refused, match="ZeroDivisionError"):
        Client(url, credentials_provider=lambda: 1 / 0)


def test_options_reach_the_server(server: Server) -> None:
    with Client(server.url, prefix=b"shop:", lease=timedelta(minutes=5), turn=0) as client:
        guard = client.mutex("order").lock()
        assert 290 < server.redis.ttl("shop:order") < 310
    assert not guard.is_held() and not server.locks()
    with pytest.raises(redlatch.NotReplicated):
        Client(server.url, min_replicas=1, response_timeout=1).mutex("order").try_lock()


def test_a_nearly_full_cache_refuses_unless_eviction_is_allowed(server: Server) -> None:
    server.redis.setrange("ballast", 30_000_000, "x")
    server.redis.config_set("maxmemory", server.redis.info("memory")["used_memory"] * 100 // 93)
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    client = Client(server.url, allow_eviction=False)
    with pytest.raises(redlatch.Refused, match="allow_eviction"):
        client.mutex("order").lock()
    assert client.diagnose()[0].is_nearly_full
    assert Client(server.url, allow_eviction=True).mutex("order").lock().is_held()


def test_an_absent_server_is_a_transient_error(server: Server) -> None:
    server.stop()
    with pytest.raises(redlatch.Unavailable) as caught:
        Client(server.url)
    assert pickle.loads(pickle.dumps(caught.value)).is_transient()
    mutex = Client(server.url, lazy=True).mutex("order")
    with pytest.raises(redlatch.Unavailable):
        mutex.lock(timeout=0.3)


def test_events_go_to_logging(server: Server, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.DEBUG, "redlatch")
    guard = Client(server.url).mutex("100%s").with_lease(1.5).lock()
    server.redis.delete("lock:100%s")
    until(lambda: "lock lost" in caplog.text and "100%s" in caplog.text and guard.loss())
    levels = {it.getMessage().split(" lock=")[0]: it.levelname for it in caplog.records}
    assert (levels["lock granted"], levels["lock lost"]) == ("DEBUG", "WARNING")


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda it: it.mutex("a").lock(timeout=-1), redlatch.Invalid, "zero or more"),
        (lambda it: it.mutex("a").lock(timeout=math.nan), ValueError, "zero or more"),
        (lambda it: it.mutex("a").lock(True), TypeError, "seconds or a timedelta"),
        (lambda it: it.mutex("a").lock("5"), TypeError, "seconds or a timedelta"),
        (lambda it: it.mutex("a").with_lease(math.inf).lock(), redlatch.Invalid, "lease"),
        (lambda it: it.mutex("").lock(), redlatch.Invalid, "name"),
        (lambda it: it.mutex(42), TypeError, "str or bytes"),
        (lambda it: it.lock_many("abc"), TypeError, "list"),
        (lambda it: it.semaphore("a", -1), redlatch.Invalid, "limit"),
        (lambda it: it.semaphore("a", 2).acquire_many(3), redlatch.Invalid, "permits"),
        (lambda it: it.resume("rl1."), redlatch.Invalid, "ticket"),
        (lambda it: pickle.dumps(it.mutex("a").lock()), TypeError, "ticket"),
        (lambda _: Client.in_process(leese=3), TypeError, "leese"),
        (lambda _: Client.in_process(lease="3"), TypeError, "lease: "),
        (lambda _: Client.connect_quorum("redis://"), TypeError, "list"),
        (lambda _: Client("http://"), redlatch.Invalid, "redis"),
    ],
)
def test_a_mistake_is_named(
    mistake: Callable[[Client], object], error: type[Exception], words: str
) -> None:
    with pytest.raises(error, match=words):
        mistake(Client.in_process())


def test_any_timeout_is_fine(client: Client) -> None:
    for timeout in [math.inf, 10**400, 1e18, timedelta.max]:
        client.mutex("order").lock(timeout).unlock()
