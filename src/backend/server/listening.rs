//! Subscribes to the channels that waiters need, and leaves those that are idle.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::Value;

use super::cause::Cause;
use super::connection::Connection;
use super::fault::Fault;
use super::node::Node;
use super::subscriptions::{TRIAL_MESSAGE, shifted_replies};
use super::wire::Via;
use crate::error::{Error, ErrorKind};
use crate::protocol::scripts;

const SWEEP: Duration = Duration::from_millis(500);

/// Redis delivers the trial message before its next reply. Other servers get this much longer.
const DELIVERY: Duration = Duration::from_millis(100);

impl Node {
    /// How `channel` is heard, if that is settled already.
    pub(super) fn listens_via(&self, channel: &[u8], is_cluster: bool) -> Option<Via> {
        if self.polling.loses_messages.load(Relaxed) {
            return Some(Via::Polling);
        }
        self.listener(is_cluster)
            .current()?
            .subscriptions
            .touch(channel)
            .map(|via| self.trusted(via))
    }

    /// Clients usually share an ACL, so a client that may not publish expects no messages either.
    fn trusted(&self, via: Via) -> Via {
        if self.polling.cannot_publish.load(Relaxed) { Via::Polling } else { via }
    }

    /// Subscribes to `channel` unless that is settled, as a shard channel if the server has them.
    pub(super) async fn listen(
        self: &Arc<Self>,
        channel: &[u8],
        is_cluster: bool,
        stale_after: Option<Duration>,
    ) -> Result<Via, Fault> {
        if self.polling.loses_messages.load(Relaxed) {
            return Ok(Via::Polling);
        }
        let listener = self.listener(is_cluster).get(stale_after).await?;
        if let Some(via) = listener.subscriptions.touch(channel) {
            return Ok(self.trusted(via));
        }
        let subscribed = Box::pin(async {
            if is_cluster {
                match listener.subscribe(self, Via::ShardChannel, channel).await {
                    Err(fault) if fault.kind() == ErrorKind::Unsupported => {}
                    settled => return settled,
                }
            }
            listener.subscribe(self, Via::Channel, channel).await
        });
        let via = match subscribed.await {
            _ if self.polling.loses_messages.load(Relaxed) => return Ok(Via::Polling),
            Err(fault)
                if !fault.cause.ends_connection() && !fault.failure.error.is_unavailable() =>
            {
                Via::Polling
            }
            other => other?,
        };
        if listener.subscriptions.insert(channel, via) {
            self.shared.background.spawn(sweep(Arc::downgrade(&listener), is_cluster));
        }
        Ok(self.trusted(via))
    }
}

impl Connection {
    async fn subscribe(
        self: &Arc<Self>,
        node: &Arc<Node>,
        via: Via,
        channel: &[u8],
    ) -> Result<Via, Fault> {
        let (subscribe, publish) = match via {
            Via::ShardChannel => ("SSUBSCRIBE", "SPUBLISH"),
            _ => ("SUBSCRIBE", "PUBLISH"),
        };
        let mut commands = redis::pipe();
        commands.cmd(subscribe).arg(channel);
        let (tell, subscribed) = tokio::sync::oneshot::channel();
        let trial = {
            let (this, node, mut commands) = (self.clone(), node.clone(), commands.clone());
            commands.cmd("EVAL").arg(scripts::TRIAL_MESSAGE.source).arg(0);
            commands.arg(publish).arg(channel).arg(TRIAL_MESSAGE).cmd("PING");
            async move {
                let tried = this.try_message(&node, &commands).await;
                let _ = tell.send(tried.clone().map(drop));
                // A refusal can be mended, so the next subscription tries again.
                if tried? { Ok(()) } else { Err(Cause::Denied.into()) }
            }
        };
        if self.subscriptions.trial.start(&self.shared, trial) {
            let subscribed = self.shared.in_time(subscribed).await.map_err(Fault::broken)?;
            subscribed.unwrap_or_else(|_| Err(Fault::unsent(Error::closed())))?;
        } else {
            self.send_all(&commands, 1).await?;
        }
        Ok(via)
    }

    /// Sends the commands that subscribe, publish and ping. Returns whether publishing was allowed.
    async fn try_message(&self, node: &Node, commands: &redis::Pipeline) -> Result<bool, Fault> {
        let subscriptions = &self.subscriptions;
        if subscriptions.replies_may_be_shifted.swap(true, SeqCst) {
            return Err(shifted_replies());
        }
        // Giving up would cost the connection, which renewals need after a stall.
        let replies = self.exchange_patiently(commands, 3).await.inspect_err(|_| self.retire())?;
        let [subscribed, published, _] = replies.try_into().map_err(|_| shifted_replies())?;
        let subscribed = self.check(subscribed);
        let is_refused = matches!(published, Value::ServerError(_));
        if subscribed.is_ok() && !is_refused {
            let arrival = tokio::time::timeout(DELIVERY, subscriptions.trial_message.wait());
            if !matches!(published, Value::Int(_)) || arrival.await.is_err() {
                node.polling.loses_messages.store(true, Relaxed);
                self.retire();
                return Err(shifted_replies());
            }
        }
        subscriptions.replies_may_be_shifted.store(false, SeqCst);
        subscribed?;
        node.polling.cannot_publish.store(is_refused, Relaxed);
        Ok(!is_refused)
    }

    /// The `redis` crate passes on no reply to SUNSUBSCRIBE unless it is an error, so a PING
    /// follows it and is waited for instead. An error would shift the later replies, which is why
    /// shard channels have a connection that carries no lock's request.
    async fn leave(&self, idle: Vec<(Vec<u8>, Via)>, is_cluster: bool) -> Result<(), Fault> {
        let mut commands = redis::pipe();
        let mut replies = 0;
        for (channel, via) in idle {
            match via {
                Via::Channel => {
                    commands.cmd("UNSUBSCRIBE").arg(channel);
                    replies += 1;
                }
                Via::ShardChannel => {
                    commands.cmd("SUNSUBSCRIBE").arg(channel);
                }
                Via::Polling => {}
            }
        }
        // No request would show that this connection is dead, so it is pinged while it is in use.
        if is_cluster {
            commands.cmd("PING");
            replies += 1;
        }
        if replies > 0 {
            self.send_all(&commands, replies).await?;
        }
        Ok(())
    }
}

/// Leaves the idle channels of a connection, until it has none.
async fn sweep(connection: Weak<Connection>, is_cluster: bool) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(connection) = connection.upgrade() else { return };
        let (idle, is_done) = connection.subscriptions.take_idle();
        // After a mere timeout the connection stays, as it does for any other command.
        if connection.leave(idle, is_cluster).await.is_err_and(|it| it.cause != Cause::Connection) {
            return connection.retire();
        }
        if is_done {
            return;
        }
    }
}
