//! The backends, and the servers behind them.

use std::sync::OnceLock;

use redlatch::{Client, ClientBuilder, Result};
use testkit::{Cluster, Quorum, Sentinels, Server};

#[cfg(feature = "tls")]
use crate::tls::TlsServer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    InProcess,
    #[cfg(feature = "testing")]
    InMemory,
    Server,
    #[cfg(feature = "tls")]
    Tls,
    Replicated,
    Sentinel,
    Cluster,
    Quorum,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::InProcess,
        #[cfg(feature = "testing")]
        Self::InMemory,
        Self::Server,
        #[cfg(feature = "tls")]
        Self::Tls,
        Self::Replicated,
        Self::Sentinel,
        Self::Cluster,
        Self::Quorum,
    ];
}

enum Servers {
    None,
    #[cfg(feature = "testing")]
    InMemory(redlatch::testing::Server),
    One(Server),
    #[cfg(feature = "tls")]
    Tls(TlsServer),
    /// A primary, and the replica that confirms its grants.
    Replicated(Box<[Server; 2]>),
    Sentinel(Box<Sentinels>),
    Cluster(Cluster),
    Quorum(Box<Quorum>),
}

pub struct Backend {
    pub kind: Kind,
    servers: OnceLock<Servers>,
}

impl Backend {
    pub fn new(kind: Kind) -> Self {
        let servers = OnceLock::new();
        Self { kind, servers }
    }

    fn servers(&self) -> &Servers {
        self.servers.get_or_init(|| match self.kind {
            Kind::InProcess => Servers::None,
            #[cfg(feature = "testing")]
            Kind::InMemory => Servers::InMemory(redlatch::testing::Server::new()),
            Kind::Server => Servers::One(Server::start()),
            #[cfg(feature = "tls")]
            Kind::Tls => Servers::Tls(TlsServer::start()),
            Kind::Replicated => {
                let primary = Server::start();
                let replica = Server::builder().replica_of(&primary).start();
                Servers::Replicated(Box::new([primary, replica]))
            }
            Kind::Sentinel => Servers::Sentinel(Sentinels::start().into()),
            Kind::Cluster => Servers::Cluster(Cluster::start()),
            Kind::Quorum => Servers::Quorum(Quorum::start().into()),
        })
    }

    pub async fn connect(&self, builder: ClientBuilder) -> Result<Client> {
        match self.servers() {
            Servers::None => Ok(builder.in_process()),
            #[cfg(feature = "testing")]
            Servers::InMemory(server) => Ok(server.client_with(builder)),
            Servers::One(server) => builder.connect(server.url()).await,
            #[cfg(feature = "tls")]
            Servers::Tls(tls) => tls.connect(builder).await,
            Servers::Replicated(pair) => builder.min_replicas(1).connect(pair[0].url()).await,
            Servers::Sentinel(group) => {
                builder.connect_sentinel(group.urls(), Sentinels::NAME).await
            }
            Servers::Cluster(cluster) => builder.connect_cluster(cluster.urls()).await,
            Servers::Quorum(quorum) => builder.connect_quorum(quorum.urls()).await,
        }
    }

    /// Spares the clients of a new prefix the grace of its first use.
    pub fn skip_grace(&self, prefix: &str) {
        match self.servers() {
            Servers::Cluster(cluster) => cluster.skip_grace(prefix),
            _ => self.primaries().iter().for_each(|server| server.skip_grace(prefix)),
        }
    }

    pub fn primaries(&self) -> Vec<&Server> {
        match self.servers() {
            Servers::None => Vec::new(),
            #[cfg(feature = "testing")]
            Servers::InMemory(_) => Vec::new(),
            Servers::One(server) => vec![server],
            #[cfg(feature = "tls")]
            Servers::Tls(tls) => vec![&tls.server],
            Servers::Replicated(pair) => vec![&pair[0]],
            Servers::Sentinel(group) => vec![group.primary()],
            Servers::Cluster(cluster) => cluster.primaries(),
            Servers::Quorum(quorum) => quorum.iter().collect(),
        }
    }
}
