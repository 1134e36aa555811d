//! What a server says of itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::InfoDict;

use super::eviction::Usage;
use super::fault::Fault;
use super::handshake::Greeting;
use super::node::Node;
use super::wire::text;
use crate::backend::{RunOn, ServerReport};
use crate::error::{Error, Result};
use crate::telemetry::Event;

impl ServerReport {
    pub(crate) fn new(address: String, examined: Result<(Facts, bool)>) -> Self {
        let error = examined.as_ref().err().cloned();
        let (facts, can_notify) = examined.unwrap_or_default();
        Self {
            address,
            error,
            can_notify,
            info_error: facts.error,
            may_evict: facts.memory.may_evict(),
            is_nearly_full: facts.memory.is_nearly_full(),
            eviction_policy: facts.memory.policy,
            replicas: facts.replicas,
            append_only: facts.append_only,
            grace_left: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Facts {
    /// Differs between any two running servers.
    pub(super) run_id: Option<String>,
    /// Why INFO failed.
    error: Option<Error>,
    memory: Usage,
    replicas: Option<u32>,
    append_only: Option<bool>,
}

impl Node {
    /// Asks the server about itself, and warns, once for the client, if it can evict locks.
    pub(super) async fn probe(self: &Arc<Self>) -> Result<(Greeting, Facts)> {
        let named = |fault: Fault| fault.at(&self.address);
        let connection = self.connection(RunOn::Background, None).await.map_err(named)?;
        let info = match connection.send(&redis::cmd("INFO")).await {
            Err(fault) if fault.cause.ends_connection() => return Err(named(fault).into()),
            info => info,
        };
        let greeting = connection.greeting().await.map_err(named)?;
        // An ACL may deny INFO, and locks work without it.
        let error = info.as_ref().err().map(|fault| fault.failure.error.clone());
        let info = InfoDict::new(&info.as_ref().map(text).unwrap_or_default());
        let facts = Facts {
            run_id: info.get("run_id"),
            error,
            memory: Usage::read(&info),
            replicas: info.get("connected_slaves"),
            append_only: info.get("aof_enabled"),
        };
        let is_unwanted = facts.memory.may_evict() && self.shared.eviction_remembered.is_some();
        if is_unwanted && !self.shared.warned_of_eviction.swap(true, Relaxed) {
            let policy = facts.memory.policy.clone().unwrap_or_default();
            self.shared.reporter.report(Event::MayEvict { server: self.address.clone(), policy });
        }
        Ok((greeting, facts))
    }

    /// Probes only so that the warning about eviction is given.
    pub(super) fn probe_in_background(self: Arc<Self>) {
        tokio::spawn(async move { self.probe().await });
    }
}
