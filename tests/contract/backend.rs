//! The backends, and the servers behind them.

use std::sync::OnceLock;

use redlatch::{Client, ClientBuilder, Result};
use testkit::{Cluster, Quorum, Sentinels, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    InProcess,
    Server,
    Replicated,
    Sentinel,
    Cluster,
    Quorum,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::InProcess,
        Self::Server,
        Self::Replicated,
        Self::Sentinel,
        Self::Cluster,
        Self::Quorum,
    ];
}

enum Servers {
    None,
    One(Server),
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
            Kind::Server => Servers::One(Server::start()),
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
            Servers::One(server) => builder.connect(server.url()).await,
            Servers::Replicated(pair) => builder.min_replicas(1).connect(pair[0].url()).await,
            Servers::Sentinel(group) => {
                builder
                    .connect_sentinel(group.urls(), Sentinels::NAME)
                    .await
            }
            Servers::Cluster(cluster) => builder.connect_cluster(cluster.urls()).await,
            Servers::Quorum(quorum) => builder.connect_quorum(quorum.urls()).await,
        }
    }

    /// The keys of every primary.
    pub fn keys(&self) -> Vec<String> {
        match self.servers() {
            Servers::None => Vec::new(),
            Servers::One(server) => server.keys(),
            Servers::Replicated(pair) => pair[0].keys(),
            Servers::Sentinel(group) => group.primary().keys(),
            Servers::Cluster(cluster) => cluster.keys(),
            Servers::Quorum(quorum) => quorum.iter().flat_map(Server::keys).collect(),
        }
    }
}
