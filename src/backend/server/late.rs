//! Sends a script call, and goes on listening for its reply after the caller has given up.
//!
//! A request that has timed out may still run: the kernel retransmits it, a proxy has it, or it lies
//! in the socket of a stalled server. If its repeat was granted and released meanwhile, it takes the
//! lock again, for nobody. So its tokens are disowned once it has run, or no longer can.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use redis::{Cmd, RedisResult, Value};

use super::connection::{Connection, LONGEST_STALL};
use super::fault::Fault;
use crate::protocol::request::Request;

/// It keeps its socket open, even once the connection has been replaced.
type Reply = Fuse<BoxFuture<'static, RedisResult<Value>>>;

impl Connection {
    /// Sends the `call` that carries `requests`, after ASKING if a cluster wants that.
    pub(super) async fn send_call(
        self: &Arc<Self>,
        call: Cmd,
        asking: bool,
        requests: &[Request],
    ) -> Result<Value, Fault> {
        let mut socket = self.socket().await?;
        let reply = async move {
            if !asking {
                return socket.send_packed_command(&call).await;
            }
            let mut both = redis::pipe();
            both.cmd("ASKING").add_command(call);
            let replies = socket.send_packed_commands(&both, 0, 2).await?.into_iter();
            let first_error = |one, next| if let Value::ServerError(_) = one { one } else { next };
            Ok(replies.fold(Value::Nil, first_error))
        };
        let mut awaited = Awaited { connection: self, requests, reply: reply.boxed().fuse() };
        let reply = self.await_reply(&mut awaited.reply).await?;
        self.subscriptions.check_reply_order().await?;
        self.check(reply)
    }
}

/// Leaves a reply that has not come to the background thread, at a timeout or a cancellation.
struct Awaited<'a> {
    connection: &'a Arc<Connection>,
    requests: &'a [Request],
    reply: Reply,
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if self.reply.is_terminated() {
            return;
        }
        let taken = |it: &Request| Some((it.key.clone(), it.op.token_taken()?.clone()));
        let tokens: Vec<_> = self.requests.iter().filter_map(taken).collect();
        // The connection drops a queued command only if nobody listens for its reply.
        let events = &self.connection.shared.events;
        if tokens.is_empty() || events.upgrade().is_some_and(|it| it.is_discarding()) {
            return;
        }
        let mut reply = std::mem::replace(&mut self.reply, Fuse::terminated());
        let (connection, shared) =
            (Arc::downgrade(self.connection), self.connection.shared.clone());
        self.connection.shared.background.spawn(async move {
            // Letting go of a replaced connection resets it, which ends the retransmissions.
            while tokio::time::timeout(LONGEST_STALL, &mut reply).await.is_err()
                && connection.strong_count() > 0
            {}
            drop(reply);
            if let Some(events) = shared.events.upgrade() {
                tokens.iter().for_each(|(key, token)| events.clone().late_grant(key, token));
            }
        });
    }
}
