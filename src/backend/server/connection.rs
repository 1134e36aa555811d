//! One connection, from its opening to its end.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, PushInfo, PushKind, RedisResult, Value};
use tokio::runtime::Handle;
use tokio::sync::{Notify, SetOnce};

use super::cause::Cause;
use super::dial::connect;
use super::endpoint::Endpoint;
use super::eviction::{Eviction, Usage};
use super::fault::Fault;
use super::handshake::{Findings, Greeting, Handshake, hello, trial};
use super::shared::Shared;
use super::subscriptions::Subscriptions;
use super::wire;
use crate::error::Error;
use crate::protocol::request::Kind;
use crate::sync::Mutex;

/// A server that refused a connection is left alone for this long.
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

/// A server that is silent for longer than this is taken to be gone.
pub(super) const LONGEST_STALL: Duration = Duration::from_secs(120);

pub(super) struct Connection {
    pub shared: Arc<Shared>,
    pub handshake: Handshake,
    pub subscriptions: Subscriptions,
    socket: SetOnce<Result<MultiplexedConnection, Fault>>,
    started: Instant,
    /// Multiplies how long this connection may take to open before another is tried.
    slack: u32,
    is_retired: AtomicBool,
    /// Since when a reply has been owed with none arriving. Nothing else reveals a connection that
    /// the network has dropped without a word.
    silent_since: Mutex<Option<Instant>>,
    /// Notified at each reply, and when the connection is retired.
    heard: Notify,
    /// A bit for each kind of request whose script this connection has sent in full.
    sent_scripts: AtomicU64,
}

impl Connection {
    /// Starts to connect on `runtime`, which then drives the socket.
    pub(super) fn open(
        endpoint: Endpoint,
        shared: &Arc<Shared>,
        runtime: &Handle,
        replaces: Option<&Self>,
    ) -> Arc<Self> {
        // When a server is slow to let clients in, starting over ever more often would only add to
        // its load, so each attempt that follows an unfinished one gets twice the time.
        let slack = replaces
            .filter(|old| !old.socket.initialized())
            .map_or(1, |old| (old.slack * 2).min(1024));
        let now = Instant::now();
        let connection = Arc::new(Self {
            shared: shared.clone(),
            handshake: Handshake::default(),
            subscriptions: Subscriptions::default(),
            socket: SetOnce::new(),
            started: now,
            slack,
            is_retired: AtomicBool::new(false),
            silent_since: Mutex::new(Some(now)),
            heard: Notify::new(),
            sent_scripts: AtomicU64::new(0),
        });
        let this = connection.clone();
        runtime.spawn(async move {
            let pushes = Arc::downgrade(&this);
            let on_push = move |push| Weak::upgrade(&pushes).map(|it| it.pushed(push)).ok_or(());
            let socket = connect(&endpoint, &this.shared, on_push).await;
            *this.silent_since.lock() = None;
            let _ = this.socket.set(socket);
            this.greet().await;
        });
        connection
    }

    pub(super) fn was_opened(&self) -> bool {
        matches!(self.socket.get(), Some(Ok(_)))
    }

    pub(super) fn is_open(&self) -> bool {
        self.was_opened() && !self.is_retired.load(Relaxed)
    }

    /// Whether it has ended, or has taken longer than `stale_after` to open.
    pub(super) fn is_spent(&self, stale_after: Option<Duration>) -> bool {
        match self.socket.get() {
            Some(Err(_)) => self.started.elapsed() >= RECONNECT_PAUSE,
            _ if self.is_retired.load(Relaxed) => true,
            Some(Ok(_)) => false,
            None => stale_after.is_some_and(|limit| self.started.elapsed() >= limit * self.slack),
        }
    }

    /// Whether it is open, and has owed a reply for the response timeout, or for `stale_after` if
    /// that is more than its round trips explain.
    pub(super) fn is_silent(&self, stale_after: Option<Duration>) -> bool {
        let Some(since) = *self.silent_since.lock() else {
            return false;
        };
        let usual = || self.handshake.round_trip().unwrap_or_default() * 2;
        let limit = stale_after.map_or(Duration::MAX, |limit| limit.max(usual()));
        self.is_open() && since.elapsed() >= limit.min(self.shared.response_timeout)
    }

