//! A client's settings, and the Rust client that each process makes from them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_util::future::join_all;
use pyo3::prelude::*;
use redlatch::{Client, ClientBuilder, Credentials, ErrorKind, Ticket};

use crate::call::Call;
use crate::convert::{Failure, Result, duration, locked};
use crate::events::{CredentialsRequest, open_queue};
use crate::handle::Handle;
use crate::process::PerProcess;
use crate::records;

/// The clients of this process, to be shut down at exit. It is locked only under the GIL.
static CLIENTS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// A user, if it is not the default one, and a password.
type Login = (Option<String>, String);

pub fn credentials((user, password): Login) -> Credentials {
    match user {
        Some(user) => Credentials::new(user, password),
        None => Credentials::password(password),
    }
}

/// Each option that is `None` keeps the library's default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    topology: String,
    urls: Vec<String>,
    primary_name: String,
    prefix: Option<Vec<u8>>,
    lease: Option<f64>,
    turn: Option<f64>,
    response_timeout: Option<f64>,
    outage_limit: Option<f64>,
    min_replicas: Option<u32>,
    allow_eviction: Option<bool>,
    label: Option<String>,
    credentials: Option<Login>,
    sentinel_credentials: Option<Login>,
    tls_ca: Option<Vec<u8>>,
    tls_pin: Option<Vec<u8>>,
    tls_server_name: Option<String>,
    tls_identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Handles and guards keep this alive, so that [`shutdown_all`] finds their client.
pub struct Shared {
    settings: Settings,
    provider: Option<Arc<Py<PyAny>>>,
    client: PerProcess<OnceLock<Client>>,
    is_closed: AtomicBool,
}

impl Shared {
    /// This process's client. If there is none yet, it starts one that connects in the background.
    pub fn client(&self, py: Python<'_>) -> Result<Client> {
        let slot = self.client.get_or_default(py);
        if let Some(client) = slot.get() {
            return Ok(client.clone());
        } else if self.is_closed.load(Relaxed) {
            return Err(Failure::new(ErrorKind::Closed, "the client is shut down"));
        }
        open_queue(py);
        let client = redlatch::blocking::block_on(self.connect(self.builder().lazy()))?;
        Ok(slot.get_or_init(|| client).clone())
    }

    /// Each process starts from a new builder, whose default label has its own process id.
    fn builder(&self) -> ClientBuilder {
        let (mut builder, settings) = (Client::builder(), &self.settings);
        macro_rules! set {
            ($convert:expr => $($option:ident),*) => {$(
                if let Some(value) = settings.$option.clone() {
                    builder = builder.$option($convert(value));
                }
            )*};
        }
        set!(duration => lease, turn, response_timeout, outage_limit);
        set!(credentials => credentials, sentinel_credentials);
        set!(std::convert::identity => prefix, min_replicas, label, tls_ca, tls_pin, tls_server_name);
        if settings.allow_eviction == Some(true) {
            builder = builder.allow_eviction();
        }
        if let Some((certificate, key)) = settings.tls_identity.clone() {
            builder = builder.tls_identity(certificate, key);
        }
        match self.provider.clone() {
            Some(it) => builder.credentials_provider(move || CredentialsRequest::send(it.clone())),
            None => builder,
        }
    }

    async fn connect(&self, builder: ClientBuilder) -> redlatch::Result<Client> {
        let Settings { topology, urls, primary_name, .. } = &self.settings;
        match topology.as_str() {
            "in_process" => Ok(builder.in_process()),
            "cluster" => builder.connect_cluster(urls.clone()).await,
            "sentinel" => builder.connect_sentinel(urls.clone(), primary_name).await,
            "quorum" => builder.connect_quorum(urls.clone()).await,
            _ => builder.connect(urls.concat()).await,
        }
    }

    fn shutdown(&self) -> impl Future<Output = Result<()>> + use<> {
        self.is_closed.store(true, Relaxed);
        let client = self.client.get().and_then(OnceLock::get).cloned();
        async move {
            let Some(client) = client else { return Ok(()) };
            Ok(client.shutdown().await?)
        }
    }
}

/// Shuts down every client of this process.
#[pyfunction]
pub fn shutdown_all() -> Call {
    let clients: Vec<_> = locked(&CLIENTS).iter().filter_map(Weak::upgrade).collect();
    let shutdowns = join_all(clients.iter().map(|client| client.shutdown()));
    Call::new(async move { shutdowns.await.into_iter().collect::<Result<Vec<_>>>().map(drop) })
}

#[pyclass(frozen)]
pub struct Connection(Arc<Shared>);

/// Starts a call with this process's client.
macro_rules! call {
    ($connection:ident, $py:ident, |$client:ident| $body:expr) => {{
        let $client = $connection.0.client($py)?;
        Ok(Call::new(async move { Ok($body) }))
    }};
}

#[pymethods]
impl Connection {
    #[new]
    fn new(settings: Settings, provider: Option<Py<PyAny>>) -> Self {
        let (provider, client) = (provider.map(Arc::new), PerProcess::new());
        let shared = Arc::new(Shared { settings, provider, client, is_closed: false.into() });
        let mut clients = locked(&CLIENTS);
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(&shared));
        Self(shared)
    }

    /// Makes this process's client, and waits until it has reached its servers.
    fn connect(&self, py: Python<'_>) -> Call {
        let shared = self.0.clone();
        shared.client.get_or_default(py);
        open_queue(py);
        Call::new(async move {
            let client = shared.connect(shared.builder()).await?;
            let _ = shared.client.get().map(|slot| slot.set(client));
            Ok(())
        })
    }

    fn handle(&self) -> Handle {
        Handle::new(self.0.clone())
    }

    fn health(&self, py: Python<'_>) -> Result<String> {
        if self.0.is_closed.load(Relaxed) {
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
        call!(self, py, |client| client.renew(&ticket, duration(lease)).await?)
    }

    fn release(&self, py: Python<'_>, ticket: &str) -> Result<Call> {
        let ticket: Ticket = ticket.parse()?;
        call!(self, py, |client| client.release(&ticket).await?)
    }
}
