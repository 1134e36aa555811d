"""What the package needs once in each process: a thread for events, and a clean exit."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator

from . import _greenlets, _native
from ._errors import Error
from ._events import Events

# How long the exit waits for the server to confirm releases.
_RELEASE_WAIT = 0.5


class _Process:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.is_exiting = False
        self.events = Events()
        self.working: set[_native.Guard] = set()

    def start(self) -> None:
        self.events.start()
        # A child of multiprocessing ends with `os._exit`, which skips `atexit`. It may still be
        # importing the program, and then forgets its finalizers before it runs its target.
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(self, _Process._exit_with_the_worker)
            self._exit_with_the_worker()

    def _exit_with_the_worker(self) -> None:
        if self.pid == os.getpid() and sys.modules["multiprocessing"].parent_process():
            finalize = sys.modules["multiprocessing.util"].Finalize
            finalize(None, _exit_after_other_threads, exitpriority=-100)


_processes: dict[int, _Process] = {}


def enter() -> None:
    """Comes before each call, since any call may be the first in a forked child."""
    process = _processes.get(os.getpid())
    if process is None:
        # Under eventlet, this refuses before a green thread is started.
        _greenlets.must_yield()
        new = _Process()
        if _processes.setdefault(new.pid, new) is new:
            new.start()
    elif process.is_exiting:
        end_daemon_thread()


@contextlib.contextmanager
def working(guard: _native.Guard) -> Iterator[None]:
    """Has a shutdown let the block end before it releases the guard's lock."""
    process = _processes.get(os.getpid())
    guards = process.working if process else set()
    try:
        guards.add(guard)
        guard.start_work()
        yield
    finally:
        guard.end_work()
        guards.discard(guard)


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def end_daemon_thread() -> None:
    """Ends a thread that is still running at exit, whose calls would fail from then on.

    An ordinary exception would be printed, and Python aborts if it shuts down while a daemon thread
    is writing to standard error.
    """
    process = _processes.get(os.getpid())
    if process and process.is_exiting and not is_main_thread():
        raise SystemExit


@atexit.register
def _exit() -> None:
    process = _processes.get(os.getpid())
    if process is None or process.is_exiting:
        return
    process.is_exiting = True
    # Only daemon threads can still be at work, and the exit waits for none of those.
    for guard in list(process.working):
        guard.end_work()
    with contextlib.suppress(Error):
        _native.shutdown_all().wait(True, _RELEASE_WAIT)
    process.events.end()


def _exit_after_other_threads() -> None:
    """multiprocessing calls this before it waits for the other threads, which may hold locks."""

    def remaining() -> list[threading.Thread]:
        ours = (threading.main_thread(), threading.current_thread())
        return [t for t in threading.enumerate() if not t.daemon and t.is_alive() and t not in ours]

    def join_and_exit() -> None:
        while threads := remaining():
            threads[0].join()
        _exit()

    if remaining():
        threading.Thread(target=join_and_exit, name="redlatch-exit", daemon=False).start()
    else:
        _exit()


def _before_fork() -> None:
    if process := _processes.get(os.getpid()):
        process.events.pause()


def _after_fork() -> None:
    if process := _processes.get(os.getpid()):
        process.events.resume()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_processes.clear
)
