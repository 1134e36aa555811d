//! The native part of the Python package. It converts types and waits, and decides nothing about
//! locks.
//!
//! No thread of the library ever calls into Python, so none can wait for the GIL or run during the
//! interpreter's shutdown. They wake Python's threads, which come and fetch the results.

mod call;
mod client;
mod connection;
mod convert;
mod data;
mod events;
mod guard;
mod handle;
mod meters;
mod process;
mod records;
mod settings;
mod testing;
mod timers;
mod wakeups;
mod watch;
mod worker;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        call::Call,
        client::shutdown_all,
        connection::Connection,
        events::{CredentialsRequest, end_events, next_event, set_log_level},
        guard::Guard,
        handle::{Handle, Owner},
        meters::read_meters,
        settings::parse_duration,
        testing::Server,
        wakeups::Wakeups,
        watch::Watch,
        worker::{Assignment, Worker},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The module has its own copy of each crate, so these settings reach no other code.
    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::events::subscribe();
        crate::meters::install();
        redlatch::internal::trust_wakers();
        Ok(())
    }
}
