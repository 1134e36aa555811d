"""gevent and eventlet, each in a process of its own."""

from collections.abc import Callable

import pytest
from servers import Server, output_of, python

PATCH = "from gevent import monkey; monkey.patch_all()"


@pytest.mark.parametrize("patched", ["first", "after a client was used", "never"])
def test_a_wait_yields_and_a_kill_cancels_it(server: Server, patched: str) -> None:
    program = f"""
        import gevent
        client, other = redlatch.Client(URL), redlatch.Client(URL)
        {PATCH if patched == "after a client was used" else ""}

        def until(condition):
            while not condition():
                gevent.sleep(0.005)

        count = 0

        def add(client):
            global count
            with client.mutex("count").lock():
                seen = count
                gevent.sleep(0.001)
                count = seen + 1

        gevent.joinall([gevent.spawn(add, it) for it in [client, other] * 20], raise_error=True)
        with other.mutex("a").lock() as guard:
            waiter = gevent.spawn(client.mutex("a").lock)
            until(lambda: other.inspect("a").waiters)
            waiter.kill()
            until(lambda: not other.inspect("a").waiters)
            print(count, gevent.spawn(guard.lost, 0.01).get())
        holder = gevent.spawn(lambda: client.mutex("a").lock().run(lambda _: gevent.sleep(60)))
        until(other.mutex("a").is_locked)
        holder.kill()
        until(lambda: not other.mutex("a").is_locked())
        gevent.wait()
        kept = client.mutex("kept").lock()
        gevent.spawn(other.mutex("kept").lock)
        until(lambda: client.inspect("kept").waiters)
    """
    with python(server, program, PATCH if patched == "first" else "") as process:
        assert output_of(process) == ["40", "False"]
    assert server.locks() == []


def test_handlers_and_providers_run_on_the_program_s_hub(start: Callable[..., Server]) -> None:
    program = """
        import gevent, gevent.event, logging
        hub, hubs, logged = gevent.get_hub(), [], gevent.event.Event()

        def password():
            gevent.sleep(0.01)
            hubs.append(gevent.get_hub())
            return "secret"

        class Handler(logging.Handler):
            def emit(self, record):
                hubs.append(gevent.get_hub())
                logged.set()

        logging.getLogger("redlatch").addHandler(Handler())
        client = redlatch.Client(URL, credentials_provider=password)
        client.mutex("a").with_fixed_lease(0.3).lock().lost()
        print(logged.wait(20), set(hubs) == {hub})
    """
    with python(start("requirepass secret"), program, PATCH) as process:
        assert output_of(process) == ["True", "True"]


def test_a_fork_ends_the_waits_that_the_child_inherits(server: Server) -> None:
    program = """
        import gevent
        client = redlatch.Client(URL)

        def wait():
            try:
                return client.mutex("a").lock().run(lambda _: "granted")
            except redlatch.Closed:
                return "closed"

        with client.mutex("a").lock():
            waiter = gevent.spawn(wait)
            gevent.sleep(0.01)
            if os.fork() == 0:
                print(waiter.get(), client.mutex("a").try_lock())
                os._exit(0)
            os.waitpid(-1, 0)
        print(waiter.get())
    """
    with python(server, program, PATCH) as process:
        assert output_of(process) == ["closed", "None", "granted"]


def test_eventlet_is_refused_by_name(server: Server) -> None:
    program = """
        try:
            redlatch.Client(URL, lazy=True)
        except redlatch.Unsupported as error:
            print(error)
    """
    first = (
        "import warnings; warnings.simplefilter('ignore'); import eventlet as e; e.monkey_patch()"
    )
    with python(server, program, first) as process:
        assert "eventlet:" in output_of(process)
