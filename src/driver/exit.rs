//! The exit of the process, for clients that are never dropped, such as one in a `static`.

use std::sync::{Arc, Once, OnceLock, Weak, mpsc};
use std::thread;
use std::time::Instant;

use super::Driver;
use super::lifecycle::{EXIT_WAIT, FLUSH_WAIT};
use crate::sync::Mutex;

/// The clients of one process. A forked child has its own, since it may inherit the mutex locked.
#[derive(Default)]
struct Clients {
    drivers: Mutex<Vec<Weak<Driver>>>,
    process: forkguard::Guard,
    in_child: OnceLock<Box<Self>>,
}

fn drivers() -> &'static Mutex<Vec<Weak<Driver>>> {
    static FIRST: OnceLock<Clients> = OnceLock::new();
    let mut clients = FIRST.get_or_init(Clients::default);
    while clients.process.clone().detected_fork() {
        clients = clients.in_child.get_or_init(Box::default);
    }
    &clients.drivers
}

/// Has the exit wait for the releases that `driver` then owes.
pub(crate) fn release_at_exit(driver: &Arc<Driver>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| _ = shutdown_hooks::add_shutdown_hook(at_exit));
    let mut drivers = drivers().lock();
    drivers.retain(|other| other.strong_count() > 0);
    drivers.push(Arc::downgrade(driver));
}

/// The exiting thread has lost its thread-local values, so another does the work.
extern "C" fn at_exit() {
    let drivers: Vec<_> = drivers().lock().iter().filter_map(Weak::upgrade).collect();
    if drivers.is_empty() {
        return;
    }
    let deadline = Instant::now() + EXIT_WAIT;
    let (running, ended) = mpsc::channel::<()>();
    let _ = thread::Builder::new().name("redlatch-exit".into()).spawn(move || {
        settle(drivers, deadline);
        drop(running);
    });
    let _ = ended.recv_timeout(EXIT_WAIT);
}

fn settle(mut drivers: Vec<Arc<Driver>>, deadline: Instant) {
    // A client that is closed has had its wait.
    drivers.retain(|driver| driver.check_open().is_ok());
    drivers.iter().for_each(Driver::begin_exit);
    drivers.iter().for_each(|driver| driver.settle_without_caller(deadline));
    let deadline = deadline.min(Instant::now() + FLUSH_WAIT);
    drivers.iter().for_each(|driver| driver.reporter.flush(deadline));
}
