//! The process's one runtime for timers. It has no descriptors.
//!
//! Clients with no server use the timers of their caller's runtime, and would otherwise start a
//! thread for each call that waits.

use std::sync::OnceLock;

use pyo3::Python;
use redlatch::ErrorKind;
use tokio::runtime::{Builder, Handle};

use crate::convert::{Failure, Result};
use crate::process::PerProcess;

static RUNTIME: PerProcess<OnceLock<Handle>> = PerProcess::new();

pub fn runtime(py: Python<'_>) -> Result<&'static Handle> {
    let slot = RUNTIME.get_or_default(py);
    if let Some(handle) = slot.get() {
        return Ok(handle);
    }
    let handle = start().map_err(|error| {
        Failure::new(ErrorKind::Unavailable, format!("cannot start the timers' thread: {error}"))
    })?;
    Ok(slot.get_or_init(|| handle))
}

fn start() -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("redlatch-timers".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
