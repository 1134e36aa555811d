"""Each primitive, from threads."""

import pickle
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from servers import Server, is_granted, until

import redlatch
from redlatch import Attempt, Client, Loss, Mode


def test_a_mutex_excludes_and_its_fences_rise(client: Client, other: Client) -> None:
    with client.mutex("order").lock(timeout=timedelta(seconds=5)) as guard:
        assert (guard.name, guard.is_held(), guard.loss()) == ("order", True, None)
        assert 20 < guard.valid_until() - time.monotonic() <= 30
        assert other.mutex(b"order").try_lock() is None
        assert other.mutex("order").is_locked()
        with pytest.raises(TimeoutError, match="order") as busy:
            other.mutex("order").lock(timeout=0.05)
        assert isinstance(busy.value, redlatch.Busy) and isinstance(busy.value, redlatch.Error)
    assert (guard.is_held(), guard.loss()) == (False, None)
    assert other.mutex("order").lock(timeout=0).run(lambda it: it.fence) > guard.fence


def test_leaving_a_block_whose_lock_was_removed_raises_lost(client: Client, other: Client) -> None:
    with pytest.raises(redlatch.Lost, match="order"), client.mutex("order").lock() as guard:
        assert [holder.label for holder in other.force_unlock("order")] == ["ours"]
    assert guard.loss() is Loss.REMOVED


def test_a_loss_does_not_hide_another_exception(client: Client, other: Client) -> None:
    with pytest.raises(KeyError), client.mutex("order").lock():
        other.force_unlock("order")
        raise KeyError


def test_a_guard_says_when_and_why_it_lost(client: Client) -> None:
    with pytest.raises(redlatch.Lost), client.mutex("a").with_fixed_lease(0.5).lock() as guard:
        assert guard.lost()
    assert guard.loss() is Loss.EXPIRED
    guard = client.mutex("b").with_max_hold(0.5).lock()
    assert guard.lost(20) and guard.loss() is Loss.MAX_HOLD
    guard = client.mutex("c").lock()
    assert not guard.lost(0.01)
    client.shutdown()
    assert guard.loss() is Loss.SHUTDOWN and client.health() is redlatch.Health.DOWN
    with pytest.raises(redlatch.Closed):
        client.mutex("c").lock()


def test_an_unconfirmed_release_does_not_fail_finished_work(
    server: Server, caplog: pytest.LogCaptureFixture
) -> None:
    client = Client(server.url, outage_limit=0.3)
    with client.mutex("order").lock():
        server.stop()
    assert "a release was not confirmed" in caplog.text


def test_a_block_may_unlock_extend_and_unlock_later(client: Client, server: Server) -> None:
    with client.mutex("order").lock() as guard:
        guard.extend(100)
        assert server.redis.ttl("lock:order") > 90
        guard.unlock()
    with pytest.raises(redlatch.Lost):
        guard.unlock()
    with client.mutex("order").lock() as guard:
        guard.unlock_after(10)
    assert 0 < server.redis.ttl("lock:order") <= 11


def test_readers_share_and_convert(client: Client, other: Client) -> None:
    ours, theirs = client.rwlock("config"), other.rwlock("config")
    with ours.read() as reader:
        with theirs.try_read():
            assert theirs.try_write() is None
            assert reader.try_upgrade() is None and reader.is_held()
        writer = reader.try_upgrade()
        assert writer.fence > reader.fence and theirs.try_read_for(0.01) is None
        assert writer.downgrade().fence == writer.fence
        theirs.read(timeout=5).unlock()
    assert not writer.is_held()
    with theirs.write(timeout=5):
        assert ours.is_locked() and client.mutex("config").try_lock() is None


def test_a_downgraded_guard_holds_nothing(client: Client, other: Client) -> None:
    with ThreadPoolExecutor() as pool, client.rwlock("config").write() as writer:
        lost = pool.submit(writer.lost)
        assert not writer.lost(0.02)
        reader = writer.downgrade()
        with other.rwlock("config").read(timeout=5):
            assert lost.result(20) and not writer.is_held() and reader.is_held()
        assert writer.valid_until() <= time.monotonic()
        for use in [writer.__enter__, writer.downgrade, lambda: writer.extend(5)]:
            with pytest.raises(redlatch.Lost, match="downgraded"):
                use()
        assert reader.try_upgrade().is_held() and not writer.is_held()
    assert not reader.is_held() and not other.rwlock("config").is_locked()


def test_errors_name_their_locks(client: Client, other: Client) -> None:
    def failure(call: Callable[[], object]) -> redlatch.Error:
        with pytest.raises(redlatch.Error) as caught:
            call()
        return pickle.loads(pickle.dumps(caught.value))

    guard = client.mutex("a").lock()
    assert failure(lambda: other.mutex("a").lock(0)).name == "a"
    assert failure(lambda: other.lock_many(iter("ab"), 0)).names == ("a", "b")
    ticket = guard.detach()
    other.force_unlock("a")
    for call in [guard.unlock, lambda: other.resume(ticket), lambda: other.release(ticket)]:
        assert failure(call).name == "a"


def test_an_owner_nests(client: Client) -> None:
    owned = client.with_owner(redlatch.Owner.named("request-7"))
    with owned.mutex("a").lock() as outer, owned.mutex("a").lock(timeout=0) as inner:
        assert inner.fence == outer.fence
        assert client.mutex("a").try_lock() is None
        assert {holder.request_id for holder in client.inspect("a").holders} == {"request-7"}
    with owned.rwlock("b").read(), pytest.raises(redlatch.Deadlock):
        owned.rwlock("b").write()


