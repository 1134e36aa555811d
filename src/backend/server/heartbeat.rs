//! Checks the connections to a primary, even while the client is idle.
//!
//! A heartbeat on every connection keeps a NAT or a firewall from forgetting it, finds one that is
//! dead before a call needs it, notices a demotion or a memory that fills, and gives the client's
//! health.

use std::time::Duration;

use futures_util::future::join_all;

use super::cause::Cause;
use super::connection::Connection;
use super::fault::Fault;
use super::node::Node;
use super::reconnecting::Reconnecting;

/// The pause between two heartbeats.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);

/// A heartbeat's reply is overdue after this long, or after four round trips if that is longer.
const OVERDUE: Duration = Duration::from_millis(500);

impl Node {
    /// Returns the result on the background connection, which holds depend on.
    pub(super) async fn send_heartbeats(&self) -> Result<(), Fault> {
        let overdue = OVERDUE.max(self.round_trip().unwrap_or_default() * 4);
        let overdue = overdue.min(self.shared.response_timeout);
        let listener = async {
            if self.cluster_listener.current().is_some_and(|it| it.is_open()) {
                let _ = check_or_replace(&self.cluster_listener, overdue).await;
            }
        };
        let spares = self.spare_connections();
        let spares = join_all(spares.iter().map(|spare| check_or_retire(spare, overdue)));
        tokio::join!(check_or_replace(&self.background, overdue), listener, spares).0?;
        self.check_memory().await
    }

    /// A new connection is left to its trial, which may find another server.
    async fn check_memory(&self) -> Result<(), Fault> {
        let tried = self.background.current().filter(|it| it.handshake.passed_trial());
        if let Some(connection) = tried.filter(|_| self.eviction.is_watched()) {
            self.eviction.update(connection.memory_usage().await?, &self.shared);
        }
        Ok(())
    }
}

/// A connection on a blocked runtime cannot send its heartbeat, so it is given up too. Calls use
/// the background connection while a new one opens.
async fn check_or_retire(connection: &Connection, overdue: Duration) {
    match tokio::time::timeout(overdue, connection.heartbeat()).await {
        Ok(Err(fault)) if fault.cause.ends_connection() => connection.retire(),
        Err(_) if connection.is_silent(Some(overdue / 2)) => connection.retire(),
        _ => {}
    }
}

async fn check_or_replace(slot: &Reconnecting, overdue: Duration) -> Result<(), Fault> {
    let connection = slot.get(None).await?;
    connection.opened().await?;
    match tokio::time::timeout(overdue, connection.heartbeat()).await {
        Ok(Err(Fault { cause: Cause::Connection, .. })) | Err(_) => {
            slot.get(Some(overdue / 2)).await?.heartbeat().await
        }
        Ok(answered) => answered,
    }
}
