//! Puts a client together for each topology.

use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::xxh3_64;

use super::{Client, ClientBuilder};
use crate::backend::{Backend, Endpoint, EventSink, Memory, Quorum, Server, Shared, Topology};
use crate::background::BackgroundRuntime;
use crate::driver::{Driver, release_at_exit};
use crate::error::{Error, Result};
use crate::handle::client::{ClientInner, Timers};
use crate::handle::options::HandleOptions;
use crate::protocol::token::Tokens;
use crate::state::{Config, Context};
use crate::telemetry::Reporter;

#[allow(clippy::large_enum_variant, reason = "made once for a client")]
enum Deployment {
    OnePrimary(Topology),
    Quorum(Vec<Endpoint>),
}

impl ClientBuilder {
    /// Connects to one address: a server, a managed service's endpoint, or any node of a cluster.
    ///
    /// The URL is `redis://[user:password@]host[:port][/database]`, the same with `rediss://` for
    /// TLS (with the `tls` feature), or `redis+unix:///path[?db=…&user=…&pass=…]`.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) for a bad URL or option. Unless the builder is
    /// [`lazy`](Self::lazy), also [`Refused`](crate::ErrorKind::Refused) for wrong credentials and
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server cannot be reached.
    pub async fn connect(self, url: impl AsRef<str>) -> Result<Client> {
        let endpoint = self.endpoint(url.as_ref())?;
        self.start(endpoint.address(), Deployment::OnePrimary(Topology::Url(endpoint))).await
    }

