//! The Rust client that each process makes from a Python client's settings, and its end.

use std::fs::File;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_channel::oneshot;
use futures_util::future::{join, join_all};
use pyo3::prelude::*;
use redlatch::blocking::block_on;
use redlatch::{Client, ClientBuilder, ErrorKind};

use crate::call::Call;
use crate::convert::{Failure, Result, locked};
use crate::process::PerProcess;
use crate::settings::Settings;
use crate::testing::Server;
use crate::{events, meters, timers};

static CLIENTS: PerProcess<Mutex<Clients>> = PerProcess::new();

/// What the exit has to see to.
#[derive(Default)]
struct Clients {
    started: Vec<Weak<Shared>>,
    /// Those that were collected. Each ends with its shutdown.
    closing: Vec<oneshot::Receiver<()>>,
}

/// Handles, guards and calls keep this alive.
pub struct Shared {
    pub settings: Settings,
    pub server: Option<Server>,
    started: PerProcess<OnceLock<Started>>,
    is_closed: AtomicBool,
}

struct Started {
    client: Client,
    witness: Option<Witness>,
}

/// A descriptor that shows whether the program has closed the client's, as a daemon that does not
/// fork closes them all. Their numbers may then be those of the program's own files.
struct Witness {
    socket: File,
    inode: (u64, u64),
}

impl Witness {
    fn open() -> std::io::Result<Self> {
        let socket = File::from(OwnedFd::from(UnixDatagram::unbound()?));
        let metadata = socket.metadata()?;
        Ok(Self { socket, inode: (metadata.dev(), metadata.ino()) })
    }

    fn is_intact(&self) -> bool {
        self.socket.metadata().is_ok_and(|it| (it.dev(), it.ino()) == self.inode)
    }
}

impl Shared {
    pub fn new(settings: Settings, server: Option<Server>) -> Arc<Self> {
        Arc::new(Self { settings, server, started: PerProcess::new(), is_closed: false.into() })
    }

    /// This process's client. If there is none yet, it starts one that connects in the background.
    pub fn client(self: &Arc<Self>, py: Python<'_>) -> Result<Client> {
        if let Some(started) = self.started() {
            return self.check_descriptors().map(|()| started.client.clone());
        } else if self.is_closed() {
            return Err(Failure::new(ErrorKind::Closed, "the client is shut down"));
        }
        self.register(py);
        block_on(self.start(self.settings.builder().lazy()))
    }

    /// Makes this process's client, and waits until it has reached its servers.
    pub fn connect(self: &Arc<Self>, py: Python<'_>) -> Call {
        self.register(py);
        let shared = self.clone();
        Call::new(async move { shared.start(shared.settings.builder()).await.map(drop) })
    }

    /// Makes a call of a future that uses this client.
    pub fn call<T>(
        self: &Arc<Self>,
        py: Python<'_>,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let runtime = if self.settings.has_servers() { None } else { Some(timers::runtime(py)?) };
        // The fields are dropped in this order, so the client outlives what the future holds.
        let mut parts = (Box::pin(future), self.clone());
        Ok(Call::new(poll_fn(move |cx| {
            let (future, _client) = &mut parts;
            let _context = runtime.map(tokio::runtime::Handle::enter);
            future.as_mut().poll(cx)
        })))
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub fn check_descriptors(&self) -> Result<()> {
        if self.started().and_then(|it| it.witness.as_ref()).is_none_or(Witness::is_intact) {
            return Ok(());
        }
        let cause = "the program has closed this client's descriptors: make the client after \
                     daemonizing, or with lazy=True and do not use it until then";
        Err(Failure::new(ErrorKind::Closed, cause))
    }

    pub fn shutdown(&self) -> impl Future<Output = Result<()>> + use<> {
        self.is_closed.store(true, Relaxed);
        let client = self.check_descriptors().map(|()| self.started().map(|it| it.client.clone()));
        async move {
            let Some(client) = client? else { return Ok(()) };
            Ok(client.shutdown().await?)
        }
    }

    fn started(&self) -> Option<&Started> {
        self.started.get()?.get()
    }

    /// Makes what the library's threads will need, since they cannot take the GIL.
    fn register(self: &Arc<Self>, py: Python<'_>) {
        self.started.get_or_default(py);
        events::open_queue(py);
        meters::open(py);
        let mut clients = locked(CLIENTS.get_or_default(py));
        clients.started.retain(|client| client.strong_count() > 0);
        clients.started.push(Arc::downgrade(self));
    }

    async fn start(&self, builder: ClientBuilder) -> Result<Client> {
        let Settings { topology, urls, primary_name, .. } = &self.settings;
        let client = match (&self.server, topology.as_str()) {
            (Some(server), _) => server.get()?.client_with(builder),
            (_, "in_process") => builder.in_process(),
            (_, "cluster") => builder.connect_cluster(urls.clone()).await?,
            (_, "sentinel") => builder.connect_sentinel(urls.clone(), primary_name).await?,
            (_, "quorum") => builder.connect_quorum(urls.clone()).await?,
            _ => builder.connect(urls.concat()).await?,
        };
        let witness = self.settings.has_servers().then(Witness::open).transpose();
        let witness = witness.map_err(|error| {
            Failure::new(ErrorKind::Unavailable, format!("cannot open a socket: {error}"))
        })?;
        let _ =
            self.started.get().map(|slot| slot.set(Started { client: client.clone(), witness }));
        Ok(client)
    }
}

/// The end of a client waits for its last releases, which must not happen under the GIL.
impl Drop for Shared {
    fn drop(&mut self) {
        let is_intact = self.check_descriptors().is_ok();
        let Some(started) = self.started.get_mut().and_then(OnceLock::take) else { return };
        if !is_intact {
            return std::mem::forget(started);
        }
        let (end, ended) = oneshot::channel();
        if let Some(clients) = CLIENTS.get() {
            let closing = &mut locked(clients).closing;
            closing.retain_mut(|ended| ended.try_recv().is_ok());
            closing.push(ended);
        }
        let client = started.client;
        let _ = std::thread::Builder::new().name("redlatch-close".into()).spawn(move || {
            let _ = block_on(client.shutdown());
            drop((client, end));
        });
    }
}

/// Shuts down every client of this process.
#[pyfunction]
pub fn shutdown_all(py: Python<'_>) -> Call {
    let Clients { started, closing } = std::mem::take(&mut *locked(CLIENTS.get_or_default(py)));
    let started: Vec<_> = started.iter().filter_map(Weak::upgrade).collect();
    let shutdowns = join_all(started.iter().map(|client| client.shutdown()));
    Call::new(async move {
        join(shutdowns, join_all(closing)).await;
        Ok(())
    })
}