def test_many_locks_are_held_all_or_none(client: Client, other: Client) -> None:
    with client.lock_many(name for name in ["b", b"a", "b"]) as guard:
        assert guard.names == ["a", "b"]
        assert guard.fences == {"a": guard.fence(b"a"), "b": guard.fence("b")}
        assert guard.fences is guard.fences
        with pytest.raises(redlatch.Busy):
            other.lock_many(["0", "b"], timeout=0.3)
        client.mutex("0").lock(timeout=5).unlock()


def test_segments(client: Client, other: Client) -> None:
    ours, theirs = client.segmented("users", 16), other.segmented("users", 16)
    with ours.with_request_id("r1").lock("ann") as guard:
        assert theirs.try_lock("ann") is None
        assert theirs.segment(ours.segment_of("ann")).try_read() is None
        assert is_granted(theirs.segment((ours.segment_of("ann") + 1) % ours.count).try_write())
        assert client.inspect(guard.name).holders[0].request_id == "r1"
    with ours.lock_many(["ann", "bob"]):
        assert theirs.rwlock("bob").try_read() is None
    with pytest.raises(redlatch.Conflict):
        other.segmented("users", 8)
    until(lambda: not client.list())
    assert client.remove_segmented("users")


def test_a_semaphore_counts(client: Client, other: Client) -> None:
    ours, theirs = client.semaphore("gpus", 3), other.semaphore("gpus", 3)
    with ours.acquire_many(2) as permit:
        assert (permit.name, theirs.available_permits()) == ("gpus", 1)
        assert theirs.try_acquire_many(2) is None
        with theirs.acquire(timeout=5), pytest.raises(redlatch.Busy):
            theirs.acquire(timeout=0.01)
    assert theirs.available_permits() == 3


def test_an_election_is_followed(client: Client, other: Client) -> None:
    watch = other.election("boss").watch()
    assert next(watch) is None
    with client.election("boss").campaign("worker-7") as leadership:
        leader = redlatch.Leader(value="worker-7", term=leadership.fence)
        assert watch.next() == leader == other.election("boss").leader()
        assert other.inspect("boss").leader == leader
    assert watch.next() is None


def test_a_leader_that_is_deposed_leads_again(client: Client, other: Client) -> None:
    terms = []

    def work(leadership: redlatch.Leadership) -> int:
        terms.append(leadership.fence)
        if len(terms) == 1:
            other.force_unlock("boss")
            leadership.lost()
        return len(terms)

    assert client.election("boss").with_lease(1.5).lead("worker-7", work) == 2
    assert terms[0] < terms[1]


def test_a_job_is_due_until_it_is_completed(client: Client, other: Client) -> None:
    ours, theirs = client.once("invoices", 60), other.once("invoices", 60)
    with pytest.raises(ZeroDivisionError):
        ours.begin().run(lambda _: 1 / 0)
    with ours.begin():
        assert theirs.try_begin() is Attempt.BUSY
        with pytest.raises(redlatch.Busy):
            theirs.begin(timeout=0.01)
    fence = theirs.try_begin().run(lambda run: run.fence)
    assert ours.begin() is None and ours.try_begin() is Attempt.DONE and not Attempt.DONE
    assert client.inspect("invoices").done.fence == fence
    assert ours.forget() and is_granted(ours.try_begin())


def test_a_ticket_carries_a_hold(client: Client, other: Client, server: Server) -> None:
    with client.mutex("seat").lock() as guard:
        ticket = guard.detach()
    other.renew(ticket, 100)
    assert server.redis.ttl("lock:seat") > 90
    resumed = other.resume(ticket)
    assert resumed.fence == guard.fence
    with pytest.raises(redlatch.Lost):
        client.resume(ticket)
    client.release(resumed.detach())
    assert not client.mutex("seat").is_locked()


def test_a_lingering_hold_stays_until_another_asks(
    client: Client, other: Client, server: Server
) -> None:
    def lingers() -> bool:
        client.mutex("hot").with_linger(10).lock().unlock()
        return server.redis.exists("lock:hot")

    until(lingers)
    assert is_granted(other.mutex("hot").lock(timeout=5))


def test_inspection_shows_holders_and_waiters(client: Client, other: Client) -> None:
    name = b"not utf-8 \xff"
    with ThreadPoolExecutor() as pool, client.mutex(name).lock() as guard:
        pool.submit(lambda: other.rwlock(name).read().unlock())
        [waiter] = until(lambda: client.inspect(guard.name).waiters)
        assert (waiter.label, waiter.mode) == ("other", Mode.READ)
        [info] = client.list()
        assert (info.name, info.mode, info.holders[0].fence) == (
            guard.name,
            Mode.WRITE,
            guard.fence,
        )
        assert other.force_unlock_if(name, 1 << 20) == []
    [report] = client.diagnose()
    assert (report.error, report.may_evict, client.health()) == (None, False, redlatch.Health.UP)


def test_the_fallback_to_a_local_lock_shows_in_the_type(client: Client, server: Server) -> None:
    with client.mutex("a").try_lock_or_local_for(5) as guard:
        assert isinstance(guard, redlatch.MutexGuard)
    server.stop()
    with client.mutex("a").try_lock_or_local_for(1) as guard:
        assert isinstance(guard, redlatch.LocalGuard) and guard.is_held()
    assert not guard.is_held()


def test_a_released_guard_starts_no_block(client: Client) -> None:
    with client.mutex("job").lock() as guard:
        pass
    with pytest.raises(redlatch.Lost), guard:
        pytest.fail("the block ran with no lock")
