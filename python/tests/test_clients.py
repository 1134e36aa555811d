"""Topologies, access, logging, and arguments that are wrong."""

import asyncio
import logging
import math
import pickle
import re
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import prometheus_client
import pytest
import trustme
from servers import Server, free_port, is_granted, output_of, running, until

import redlatch
import redlatch.prometheus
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
    assert is_granted(Client(url, credentials="secret").mutex("a").try_lock())
    assert is_granted(Client(url, credentials=("ann", "hers")).mutex("b").try_lock())
    assert is_granted(
        Client(url, credentials_provider=lambda: "secret", lazy=True).mutex("c").lock()
    )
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
    with pytest.raises(redlatch.Refused, match="allow_eviction=True") as refused:
        client.mutex("order").lock()
    assert str(refused.value).endswith(refused.value.hint)
    assert client.diagnose()[0].is_nearly_full
    assert is_granted(Client(server.url, allow_eviction=True).mutex("order").lock())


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


def test_log_records_have_their_fields(server: Server, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.DEBUG, "redlatch")
    name = 'a "b"\n'
    with Client(server.url).mutex(name).lock() as guard:
        time.sleep(0.01)
    released = until(lambda: [it for it in caplog.records if "lock released" in it.message])
    [granted] = [it for it in caplog.records if "lock granted" in it.message]
    assert (granted.lock, granted.fence) == (f"lock:{name}", guard.fence)
    assert 0 < granted.waited < 20 and 0.01 < released[0].held < 20
    assert "\n" not in granted.message


def test_the_collector_reports_the_metrics(client: Client, other: Client) -> None:
    registry = prometheus_client.CollectorRegistry()
    registry.register(redlatch.prometheus.Collector())
    names = ["wait_seconds_count", "hold_seconds_sum", "contended_total", "lost_total"]

    def read() -> list[float]:
        return [registry.get_sample_value(f"redlatch_{name}") for name in names]

    before = read()
    with client.mutex("a").lock():
        assert other.mutex("a").try_lock_for(0.02) is None
    client.mutex("b").with_fixed_lease(0.3).lock().lost()
    until(lambda: all(now > then for now, then in zip(read(), before, strict=True)))
    text = prometheus_client.generate_latest(registry).decode()
    assert 'redlatch_wait_seconds_bucket{le="+Inf"}' in text
    source = (Path(__file__).parents[2] / "src/telemetry").glob("*.rs")
    rust = {name for it in source for name in re.findall(r'"(redlatch_\w+)"', it.read_text())}
    assert rust == set(re.findall(r"# TYPE (\w+)", text))


def test_the_default_label_names_the_program(server: Server, tmp_path: Path) -> None:
    script = tmp_path / "billing.py"
    script.write_text(
        f"import redlatch\nclient = redlatch.Client({server.url!r})\n"
        "with client.mutex('a').lock(): print(client.inspect('a').holders[0].label)"
    )
    with running(sys.executable, script, "--password=secret") as process:
        assert output_of(process) == [f"{socket.gethostname()}:{process.pid}", "billing.py"]


def test_a_holder_keeps_its_lock_through_a_restart(
    server: Server, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("REDLATCH_RECOVERY_GRACE")
    ours, rival = Client(server.url), Client(server.url)
    with ThreadPoolExecutor() as pool:
        with ours.mutex("order").lock() as guard:
            waiting = pool.submit(lambda: rival.mutex("order").lock().run(lambda it: it.fence))
            until(lambda: ours.inspect("order").waiters)
            server.stop()
            server.start()
            assert Client(server.url).mutex("order").try_lock() is None
            info = ours.inspect("order")
            assert [holder.fence for holder in info.holders] == [guard.fence]
            guard.extend(40)
            assert not info.grace_left and not waiting.done()
        assert waiting.result() > guard.fence


def test_a_long_grace_shows(server: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("REDLATCH_RECOVERY_GRACE", " 1m 30s ")
    client = Client(server.url, lazy=True)
    with pytest.raises(redlatch.Recovering) as caught:
        client.mutex("order").lock(timeout=1)
    assert caught.value.is_transient()
    assert 60 < client.inspect("order").grace_left <= 90
    assert 60 < client.diagnose()[0].grace_left <= 90
    assert is_granted(Client(server.url, recovery_grace=0).mutex("order").try_lock())
    monkeypatch.setenv("REDLATCH_RECOVERY_GRACE", "soon")
    with pytest.raises(redlatch.Invalid, match="REDLATCH_RECOVERY_GRACE"):
        Client(server.url)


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
        (lambda it: it.mutex("a").lock().run(pickle.dumps), TypeError, "ticket"),
        (lambda _: Client.in_process(credentials_provider=asyncio.sleep), TypeError, "plain"),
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
