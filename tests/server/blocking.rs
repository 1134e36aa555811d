//! The blocking layer, on threads with no runtime.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use redlatch::ErrorKind;
use redlatch::blocking::{Client, block_on};
use testkit::Server;

use crate::rig::{NAME, builder};
use crate::support::{failure, ms, secs};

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