    /// Connects to a cluster through whichever of these nodes answers. Errors are as for
    /// [`connect`](Self::connect).
    pub async fn connect_cluster(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Client> {
        let seeds = self.endpoints(urls)?;
        self.start(
            format!("cluster {}", addresses(&seeds)),
            Deployment::OnePrimary(Topology::Cluster(seeds)),
        )
        .await
    }

    /// Connects to the primary that some sentinels know as `primary_name`, and follows it through
    /// failovers. Errors are as for [`connect`](Self::connect).
    ///
    /// A user and password in a URL are the sentinel's; give the primary's with
    /// [`credentials`](Self::credentials). The first URL's database and TLS are the primary's too.
    pub async fn connect_sentinel(
        mut self,
        urls: impl IntoIterator<Item: AsRef<str>>,
        primary_name: impl AsRef<str>,
    ) -> Result<Client> {
        let name = primary_name.as_ref().to_owned();
        self.access.primary_name = Some(name.clone());
        let (sentinels, primary) =
            Endpoint::for_sentinels(self.endpoints(urls)?, &self.sentinel_access)?;
        let description = format!("primary {name:?} of sentinels {}", addresses(&sentinels));
        let topology = Topology::Sentinel { sentinels, primary, name };
        self.start(description, Deployment::OnePrimary(topology)).await
    }

    /// Connects to independent servers, of which a majority must grant each lock (Redlock). Three
    /// or five are usual, and a minority may be down. Every client must list the same ones.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), and [`Invalid`](crate::ErrorKind::Invalid) if a server is
    /// listed twice, under whatever names.
    pub async fn connect_quorum(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Client> {
        let voters = self.endpoints(urls)?;
        let mut seen = ahash::AHashSet::new();
        if let Some(twice) =
            voters.iter().find(|voter| !seen.insert(voter.address().to_lowercase()))
        {
            return Err(Endpoint::listed_twice(&twice.address()));
        }
        self.start(format!("quorum {}", addresses(&voters)), Deployment::Quorum(voters)).await
    }

    /// A client with the whole API and no server, for tests and programs of one process. Its
    /// clones share locks; two such clients do not.
    ///
    /// It follows tokio's clock, paused or not, so a runtime that uses it needs time enabled. A
    /// bad option is reported by the first call that can fail.
    pub fn in_process(self) -> Client {
        let (tokens, timers) = (Tokens::new(&self.label), Timers::WaitingTasks);
        self.assemble("in process".into(), tokens, timers, |_, _| Arc::new(Memory::default()))
    }

    /// A client of a server in memory. `backend` is given the client's id as text, and its names.
    #[cfg(feature = "testing")]
    pub(crate) fn in_memory(
        &self,
        id: u128,
        backend: impl FnOnce(&str, &crate::protocol::keys::Namespace) -> Arc<dyn Backend>,
    ) -> Client {
        let tokens = Tokens::with_id(id, &self.label);
        let backend = backend(tokens.client_id(), &self.names);
        self.assemble("in memory".into(), tokens, Timers::WaitingTasks, |_, _| backend)
    }

    async fn start(self, description: String, deployment: Deployment) -> Result<Client> {
        self.check()?;
        let (thread, tokens) = (BackgroundRuntime::start()?, Tokens::new(&self.label));
        let (background, client_id) = (thread.runtime().clone(), tokens.client_id().to_owned());
        let timers = Timers::Background(Some(thread).into());
        let client = self.assemble(description.clone(), tokens, timers, |events, reporter| {
            let shared = Arc::new(Shared {
                background: background.clone(),
                events,
                reporter,
                names: self.names.clone(),
                client_id,
                description,
                response_timeout: self.response_timeout,
                grace: self.grace,
                min_replicas: self.min_replicas,
                eviction_remembered: (!self.allows_eviction).then_some(self.lease_options.lease),
                warned_of_eviction: false.into(),
                voters: Vec::new().into(),
            });
            match deployment {
                Deployment::OnePrimary(topology) => Arc::new(Server::new(topology, &shared)),
                Deployment::Quorum(voters) => Arc::new(Quorum::new(voters, &shared)),
            }
        });
        let inner = &client.options.client;
        inner.driver.start(&background);
        release_at_exit(&inner.driver);
        if !self.lazy {
            let (access, backend) = (self.access.clone(), inner.driver.backend().clone());
            inner
                .run(
                    async move { access.outwait_provider(&background, || backend.connect()).await },
                )
                .await?;
            inner.driver.connected();
        }
        Ok(client)
    }

    /// Makes a client with these options around any backend.
    pub(crate) fn assemble(
        &self,
        description: String,
        tokens: Tokens,
        timers: Timers,
        backend: impl FnOnce(Weak<dyn EventSink>, Reporter) -> Arc<dyn Backend>,
    ) -> Client {
        let Self { turn, response_timeout, outage_limit, grace, .. } = *self;
        let config = |backend: &dyn Backend| Config {
            turn,
            response_timeout,
            outage_limit,
            reclaims: !grace.is_zero() && backend.capabilities().needs_renewal,
            backend: backend.capabilities(),
        };
        let (reporter, seed) = (Reporter::start(), xxh3_64(tokens.client_id().as_bytes()));
        let driver = Driver::new(
            reporter.clone(),
            |events| backend(events, reporter),
            |backend| Context::new(config(backend), tokens, &description, seed),
        );
        let client = Arc::new(ClientInner {
            config: config(&**driver.backend()),
            driver,
            names: self.names.clone(),
            description,
            options: self.check(),
            timers,
            process: forkguard::Guard::default(),
        });
        Client {
            options: HandleOptions {
                client,
                lease: self.lease_options,
                owner: None,
                request_id: None,
                array: None,
            },
        }
    }

    /// Never empty.
    fn endpoints(&self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Endpoint>> {
        let endpoints =
            urls.into_iter().map(|url| self.endpoint(url.as_ref())).collect::<Result<Vec<_>>>()?;
        if endpoints.is_empty() { Err(Error::invalid("no URL was given")) } else { Ok(endpoints) }
    }
}

fn addresses(endpoints: &[Endpoint]) -> String {
    endpoints.iter().map(Endpoint::address).collect::<Vec<_>>().join(", ")
}
