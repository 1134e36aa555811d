//! The blocking layer, on threads with no runtime.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use redlatch::blocking::{Attempt, Client, Guard, Lock, MaybeLocal, block_on};
use redlatch::{ErrorKind, Health, Loss};
use testkit::{Proxy, Server, eventually};

use crate::rig::{NAME, builder};
use crate::support::{LONG, failure, ms, secs};

/// Runs `check` on two clients of a server, and then on one in-process client.
fn on_both_backends(check: impl Fn(&Client, &Client)) {
    let server = Server::start();
    let configured = block_on(builder().connect(server.url())).unwrap();
    check(&Client::connect(server.url()).unwrap(), &Client::from(configured));
    let local = Client::in_process();
    check(&local, &local);
}

#[test]
fn threads_lose_no_update() {
    on_both_backends(|a, b| {
        let count = AtomicU32::new(0);
        thread::scope(|scope| {
            for client in [a, a, b, b] {
                scope.spawn(|| {
                    for _ in 0..50 {
                        let _guard = client.mutex(NAME).lock().unwrap();
                        let seen = count.load(Relaxed);
                        thread::yield_now();
                        count.store(seen + 1, Relaxed);
                    }
                });
            }
        });
        assert_eq!(count.into_inner(), 200);
    });
}

#[test]
fn readers_writers_and_segments_work() {
    on_both_backends(|a, b| {
        let reader = a.rwlock(NAME).read().unwrap();
        b.rwlock(NAME).try_read().unwrap().unwrap().unlock().unwrap();
        assert!(b.rwlock(NAME).try_write_for(ms(500)).unwrap().is_none());
        let writer = reader.try_upgrade().unwrap().unwrap();
        assert!(b.rwlock(NAME).try_read().unwrap().is_none());
        writer.downgrade().unwrap().unlock().unwrap();

        let _guard = a.segmented(NAME, 8).unwrap().lock("key").unwrap();
        assert!(b.segmented(NAME, 8).unwrap().try_lock("key").unwrap().is_none());
    });
}

#[test]
fn leases_are_renewed_and_run_out() {
    on_both_backends(|a, b| {
        let renewed = a.mutex("renewed").with_lease(secs(1)).lock().unwrap();
        let fixed = a.mutex(NAME).with_fixed_lease(ms(1500)).lock().unwrap();
        assert!(b.mutex(NAME).lock().unwrap().fence() > fixed.fence());
        assert_eq!(failure(fixed.unlock()), ErrorKind::Lost);
        renewed.unlock().unwrap();
    });
}

#[tokio::test]
async fn a_blocking_call_inside_a_runtime_does_not_wait_for_that_runtime() {
    on_both_backends(|a, b| {
        let _guard = a.mutex(NAME).lock().unwrap();
        assert!(b.mutex(NAME).try_lock_for(ms(500)).unwrap().is_none());
    });
}

#[test]
fn many_locks_tickets_and_inspection_work() {
    on_both_backends(|a, b| {
        let many = a.with_request_id("move").lock_many(["to", "from"]).unwrap();
        assert!(many.names().eq([&b"from"[..], b"to"]));
        assert!(b.try_lock_many_for(["to"], ms(500)).unwrap().is_none());
        assert!((b as &dyn Lock).try_lock(b"from").unwrap().is_none());
        assert_eq!(b.list().unwrap().len(), 2);
        assert_eq!(b.inspect("to").unwrap().holders[0].request_id.as_deref(), Some("move"));
        assert_eq!(b.force_unlock_if("to", many.fence("to").unwrap()).unwrap().len(), 1);
        assert_eq!(failure(many.unlock()), ErrorKind::Lost);

        let held = a.mutex(NAME).try_lock_or_local_for(LONG).unwrap();
        let Some(MaybeLocal::Distributed(guard)) = held else { panic!("{held:?}") };
        let ticket = b.resume(&guard.detach().unwrap()).unwrap().detach().unwrap();
        a.renew(&ticket, LONG).unwrap();
        a.release(&ticket).unwrap();
        assert_eq!(failure(b.resume(&ticket)), ErrorKind::Lost);
    });
}

#[test]
fn a_thread_can_wait_for_a_loss() {
    fn check(guard: impl Guard, wait: impl Fn(&dyn Fn() -> bool, &dyn Fn())) {
        assert!(!guard.lost_within(ms(20)));
        wait(&|| guard.lost_within(std::time::Duration::MAX), &|| guard.lost());
        assert_eq!(guard.loss(), Some(Loss::Expired));
    }
    on_both_backends(|a, _| {
        let a = a.with_fixed_lease(secs(1));
        thread::scope(|scope| {
            scope.spawn(|| check(a.mutex(NAME).lock().unwrap(), |within, _| assert!(within())));
            check(a.semaphore("permits", 2).acquire().unwrap(), |_, lost| lost());
        });
    });
}

#[test]
fn run_gives_its_value_or_says_that_the_lock_was_lost() {
    on_both_backends(|a, b| {
        let semaphore = a.semaphore(NAME, 3);
        let left = semaphore.acquire_many(2).unwrap().run(|_| semaphore.available_permits());
        assert_eq!((left.unwrap().unwrap(), semaphore.available_permits().unwrap()), (1, 3));
        assert!(a.lock_many([NAME]).unwrap().run(|guard| guard.is_held()).unwrap());

        let brief = a.mutex(NAME).with_fixed_lease(ms(300));
        assert_eq!(failure(brief.lock().unwrap().run(|guard| guard.lost())), ErrorKind::Lost);
        let guard = b.rwlock(NAME).read().unwrap();
        b.force_unlock(NAME).unwrap();
        assert_eq!(failure(guard.run(|_| panic!("the work starts"))), ErrorKind::Lost);
    });
}

