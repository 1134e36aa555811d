"""Guards and clients that the program lets go of."""

import asyncio
import gc
import inspect
import signal
import time
from collections.abc import Callable

import pytest
from servers import Server, is_granted, output_of, python, until

import redlatch
from redlatch import Client

KINDS: dict[str, Callable[[Client], object]] = {
    "mutex": lambda client: client.mutex("a").try_lock(),
    "lingering": lambda client: client.mutex("a").with_linger(10).try_lock(),
    "read": lambda client: client.rwlock("a").try_read(),
    "downgraded": lambda client: client.rwlock("a").write().downgrade(),
    "permit": lambda client: client.semaphore("a", 1).try_acquire(),
    "many": lambda client: client.lock_many(["a", "b"]),
    "leader": lambda client: client.election("a").campaign("me"),
    "once": lambda client: client.once("a", 60).try_begin(),
}


def test_a_collected_guard_keeps_others_out_and_says_where_it_was_taken(
    client: Client, other: Client, caplog: pytest.LogCaptureFixture
) -> None:
    with pytest.warns(ResourceWarning) as caught:
        assert client.mutex("order").try_lock()
    place = f"{__file__}:{inspect.currentframe().f_lineno - 1}"
    assert other.mutex("order").try_lock() is None and client.mutex("order").try_lock() is None
    assert place in str(caught[0].message) and place in caplog.text
    assert (caplog.records[0].lock, caplog.records[0].taken_at) == ("lock:order", place)


def test_each_kind_of_collected_guard_runs_out_its_lease_unrenewed(server: Server) -> None:
    for kind, take in KINDS.items():
        with pytest.warns(ResourceWarning):
            take(Client(server.url, prefix=f"{kind}:", lease=2))
    for kind in KINDS:
        assert Client(server.url, prefix=f"{kind}:").mutex("a").try_lock() is None, kind
    ends = {key: server.redis.pexpiretime(key) for key in server.locks()}

    def have_ended() -> bool:
        left = {key: server.redis.pexpiretime(key) for key in server.locks()}
        # A lingering hold is looked at once more, and a leader's value is written again.
        held = [key for key in left if b"linger" not in key and b"details" not in key]
        assert [key for key in held if left[key] > ends.get(key, left[key])] == []
        return not left

    until(have_ended, limit=8)


@pytest.mark.parametrize("has_server", [True, False])
def test_a_collected_reader_leaves_the_other_readers_their_hold(
    client: Client, has_server: bool
) -> None:
    rwlock = (client if has_server else Client.in_process()).rwlock("a").with_lease(1)
    with rwlock.with_owner(owner := redlatch.Owner()).read() as kept:
        with pytest.warns(ResourceWarning):
            rwlock.with_owner(owner).read()
        assert not kept.lost(1.3)
    assert is_granted(rwlock.write(timeout=5))


def test_a_collected_guard_with_no_server_lasts_one_lease() -> None:
    mutex, start = Client.in_process(lease=0.3).mutex("a"), time.monotonic()
    with pytest.warns(ResourceWarning):
        mutex.lock()
    assert is_granted(mutex.lock(timeout=20)) and time.monotonic() - start >= 0.3


async def test_a_guard_from_a_task_names_its_handle(aclient: redlatch.asyncio.Client) -> None:
    assert await asyncio.create_task(aclient.mutex("a").try_lock())
    with pytest.warns(ResourceWarning, match=f"handle made at {__file__}"):
        await asyncio.sleep(0)


def test_the_exit_releases_a_collected_guard(server: Server) -> None:
    with python(server, "redlatch.Client(URL).mutex('a').lock()") as process:
        assert "collected while held" in process.communicate()[1]
    assert server.locks() == []


def test_a_client_whose_provider_refers_to_it_is_freed(start: Callable[..., Server]) -> None:
    program = """
        import gc

        class Service:
            def __init__(self):
                self.client = redlatch.Client(URL, credentials_provider=self.password)

            def password(self):
                return "secret"

        def used():
            return [len(os.listdir(f"/proc/self/{it}")) for it in ["task", "fd"]]

        mutex = Service().client.with_lease(5).mutex("kept")
        before = used()
        for _ in range(20):
            Service()
        gc.collect()
        while any(now > then for now, then in zip(used(), before)):
            time.sleep(0.01)
        print("freed")
        input()
        mutex.lock().unlock()
    """
    server = start("requirepass secret")
    with python(server, program) as process:
        assert process.stdout.readline() == "freed\n"
        # The client that a handle keeps alive still has its provider.
        server.stop()
        server.start()
        assert process.communicate("\n", timeout=40) == ("", "")


def test_the_end_of_a_client_does_not_wait_for_the_server(server: Server) -> None:
    clients = [Client(server.url) for _ in range(7)]
    guards = [client.mutex(str(id(client))).lock() for client in clients]
    server.process.send_signal(signal.SIGSTOP)
    for guard in guards:
        guard.__exit__(None, KeyboardInterrupt(), None)
    gc.collect()
    start = time.monotonic()
    del guard, guards, clients
    # Each would wait for 0.48 s.
    assert time.monotonic() - start < 1.5
    server.process.send_signal(signal.SIGCONT)
    until(lambda: not server.locks())


def test_the_exit_waits_for_the_releases_of_a_collected_client(server: Server) -> None:
    program = """
        def work():
            with redlatch.Client(URL).mutex("a").lock():
                sys.exit()
        work()
    """
    with python(server, program) as process:
        assert output_of(process) == []
    assert server.locks() == []