    /// Whether a reply has come on this connection since `other` began to open.
    pub(super) fn was_heard_during(&self, other: &Self) -> bool {
        self.is_open() && self.silent_since.lock().is_none_or(|since| since > other.started)
    }

    /// Waits until a silent connection gets a reply, or ends.
    pub(super) async fn silence_ends(&self, stale_after: Option<Duration>) {
        let heard = self.heard.notified();
        if self.is_silent(stale_after) {
            heard.await;
        }
    }

    /// Takes the connection out of use. Requests under way may still be answered.
    pub(super) fn retire(&self) {
        if !self.is_retired.swap(true, SeqCst) && self.subscriptions.clear() {
            self.shared.missed_notices();
        }
        self.heard.notify_waiters();
    }

    /// Whether this is the first request of its kind on this connection. It counts as sent.
    pub(super) fn is_first_use(&self, kind: Kind) -> bool {
        let bit = 1 << kind as u64;
        self.sent_scripts.load(Relaxed) & bit == 0
            && self.sent_scripts.fetch_or(bit, Relaxed) & bit == 0
    }

    pub(super) async fn send(&self, command: &Cmd) -> Result<Value, Fault> {
        let mut socket = self.socket().await?;
        let reply = self.await_reply(socket.send_packed_command(command)).await?;
        self.subscriptions.check_reply_order().await?;
        self.check(reply)
    }

    /// Sends commands together, for `count` replies, and returns them unless one is an error.
    pub(super) async fn send_all(
        &self,
        commands: &Pipeline,
        count: usize,
    ) -> Result<Vec<Value>, Fault> {
        let replies = self.exchange(commands, count).await?;
        self.subscriptions.check_reply_order().await?;
        replies.into_iter().map(|reply| self.check(reply)).collect()
    }

    /// Sends commands together, and returns the next `count` replies, whatever they are.
    pub(super) async fn exchange(
        &self,
        commands: &Pipeline,
        count: usize,
    ) -> Result<Vec<Value>, Fault> {
        let mut socket = self.socket().await?;
        self.await_reply(socket.send_packed_commands(commands, 0, count)).await
    }

    /// As `exchange`, but it waits out a stall, unless the connection is replaced meanwhile.
    pub(super) async fn exchange_patiently(
        &self,
        commands: &Pipeline,
        count: usize,
    ) -> Result<Vec<Value>, Fault> {
        let mut socket = self.socket().await?;
        let mut replies = std::pin::pin!(socket.send_packed_commands(commands, 0, count));
        let since = Instant::now();
        loop {
            let outcome = self.await_reply(&mut replies).await;
            if outcome.is_ok() || !self.is_open() || since.elapsed() > LONGEST_STALL {
                return outcome;
            }
        }
    }

    /// Turns an error reply into a fault.
    pub(super) fn check(&self, reply: Value) -> Result<Value, Fault> {
        let Value::ServerError(error) = reply else {
            return Ok(reply);
        };
        let fault = Fault::from_reply(&error);
        if fault.cause.ends_connection() {
            self.retire();
        }
        Err(fault)
    }

    /// Waits until it has connected and logged in.
    pub(super) async fn opened(&self) -> Result<(), Fault> {
        self.socket().await.map(drop)
    }

    pub(super) async fn socket(&self) -> Result<MultiplexedConnection, Fault> {
        match self.socket.get() {
            Some(socket) => socket.clone(),
            None => self.shared.in_time(self.socket.wait()).await.map_err(Fault::unsent)?.clone(),
        }
    }