#[test]
fn lead_starts_its_work_again_after_a_loss() {
    on_both_backends(|a, b| {
        let (mut watch, mut terms) = (b.election(NAME).watch(), Vec::new());
        let last = a.election(NAME).lead("a", |leadership| {
            assert_eq!(watch.next().unwrap().unwrap().term, leadership.fence());
            terms.push(leadership.fence());
            if terms.len() == 1 {
                a.force_unlock(NAME).unwrap();
                leadership.lost();
            }
            leadership.fence()
        });
        assert_eq!(terms[1..], [last.unwrap()]);
        assert_eq!(b.election(NAME).leader().unwrap(), None);
    });
}

#[test]
fn a_job_is_completed_only_by_work_that_succeeds_under_its_lock() {
    on_both_backends(|a, b| {
        let due = || a.once(NAME, LONG).begin().unwrap().unwrap();
        assert_eq!(due().run(|_| Err::<(), _>("no paper")).unwrap(), Err("no paper"));
        assert_eq!(failure(due().run(|_| a.force_unlock(NAME))), ErrorKind::Lost);
        let rival = due().run(|_| b.once(NAME, LONG).try_begin());
        assert!(matches!(rival, Ok(Ok(Attempt::Busy))));
        assert!(matches!(b.once(NAME, LONG).try_begin_for(LONG), Ok(Attempt::Done)));
        assert!(b.once(NAME, LONG).forget().unwrap());
        due().complete().unwrap();
    });
}

#[test]
fn a_built_client_falls_back_and_leads_once_its_server_is_there() {
    let server = Server::builder().password("secret").start();
    let proxy = Proxy::start(server.port());
    proxy.cut();
    let log_in = || Ok::<_, String>(redlatch::Credentials::new("default", "secret"));
    let options = Client::builder().lazy().label("built").outage_limit(ms(300));
    let client = options.credentials_provider(log_in).connect(proxy.url()).unwrap();
    let held = client.mutex("other").try_lock_or_local_for(ms(300)).unwrap();
    assert!(matches!(held, Some(MaybeLocal::Local(_))));
    thread::scope(|scope| {
        let leader = scope.spawn(|| client.election(NAME).lead("a", |_| client.inspect(NAME)));
        for _ in 0..2 {
            assert!(client.mutex("third").lock().unwrap_err().is_transient());
        }
        proxy.heal();
        let info = leader.join().unwrap().unwrap().unwrap();
        assert_eq!(info.holders[0].label.as_deref(), Some("built"));
    });
    eventually("it is up", || client.health() == Health::Up);
}

#[test]
fn a_thread_keeps_its_segment_until_it_returns() {
    let server = Server::start();
    let open = || Client::connect(server.url()).unwrap().segmented(NAME, 2).unwrap();
    let (first, second) = (open(), open());
    let (running, is_over) = ([0, 0].map(AtomicU32::new), AtomicBool::new(false));
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            first.distribute(|segment, guard| {
                running[segment as usize].fetch_add(1, SeqCst);
                while !guard.lost_within(ms(10)) && !is_over.load(SeqCst) {}
                // The other worker would have time to get in.
                let has_finished = guard.is_held();
                thread::sleep(if has_finished { ms(0) } else { ms(700) });
                running[segment as usize].fetch_sub(1, SeqCst);
                has_finished
            })
        });
        eventually("it has both", || running.iter().all(|it| it.load(SeqCst) == 1));
        let rivals = second.distribute(|segment, _| running[segment as usize].load(SeqCst));
        is_over.store(true, SeqCst);
        assert_eq!(rivals.unwrap(), 0);
        assert!(worker.join().unwrap().unwrap(), "a value from after a loss does not count");
    });
    assert!((0..2).all(|index| !second.segment(index).is_locked().unwrap()));
}

#[test]
fn the_segments_of_a_worker_that_leaves_do_not_wait_for_its_slowest_thread() {
    let server = Server::start();
    let open = || Client::connect(server.url()).unwrap().segmented(NAME, 4).unwrap();
    let (leaver, stayer) = (open(), open());
    let ([started, taken], is_over) = ([0, 0].map(AtomicU32::new), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            leaver.distribute(|segment, _| {
                started.fetch_add(1, SeqCst);
                eventually("all have started", || started.load(SeqCst) == 4);
                eventually("the slow one ends", || segment > 0 || is_over.load(SeqCst));
            })
        });
        eventually("it has all", || started.load(SeqCst) == 4);
        let work = |_, _: &_| {
            taken.fetch_add(1, SeqCst);
            eventually("it has all that are free", || taken.load(SeqCst) == 3);
        };
        stayer.distribute(work).unwrap();
        is_over.store(true, SeqCst);
    });
}

#[test]
fn a_thread_that_panics_ends_the_others_and_frees_their_segments() {
    let client = Client::in_process();
    let array = client.segmented(NAME, 3).unwrap();
    let worker = thread::spawn(move || {
        array.distribute(|segment, guard| {
            assert_ne!(segment, 1);
            guard.lost();
        })
    });
    assert!(worker.join().is_err());
    assert_eq!(client.list().unwrap().len(), 0);
}
