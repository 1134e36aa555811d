//! What each topology adds to the contract: following failovers, confirming writes, and access.
//!
//! The kit's calls block, so tests with a waiter run it on a worker thread.

mod access;
mod acl;
mod cluster;
mod distribute;
mod errors;
mod eviction;
mod failover;
mod handshake;
mod health;
mod listing;
mod polling;
mod primitives;
mod provider;
mod quorum;
mod recovery;
mod replicas;
mod sentinel;
mod sharding_proxy;
mod support;
#[cfg(feature = "tls")]
mod tls;
mod urls;
mod writes;