    /// A timeout leaves the connection in use: the server may only have stalled, and a new
    /// connection may be impossible to get.
    pub(super) async fn await_reply<T>(
        &self,
        reply: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Fault> {
        self.silent_since.lock().get_or_insert_with(Instant::now);
        let reply = self.shared.in_time(reply).await.map_err(Fault::broken)?;
        *self.silent_since.lock() = None;
        self.heard.notify_waiters();
        reply.map_err(|error| {
            self.retire();
            let message = format_args!("the connection broke: {error}");
            Fault::broken(Error::unavailable(message).caused_by(error.clone()))
        })
    }

    fn pushed(&self, PushInfo { kind, data }: PushInfo) {
        match (kind, data.as_slice()) {
            (PushKind::Disconnection, _) => self.retire(),
            (PushKind::Message | PushKind::SMessage, [_, Value::BulkString(message)]) => {
                match wire::notice(message, &self.shared.names).zip(self.shared.events.upgrade()) {
                    Some((notice, events)) => {
                        self.subscriptions.received_notice();
                        events.notice(notice);
                    }
                    None => self.subscriptions.received_other(message),
                }
            }
            // A cluster ends a subscription when its slot moves.
            (PushKind::Unsubscribe | PushKind::SUnsubscribe, [Value::BulkString(channel), ..])
                if self.subscriptions.remove(channel) =>
            {
                self.shared.missed_notices();
            }
            _ => {}
        }
    }
}

/// The handshake.
impl Connection {
    /// Runs once, when the attempt to connect has ended.
    async fn greet(&self) {
        let sent = Instant::now();
        let greeting = self.send(&hello()).await.and_then(|reply| Greeting::read(&reply));
        match greeting {
            Ok(_) => *self.handshake.round_trip.lock() = Some(sent.elapsed()),
            Err(_) => self.retire(),
        }
        let _ = self.handshake.greeting.set(greeting.map_err(Fault::before_sending));
    }

    pub(super) async fn greeting(&self) -> Result<Greeting, Fault> {
        if let Some(greeting) = self.handshake.greeting.get() {
            return greeting.clone();
        }
        self.opened().await?;
        self.shared.in_time(self.handshake.greeting.wait()).await.map_err(Fault::unsent)?.clone()
    }

    /// Fails unless the server was a primary when this connection opened.
    pub(super) async fn require_primary(&self) -> Result<(), Fault> {
        self.greeting().await?.require_primary()
    }

    /// Checks that the server answers, serves commands, and is still a primary. A demotion leaves
    /// connections open, and a replica that allows writes would go on granting locks.
    pub(super) async fn heartbeat(&self) -> Result<(), Fault> {
        let sent = Instant::now();
        let replies = self.send_all(redis::pipe().add_command(hello()).cmd("PING"), 2).await;
        let greeting = match replies {
            // An ACL may deny PING, or it may be renamed, and locks work without it.
            Err(Fault { cause: Cause::Denied | Cause::UnknownCommand, .. }) => {
                self.send(&hello()).await?
            }
            replies => {
                let replies = replies?;
                *self.handshake.round_trip.lock() = Some(sent.elapsed());
                replies.into_iter().next().unwrap_or(Value::Nil)
            }
        };
        if Greeting::read(&greeting)?.is_replica { Err(Cause::NotPrimary.into()) } else { Ok(()) }
    }

    /// Gives `None` if the server will not say, or if eviction is allowed.
    pub(super) async fn memory_usage(&self) -> Result<Option<Usage>, Fault> {
        if self.shared.eviction_remembered.is_none() {
            return Ok(None);
        }
        let query = Usage::query();
        Usage::from_replies(self.send_all(&query, query.len()).await)
    }

    /// Runs the trial with keys in `slot`, unless it has passed on this connection already. The
    /// server's memory is looked at in the same round trip.
    pub(super) async fn pass_trial(
        self: &Arc<Self>,
        slot: u16,
        eviction: &Arc<Eviction>,
    ) -> Result<Findings, Fault> {
        let (this, eviction) = (self.clone(), eviction.clone());
        let run = async move {
            let trial = trial(&this.shared, slot);
            let (tried, usage) = tokio::join!(this.send(&trial), this.memory_usage());
            let findings = Findings::read(tried)?;
            eviction.start_over(usage?, &this.shared);
            Ok(findings)
        };
        self.handshake.trial.start(&self.shared, run);
        self.require_primary().await?;
        let findings = self.handshake.trial.result().await;
        findings.unwrap_or_else(|| Err(Cause::Connection.into())).map_err(Fault::before_sending)
    }
}
