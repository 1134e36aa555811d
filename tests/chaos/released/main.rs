//! A worker of the fault harness, linked with a released version of the library.
//!
//! `scripts/build-release` copies the harness's sources, and then this file over its `main.rs`.
#![allow(dead_code, unused_imports, reason = "these modules serve the harness too")]

mod coordination;
mod history;
mod locks;
mod plain_lock;
mod probe;
mod register;
mod task;
mod topology;
mod watch;
mod worker;
mod workload;

/// The release has no data commands.
mod counter {
    pub fn spawn<T>(_: &mut tokio::task::JoinSet<()>, _: impl FnMut(crate::task::Pace) -> T) {}
}

/// Nor can it share an array out.
mod distribution {
    pub async fn take_part(_: std::sync::Arc<crate::worker::Worker>, _: redlatch::Client) {}
}

fn main() {
    worker::main(worker::Spec::of_this_process().expect("the harness starts this program"));
}
