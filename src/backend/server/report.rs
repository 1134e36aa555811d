//! What a server says of itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::InfoDict;

use super::fault::Fault;
use super::handshake::Greeting;
use super::node::Node;
use super::wire::text;
use crate::backend::{RunOn, ServerReport};
use crate::error::Result;
use crate::telemetry::Event;

impl ServerReport {
    pub(crate) fn new(address: String, examined: Result<(Facts, bool)>) -> Self {
        let error = examined.as_ref().err().cloned();
        let (facts, can_notify) = examined.unwrap_or_default();
        Self {
            address,
            error,
            can_notify,
            may_evict: facts.may_evict(),
            eviction_policy: facts.eviction_policy,
            replicas: facts.replicas,
            append_only: facts.append_only,
        }
    }
}

#[derive(Default)]
pub(crate) struct Facts {
    /// Differs between any two running servers.
    pub(super) run_id: Option<String>,
    eviction_policy: Option<String>,
    replicas: Option<u32>,
    append_only: Option<bool>,
}

impl Facts {
    fn may_evict(&self) -> bool {
        self.eviction_policy.as_ref().is_some_and(|policy| policy != "noeviction")
    }
}

impl Node {
    /// Asks the server about itself, and warns, once for the client, if it can evict locks.
    pub(super) async fn probe(&self) -> Result<(Greeting, Facts)> {
        let named = |fault: Fault| fault.at(&self.address);
        let connection = self.connection(RunOn::Background, None).await.map_err(named)?;
        let info = match connection.send(&redis::cmd("INFO")).await {
            Err(fault) if fault.cause.ends_connection() => return Err(named(fault).into()),
            info => info,
        };
        let greeting = connection.greeting().await.map_err(named)?;
        // An ACL may deny INFO, and locks work without it.
        let info = InfoDict::new(&info.as_ref().map(text).unwrap_or_default());
        let facts = Facts {
            run_id: info.get("run_id"),
            eviction_policy: info.get("maxmemory_policy"),
            replicas: info.get("connected_slaves"),
            append_only: info.get("aof_enabled"),
        };
        if facts.may_evict() && !self.shared.warned_of_eviction.swap(true, Relaxed) {
            let policy = facts.eviction_policy.clone().unwrap_or_default();
            self.shared.reporter.report(Event::MayEvict { server: self.address.clone(), policy });
        }
        Ok((greeting, facts))
    }

    /// Probes only so that the warning about eviction is given.
    pub(super) fn probe_in_background(self: Arc<Self>) {
        tokio::spawn(async move { self.probe().await });
    }
}
