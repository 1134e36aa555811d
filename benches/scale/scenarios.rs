//! The ways to be large.

use std::error::Error;
use std::time::Duration;

use testkit::Server;

use crate::gauges::Reading;
use crate::one_lock::{self, best_time, growth};
use crate::{fleet, looking, names};
use Scenario::*;

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Long enough for a client to do its housekeeping.
pub const REST: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Scenario {
    HeldLocks,
    WaitingTasks,
    WaitingClients,
    UsedNames,
    OwnerWaiters,
    OwnerReaders,
    CancelWaits,
    DropReaders,
    LeasedReaders,
    List,
    Overload,
    Restart,
    Watchers,
    ProgressLines,
    PermitHolders,
    PermitWaiters,
    ExpiredPermit,
    Extensions,
    Distribute,
}

/// Each with its name, title and full size.
pub const ALL: &[(Scenario, &str, &str, usize)] = &[
    (HeldLocks, "held-locks", "Locks held by one client for three leases of 10 s", 100_000),
    (WaitingTasks, "waiting-tasks", "Tasks waiting on one lock", 10_000),
    (WaitingClients, "waiting-clients", "Clients waiting on one lock", 1_000),
    (UsedNames, "used-names", "Names used once", 1_000_000),
    (OwnerWaiters, "owner-waiters", "Waiters with named owners queue and pass", 100_000),
    (OwnerReaders, "owner-readers", "Readers with named owners enter", 100_000),
    (CancelWaits, "cancel-waits", "Timed waits are cancelled in random order", 100_000),
    (DropReaders, "drop-readers", "Readers are dropped in random order", 100_000),
    (LeasedReaders, "leased-readers", "Named readers held for three leases of 3 s", 10_000),
    (List, "list", "Keys beside 1,000 locks that are listed on a 50 ms link", 1_000_000),
    (Overload, "overload", "Locks wanted by one client, with leases of 3 s", 1_000_000),
    (Restart, "restart", "Locks held by one client through a restart of the server", 100_000),
    (Watchers, "watchers", "Clients that watch one election", 1_000),
    (ProgressLines, "progress-lines", "Processes of `run --verbose` waiting on one lock", 400),
    (PermitHolders, "permit-holders", "Holders of a semaphore that is looked at", 100_000),
    (PermitWaiters, "permit-waiters", "Clients of 256 tasks waiting on one semaphore", 100),
    (ExpiredPermit, "expired-permit", "Locks awaited after a permit came from an expiry", 1_000),
    (Extensions, "extensions", "Guards of one read hold each extend it", 100_000),
    (Distribute, "distribute", "Workers that share 1,024 segments for each 100", 100),
];

impl Scenario {
    pub async fn run(self, server: &Server, size: usize, smoke: bool) -> Result<Vec<Reading>> {
        let lease = |seconds| Duration::from_secs(if smoke { 1 } else { seconds });
        match self {
            HeldLocks => names::held_locks(server, size, lease(10)).await,
            WaitingTasks => one_lock::waiters(server, 1, size).await,
            WaitingClients => one_lock::waiters(server, size, 1).await,
            UsedNames => names::used_names(server, size).await,
            OwnerWaiters => best_time(async || one_lock::owner_waiters(server, size).await).await,
            OwnerReaders => {
                growth(async |locks| one_lock::owner_readers(server, size, locks).await).await
            }
            CancelWaits => {
                growth(async |locks| one_lock::cancel_waits(server, size, locks).await).await
            }
            DropReaders => {
                growth(async |locks| one_lock::drop_readers(server, size, locks).await).await
            }
            LeasedReaders => one_lock::leased_readers(server, size, lease(3)).await,
            List => names::list(server, size).await,
            Overload => names::overload(server, size, lease(3)).await,
            Restart => names::restart(server, size).await,
            Watchers => looking::watchers(server, size).await,
            ProgressLines => looking::progress_lines(server, size).await,
            PermitHolders => looking::permit_holders(server, size).await,
            PermitWaiters => looking::permit_waiters(server, size).await,
            ExpiredPermit => looking::expired_permit(server, size).await,
            Distribute => fleet::distribute(server, size).await,
            Extensions => best_time(async || looking::extensions(server, size).await).await,
        }
    }
}
