//! The calls of a client that take no lock.

use std::sync::Arc;

use pyo3::prelude::*;
use redlatch::Ticket;

use crate::call::Call;
use crate::client::Shared;
use crate::convert::{Result, about_ticket, duration};
use crate::handle::Handle;
use crate::records;
use crate::settings::Settings;
use crate::testing::Server;

#[pyclass(frozen)]
pub struct Connection(Arc<Shared>);

/// Starts a call with this process's client.
macro_rules! call {
    ($connection:ident, $py:ident, |$client:ident| $body:expr) => {{
        let $client = $connection.0.client($py)?;
        $connection.0.call($py, async move { Ok($body) })
    }};
}

#[pymethods]
impl Connection {
    #[new]
    fn new(settings: Settings, server: Option<&Server>) -> Self {
        Self(Shared::new(settings, server.cloned()))
    }

    fn connect(&self, py: Python<'_>) -> Call {
        self.0.connect(py)
    }

    fn handle(&self) -> Handle {
        Handle::new(self.0.clone())
    }

    fn health(&self, py: Python<'_>) -> Result<String> {
        if self.0.is_closed() {
            return Ok(format!("{:?}", redlatch::Health::Down));
        }
        Ok(format!("{:?}", self.0.client(py)?.health()))
    }

    fn shutdown(&self) -> Call {
        Call::new(self.0.shutdown())
    }

    fn inspect(&self, py: Python<'_>, name: Vec<u8>) -> Result<Call> {
        call!(self, py, |client| records::LockInfo::from(client.inspect(name).await?))
    }

    fn list(&self, py: Python<'_>) -> Result<Call> {
        call!(self, py, |client| records::all::<records::LockInfo, _>(client.list().await?))
    }

    fn force_unlock(&self, py: Python<'_>, name: Vec<u8>, fence: Option<i64>) -> Result<Call> {
        call!(self, py, |client| records::all::<records::Holder, _>(match fence {
            Some(fence) => client.force_unlock_if(name, fence).await?,
            None => client.force_unlock(name).await?,
        }))
    }

    fn diagnose(&self, py: Python<'_>) -> Result<Call> {
        call!(self, py, |client| records::all::<records::ServerReport, _>(client.diagnose().await?))
    }

    fn remove_segmented(&self, py: Python<'_>, name: Vec<u8>) -> Result<Call> {
        call!(self, py, |client| client.remove_segmented(name).await?)
    }

    fn renew(&self, py: Python<'_>, ticket: &str, lease: f64) -> Result<Call> {
        let ticket: Ticket = ticket.parse()?;
        call!(self, py, |client| {
            client.renew(&ticket, duration(lease)).await.map_err(about_ticket(&client, &ticket))?
        })
    }

    fn release(&self, py: Python<'_>, ticket: &str) -> Result<Call> {
        let ticket: Ticket = ticket.parse()?;
        call!(self, py, |client| {
            client.release(&ticket).await.map_err(about_ticket(&client, &ticket))?
        })
    }

    /// Has the server in memory that made this client cut it off, heal it or kill it.
    fn inflict(&self, py: Python<'_>, fault: &str) -> Result<()> {
        let Some(server) = &self.0.server else { return Ok(()) };
        server.inflict(fault, &self.0.client(py)?)
    }
}
