//! What inspection finds, as the dictionaries from which `redlatch._records` makes its classes.

use std::time::Duration;

use pyo3::prelude::*;

use crate::convert::{Failure, Name};

/// Declares a record that has the fields of the library's, each converted by the given function.
macro_rules! record {
    ($name:ident { $($field:ident: $type:ty $(= $convert:expr)?),* $(,)? }) => {
        #[derive(IntoPyObject)]
        pub struct $name { $($field: $type,)* }

        impl From<redlatch::$name> for $name {
            fn from(record: redlatch::$name) -> Self {
                Self { $($field: $($convert)?(record.$field),)* }
            }
        }
    };
}

pub fn all<T: From<U>, U>(records: Vec<U>) -> Vec<T> {
    records.into_iter().map(T::from).collect()
}

fn optional<T: From<U>, U>(record: Option<U>) -> Option<T> {
    record.map(T::from)
}

fn seconds(time: Duration) -> f64 {
    time.as_secs_f64()
}

fn optional_seconds(time: Option<Duration>) -> Option<f64> {
    time.map(seconds)
}

fn message(error: Option<redlatch::Error>) -> Option<String> {
    error.map(|error| Failure::from(error).message)
}

fn mode(mode: redlatch::Mode) -> String {
    format!("{mode:?}").to_lowercase()
}

record!(LockInfo {
    name: Name = Name,
    mode: Option<String> = (|it: Option<_>| it.map(mode)),
    holders: Vec<Holder> = all,
    waiters: Vec<Waiter> = all,
    leader: Option<Leader> = optional,
    done: Option<Completion> = optional,
    clock_behind: Option<f64> = optional_seconds,
    grace_left: Option<f64> = optional_seconds,
});

record!(Holder {
    label: Option<String>,
    request_id: Option<String>,
    lease_left: Option<f64> = optional_seconds,
    foreign: bool,
    value: Option<Vec<u8>>,
    fence: Option<i64>,
    held_for: Option<f64> = optional_seconds,
    weight: u32,
});

record!(Waiter {
    label: String,
    request_id: Option<String>,
    mode: String = mode,
    waited: Option<f64> = optional_seconds,
    weight: u32,
});

record!(Leader { value: String, term: i64 });

record!(Completion {
    label: String,
    request_id: Option<String>,
    fence: i64,
    age: f64 = seconds,
    remembered_for: f64 = seconds,
});

record!(ServerReport {
    address: String,
    error: Option<String> = message,
    info_error: Option<String> = message,
    can_notify: bool,
    eviction_policy: Option<String>,
    may_evict: bool,
    is_nearly_full: bool,
    replicas: Option<u32>,
    append_only: Option<bool>,
    grace_left: Option<f64> = optional_seconds,
});
