//! The servers of a run.

use serde::{Deserialize, Serialize};
use testkit::{Cluster, Quorum, Sentinels, Server, is_permanent};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Single,
    Sentinel,
    Cluster,
    Quorum,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Single, Self::Sentinel, Self::Cluster, Self::Quorum];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub enum Topology {
    Single(Box<Server>),
    Sentinel(Box<Sentinels>),
    Cluster(Cluster),
    Quorum(Box<Quorum>),
}

impl Topology {
    pub fn start(kind: Kind) -> Self {
        // That thread sleeps until a wall-clock time, and would spin while the clock is set back.
        let options = Server::builder().args(["--jemalloc-bg-thread", "no"]);
        match kind {
            Kind::Single => Self::Single(options.start().into()),
            Kind::Sentinel => Self::Sentinel(Sentinels::start().into()),
            Kind::Cluster => Self::Cluster(Cluster::start()),
            Kind::Quorum => Self::Quorum(Quorum::start_with(options).into()),
        }
    }

    /// What a client is configured with.
    pub fn urls(&self) -> Vec<String> {
        match self {
            Self::Sentinel(group) => group.urls(),
            _ => self.data_servers().iter().map(Server::url).collect(),
        }
    }

    /// Every port that a client may connect to.
    pub fn ports(&self) -> Vec<u16> {
        let sentinels = match self {
            Self::Sentinel(group) => group.sentinels(),
            _ => &[],
        };
        let servers = self.data_servers().iter().chain(sentinels);
        servers.map(Server::port).collect()
    }

    pub fn primaries(&self) -> Vec<&Server> {
        let servers = self.data_servers().iter();
        servers.filter(|server| server.is_primary()).collect()
    }

    /// The keys and channels that should not outlive the work: all but counters and array records.
    pub fn leftovers(&self) -> Vec<String> {
        let mut names: Vec<_> = self.primaries().into_iter().flat_map(Server::keys).collect();
        names.retain(|key| !is_permanent(key));
        for server in self.data_servers() {
            for listing in ["CHANNELS", "SHARDCHANNELS"] {
                // Redis 6.2 has no shard channels.
                let channels = server.try_cmd::<Vec<String>>(&["PUBSUB", listing, "lock:*"]);
                names.extend(channels.unwrap_or_default());
            }
        }
        names
    }

    fn data_servers(&self) -> &[Server] {
        match self {
            Self::Single(server) => std::slice::from_ref(server),
            Self::Sentinel(group) => group.servers(),
            Self::Cluster(cluster) => cluster.nodes(),
            Self::Quorum(quorum) => quorum,
        }
    }
}
