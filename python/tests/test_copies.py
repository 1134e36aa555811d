"""Clients that are copied, sent to pools, or taken along by a daemon."""

import copy
import pickle
import sys
from pathlib import Path

import pytest
from servers import Server, output_of, python, running, until

import redlatch
from redlatch import Client


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_takes_clients_and_handles(server: Server, tmp_path: Path, method: str) -> None:
    script = tmp_path / "pool.py"
    script.write_text(f"""
import multiprocessing, redlatch

def is_free(handle):
    guard = handle.try_lock()
    return bool(guard) and guard.run(lambda _: True)

def holders(client):
    return len(client.inspect("a").holders)

if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        client = redlatch.Client({server.url!r}, prefix="shop:")
        array = client.segmented("users", 8)
        with client.mutex("a").lock(), array.lock("ann"):
            handles = [client.mutex("a"), array.mutex("ann"), client.mutex("b")]
            print(*pool.map(is_free, handles), *set(pool.map(holders, [client] * 50, 1)))
""")
    before = server.redis.info()["total_connections_received"]
    with running(sys.executable, "-I", script) as process:
        assert output_of(process) == ["False", "False", "True", "1"]
    assert server.redis.info()["total_connections_received"] - before < 10


def test_a_pickled_handle_keeps_its_settings(client: Client, server: Server) -> None:
    array = client.segmented("users", 8).with_fixed_lease(100).with_request_id("r1")
    segment = pickle.loads(pickle.dumps(array.segment(array.segment_of("ann"))))
    with segment.write() as guard:
        [holder] = client.inspect(guard.name).holders
        assert holder.request_id == "r1" and holder.lease_left > 90
        assert pickle.loads(pickle.dumps(array)).try_lock("ann") is None


def test_a_copy_shares_its_locks_and_its_owner() -> None:
    owner = redlatch.Owner()
    mutex = Client.in_process().mutex("a")
    with mutex.with_owner(owner).lock():
        for make in [copy.copy, copy.deepcopy]:
            assert make(mutex).try_lock() is None
            make(mutex).with_owner(make(owner)).lock(timeout=0).unlock()


def test_what_cannot_travel_says_what_to_do(client: Client) -> None:
    server = redlatch.testing.Server()
    for thing, advice in [
        (Client.in_process().mutex("a"), "give it a server"),
        (server.client(), "give it a server"),
        (server, "a real one"),
        (client.with_owner(redlatch.Owner()), "detach"),
        (redlatch.Owner(), "detach"),
        (client.election("a").watch(), "its election"),
    ]:
        with pytest.raises(TypeError, match=advice):
            pickle.dumps(thing)


DAEMON = """
    import daemon, gc
    client, aclient = redlatch.Client(URL, lazy={lazy}), redlatch.asyncio.Client(URL)
    if {forks}:
        loop = asyncio.new_event_loop()
        loop.run_until_complete(aclient.mutex("a").is_locked())
        waiters = [*redlatch.asyncio._wait._waiters.values()]
        loop.close()
    with daemon.DaemonContext(detach_process={forks}, stdout=sys.stdout, stderr=sys.stderr):
        # These get the numbers that the client's descriptors had.
        files = [open(f"{directory}/{{number}}.data", "w+") for number in range(30)]
        try:
            client.mutex("a").lock().unlock()
            print(asyncio.run(aclient.mutex("a").is_locked()))
        except redlatch.Closed as error:
            print(error)
        client = waiters = None
        gc.collect()
        print(sum(os.fstat(file.fileno()).st_size for file in files))
"""


@pytest.mark.parametrize(("forks", "lazy"), [(True, False), (False, True)])
def test_a_client_follows_a_daemon(server: Server, tmp_path: Path, forks: bool, lazy: bool) -> None:
    with python(server, DAEMON.format(forks=forks, lazy=lazy, directory=tmp_path)) as process:
        assert output_of(process) == ["False", "0"]
    until(lambda: not server.locks())


def test_a_daemon_that_does_not_fork_is_told_what_to_do(server: Server, tmp_path: Path) -> None:
    with python(server, DAEMON.format(forks=False, lazy=False, directory=tmp_path)) as process:
        words = process.communicate(timeout=40)[0].split()
    assert "lazy=True" in words and words[-1] == "0"
