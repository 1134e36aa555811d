//! Throw-away Redis servers and a faulty proxy, for tests, examples and benchmarks.
//!
//! Everything runs on its own threads and processes, so it works inside or outside tokio, and
//! while the caller's runtime is blocked. Everything listens on loopback and stops when dropped.
//! Calls block, and panic when they fail.
//!
//! | Type | Gives |
//! |---|---|
//! | [`Server`] | one server, which can be killed, restarted and frozen |
//! | [`Cluster`] | three primaries with a replica each |
//! | [`Sentinels`] | a primary, a replica and three sentinels |
//! | [`Quorum`] | five independent servers |
//! | [`TlsDeployment`] | a cluster, or a primary and a sentinel, that announce TLS ports |
//! | [`Proxy`] | delay and network faults in front of a port |
//! | [`Process`] | a child process, such as another copy of this program |

mod cluster;
mod grace;
mod port;
mod process;
mod proxy;
mod quorum;
mod sentinels;
mod server;
mod server_builder;
mod tls;
mod wait;

pub use cluster::{Cluster, Migration};
pub use port::Port;
pub use process::{Process, child_role};
pub use proxy::{Direction, Proxy, Traffic};
pub use quorum::Quorum;
pub use redis;
pub use sentinels::{Sentinels, SentinelsBuilder};
pub use server::Server;
pub use server_builder::ServerBuilder;
pub use tls::TlsDeployment;
pub use wait::{WAIT_LIMIT, eventually, eventually_async, eventually_some, soon};

const HOST: &str = "127.0.0.1";

/// Whether `key` may outlast every hold: a fence counter, or the record of a grace or an array.
pub fn is_permanent(key: &str) -> bool {
    let is_of_slot = key.ends_with("}fence") || key.ends_with("}grace");
    key.contains("~redlatch:array:") || (key.contains("~redlatch:{") && is_of_slot)
}
