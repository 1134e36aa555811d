//! The servers that a workload runs on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use testkit::{Cluster, Direction, Quorum, Server};

use crate::workloads::Workload;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topology {
    Single,
    Cluster,
    Quorum,
    /// A primary whose replica confirms each grant.
    Replicated,
}

enum Servers {
    Single(Box<Server>),
    Cluster(Cluster),
    Quorum(Box<Quorum>),
    Replicated(Box<[Server; 2]>),
}

impl Servers {
    fn start(topology: Topology, slow_link: bool) -> Self {
        match topology {
            Topology::Single if slow_link => {
                let server = Server::builder().proxied().start();
                server.proxy().delay(Direction::Both, Duration::from_micros(450));
                Self::Single(Box::new(server))
            }
            Topology::Single => Self::Single(Box::new(Server::start())),
            Topology::Cluster => Self::Cluster(Cluster::start()),
            Topology::Quorum => Self::Quorum(Box::new(Quorum::start())),
            Topology::Replicated => {
                let primary = Server::start();
                let replica = Server::builder().replica_of(&primary).start();
                Self::Replicated(Box::new([primary, replica]))
            }
        }
    }

    /// The servers that clients talk to.
    fn primaries(&self) -> Vec<&Server> {
        match self {
            Self::Single(server) => vec![server],
            Self::Cluster(cluster) => cluster.primaries(),
            Self::Quorum(quorum) => quorum.iter().collect(),
            Self::Replicated(pair) => vec![&pair[0]],
        }
    }
}

pub struct Stage(HashMap<Topology, Servers>);

impl Stage {
    pub fn set_up(workload: &Workload) -> Self {
        let mut servers = HashMap::new();
        for topology in workload.contenders.iter().map(|contender| contender.topology()) {
            servers.entry(topology).or_insert_with(|| Servers::start(topology, workload.slow_link));
        }
        Self(servers)
    }

    pub fn primaries(&self, topology: Topology) -> Vec<&Server> {
        self.0[&topology].primaries()
    }

    /// The median time of a PING, by the way that clients take.
    pub fn round_trip(&self) -> Duration {
        let servers = self.0.get(&Topology::Single).or(self.0.values().next());
        let url = servers.expect("a workload has servers").primaries()[0].url();
        let client = redis::Client::open(url).expect("a valid URL");
        let mut connection = client.get_connection().expect("a connection");
        let mut times = [(); 101].map(|()| {
            let start = Instant::now();
            redis::cmd("PING").exec(&mut connection).expect("PONG");
            start.elapsed()
        });
        times.sort();
        times[times.len() / 2]
    }
}
