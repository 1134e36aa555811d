//! The servers of a run.

use serde::{Deserialize, Serialize};
use testkit::{Cluster, Quorum, Sentinels, Server, is_permanent};

use crate::locks;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Single,
    Sentinel,
    Cluster,
    Quorum,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Single, Self::Sentinel, Self::Cluster, Self::Quorum];

    /// Whether the run is to cover it.
    pub fn is_chosen(self) -> bool {
        std::env::var("CHAOS_TOPOLOGY").ok().is_none_or(|only| only == self.name())
    }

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
        self.servers().map(Server::port).collect()
    }

    /// Every process: primaries, replicas and sentinels.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        let sentinels = match self {
            Self::Sentinel(group) => group.sentinels(),
            _ => &[],
        };
        self.data_servers().iter().chain(sentinels)
    }

    /// The locks that `primary` serves.
    pub fn locks_on(&self, primary: &Server) -> Vec<usize> {
        let is_served = |&lock: &usize| match self {
            Self::Cluster(cluster) => cluster.owner(locks::key(lock)).port() == primary.port(),
            _ => true,
        };
        locks::ALL.filter(is_served).collect()
    }

    pub fn primaries(&self) -> Vec<&Server> {
        let servers = self.data_servers().iter();
        servers.filter(|server| server.is_primary()).collect()
    }

    /// The keys and channels that should not outlive the work: all but counters, array records,
    /// and records of jobs that are going to expire.
    pub fn leftovers(&self) -> Vec<String> {
        let mut names = Vec::new();
        for server in self.primaries() {
            let expires =
                |key: &str| server.try_cmd::<i64>(&["PTTL", key]).is_ok_and(|ms| ms != -1);
            let may_stay = |key: &str| {
                is_permanent(key)
                    || key == locks::counter_key()
                    || (key.ends_with(":done") && expires(key))
            };
            names.extend(server.keys().into_iter().filter(|key| !may_stay(key)));
        }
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
