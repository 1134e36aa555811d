"""The GIL, signals, forks and exits, and one lock shared with Rust."""

import contextlib
import ctypes
import signal
import sys
import threading
from pathlib import Path

import pytest
from servers import Server, output_of, python, running, until

from redlatch import Client

COMMAND = Path(sys.executable).with_name("redlatch")


def test_a_wait_releases_the_gil(client: Client, other: Client) -> None:
    guard = other.mutex("order").lock()

    def release() -> None:
        until(lambda: other.inspect("order").waiters)
        guard.unlock()

    thread = threading.Thread(target=release)
    thread.start()
    assert client.mutex("order").lock(timeout=20).run(lambda it: it.fence) > guard.fence
    thread.join()


def test_a_lease_is_renewed_while_the_gil_is_hogged(client: Client, other: Client) -> None:
    with client.mutex("order").with_lease(1).lock() as guard:
        # A function that is called through PyDLL keeps the GIL.
        ctypes.PyDLL(None).sleep(3)
        assert guard.is_held() and other.mutex("order").try_lock() is None


@pytest.mark.parametrize(
    "wait",
    [
        "redlatch.Client(URL).mutex('order').lock()",
        "asyncio.run(redlatch.asyncio.Client(URL).mutex('order').lock())",
    ],
)
def test_ctrl_c_ends_a_wait_and_leaves_the_queue(server: Server, client: Client, wait: str) -> None:
    program = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
            input()
    """
    with client.mutex("order").lock(), python(server, program) as process:
        until(lambda: client.inspect("order").waiters)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        until(lambda: not client.inspect("order").waiters)
        assert process.poll() is None


def test_a_forked_child_reconnects_and_leaves_its_parents_locks_alone(server: Server) -> None:
    program = """
        client = redlatch.Client(URL, lease=20)
        held, free, array = client.mutex("held"), client.mutex("free"), client.segmented("users", 4)
        aclient = redlatch.asyncio.Client(URL)
        asyncio.run(aclient.mutex("free").is_locked())
        guard, dropped = held.lock(), client.mutex("dropped").lock()
        if os.fork() == 0:
            assert not guard.is_held() and guard.lost() and guard.loss() is redlatch.Loss.SHUTDOWN
            try:
                guard.unlock()
            except redlatch.Lost:
                print("lost")
            del dropped
            assert held.try_lock() is None
            with free.lock(), array.lock("ann"):
                assert client.inspect("free").holders[0].label.endswith(f":{os.getpid()} python")
            assert asyncio.run(aclient.mutex("held").try_lock()) is None
            kept = client.mutex("kept").lock()
            sys.exit()
        print(os.wait()[1], *sorted(info.name for info in client.list()))
        guard.unlock()
        dropped.unlock()
    """
    with python(server, program) as process:
        assert output_of(process) == ["lost", "0", "dropped", "held"]


def test_forks_of_a_busy_process_never_hang(server: Server) -> None:
    program = """
        import faulthandler, logging
        logging.basicConfig(level=logging.DEBUG, filename=os.devnull)
        client, is_done = redlatch.Client(URL), False

        def churn():
            while not is_done:
                client.mutex("parent").lock().unlock()

        threads = [threading.Thread(target=churn) for _ in range(3)]
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(30):
            if os.fork() == 0:
                faulthandler.dump_traceback_later(20, exit=True)
                client.mutex("child").lock().unlock()
                client.shutdown()
                os._exit(0)
            statuses.add(os.wait()[1])
        is_done = True
        print(*statuses)
    """
    with python(server, program) as process:
        assert output_of(process) == ["0"]


def test_multiprocessing_workers_share_a_lock_and_release_at_their_end(server: Server) -> None:
    program = """
        import concurrent.futures, multiprocessing
        context, client = multiprocessing.get_context("fork"), redlatch.Client(URL)
        count = context.RawValue("i")

        def work(leaves_a_thread):
            global kept, pool
            if leaves_a_thread:
                pool = concurrent.futures.ThreadPoolExecutor()
                pool.submit(int).result()
            for _ in range(20):
                with client.mutex("count").lock():
                    seen = count.value
                    time.sleep(0.001)
                    count.value = seen + 1
            kept = client.mutex(str(os.getpid())).lock()

        workers = [context.Process(target=work, args=(n == 0,)) for n in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        print(count.value, len(client.list()))
    """
    with python(server, program) as process:
        assert output_of(process) == ["60", "0"]


def test_an_exit_releases_everything_and_ends_daemon_threads_quietly(server: Server) -> None:
    program = """
        import logging
        logging.basicConfig(level=logging.DEBUG, filename=os.devnull)
        client = redlatch.Client(URL)
        held = client.mutex("held").lock()
        orphan = redlatch.Client(URL).rwlock("orphan").read()
        awaited = asyncio.run(redlatch.asyncio.Client(URL).semaphore("permits", 2).acquire())

        def churn(name):
            while True:
                with client.mutex(name).lock():
                    pass

        for name in ["held", "busy", "busy", "alone"]:
            threading.Thread(target=churn, args=[name], daemon=True).start()
        time.sleep(0.05)
    """
    for _ in range(5):
        with python(server, program) as process:
            assert output_of(process) == []
        assert server.locks() == []


def test_an_exit_does_not_wait_for_a_silent_server(server: Server) -> None:
    program = """
        guard = redlatch.Client(URL, response_timeout=600, lease=600).mutex("held").lock()
        print("held")
        sys.stdin.read()
    """
    with python(server, program) as process:
        assert process.stdout.readline() == "held\n"
        server.process.send_signal(signal.SIGSTOP)
        assert output_of(process) == []


def test_rust_and_python_processes_share_one_lock(server: Server, tmp_path: Path) -> None:
    log = tmp_path / "log"
    entry = 'echo "$REDLATCH_FENCE" >>"$0"; sleep 0.01; echo "$REDLATCH_FENCE" >>"$0"'
    program = f"""
        mutex = redlatch.Client(URL).mutex("shared")
        for _ in range(20):
            with mutex.lock() as guard, open({str(log)!r}, "a") as log:
                print(guard.fence, file=log, flush=True)
                time.sleep(0.01)
                print(guard.fence, file=log)
    """
    rust = [COMMAND, "--url", server.url, "run", "shared", "--", "sh", "-c", entry, log]
    client = Client(server.url)
    with contextlib.ExitStack() as stack:
        with client.mutex("shared").lock():
            processes = [stack.enter_context(python(server, program)) for _ in range(2)]
            processes += [stack.enter_context(running(*rust)) for _ in range(4)]
            until(lambda: len(client.inspect("shared").waiters) == 6)
        assert [process.wait() for process in processes] == [0] * 6
    fences = [int(line) for line in log.read_text().split()]
    assert fences[::2] == fences[1::2] == sorted(set(fences)) and len(fences) == 2 * 44
