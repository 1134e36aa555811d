//! The behaviour that every backend shares, checked on each of them.
//!
//! A test is named `backend::module::case`, with the primitive added for the cases that run on
//! all three. Each topology starts once, when its first test runs, and stops with the suite.

#[macro_use]
mod case;
#[path = "../support/mod.rs"]
mod support;

mod backend;
mod conversions;
mod distribute;
mod election;
mod exclusion;
mod granularity;
mod guards;
mod inspection;
mod leases;
mod many;
mod mutex;
mod once;
mod order;
mod owners;
mod rwlock;
mod segmented;
mod semaphore;
mod stage;
mod tickets;
#[cfg(feature = "tls")]
mod tls;
mod writes;

use std::process::ExitCode;
use std::sync::Arc;

use backend::{Backend, Kind};
use libtest_mimic::{Arguments, Trial};

/// The cases mostly wait for leases, so more of them run at once than there are cores.
const THREADS: usize = 16;

fn trials(kind: Kind) -> Vec<Trial> {
    let mut on_each_primitive = [exclusion::CASES, leases::CASES, owners::CASES].concat();
    let mut once = [
        election::CASES,
        granularity::CASES,
        guards::CASES,
        inspection::CASES,
        many::CASES,
        mutex::CASES,
        rwlock::CASES,
        segmented::CASES,
        tickets::CASES,
    ]
    .concat();
    if kind == Kind::Quorum {
        once.extend([conversions::ON_A_QUORUM, distribute::ON_A_QUORUM].concat());
        once.extend([once::ON_A_QUORUM, semaphore::ON_A_QUORUM, tickets::ON_A_QUORUM].concat());
    } else {
        on_each_primitive.extend_from_slice(order::CASES);
        once.extend_from_slice(distribute::CASES);
        once.extend(
            [conversions::CASES, once::CASES, order::OF_READERS, semaphore::CASES].concat(),
        );
    }
    let has_data = !matches!(kind, Kind::InProcess | Kind::Quorum);
    once.extend_from_slice(if has_data { writes::CASES } else { writes::WITH_NO_DATA });

    let backend = Arc::new(Backend::new(kind));
    let on_each_primitive = on_each_primitive.iter().flat_map(|case| case.trials(&backend));
    let once = once.iter().map(|case| case.trial(&backend));
    on_each_primitive.chain(once).collect()
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let trials = Kind::ALL.iter().copied().flat_map(trials).collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}
