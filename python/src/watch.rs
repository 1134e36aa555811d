//! Follows who leads an election.

use std::sync::{Arc, OnceLock};

use futures_util::lock::Mutex;
use pyo3::prelude::*;
use redlatch::LeaderWatch;

use crate::call::Call;
use crate::convert::Result;
use crate::handle::Handle;
use crate::process::PerProcess;
use crate::records::Leader;

#[pyclass(frozen)]
pub struct Watch {
    handle: Handle,
    watch: PerProcess<OnceLock<Arc<Mutex<LeaderWatch>>>>,
}

impl Watch {
    pub fn new(handle: Handle) -> Self {
        Self { handle, watch: PerProcess::new() }
    }
}

#[pymethods]
impl Watch {
    fn next(&self, py: Python<'_>) -> Result<Call> {
        let election = self.handle.election(py)?;
        let slot = self.watch.get_or_default(py);
        let watch = slot.get_or_init(|| Arc::new(election.watch().into())).clone();
        self.handle.call(py, async move { Ok(watch.lock().await.next().await?.map(Leader::from)) })
    }
}
