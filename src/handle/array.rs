//! Keeps an open array from granting locks once its count is no longer the one on record.
//!
//! A look at the record vouches for the grants of the next [`TRUST`]. A removal waits that long with
//! no look before it checks that no segment is held, so it misses no hold that was vouched for. A
//! look travels beside an acquisition, and only while the array is in use.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::client::{ClientInner, SharedReply};
use super::guard::RawGuard;
use crate::clock::FOREVER;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::{ArrayAction, Op};
use crate::state::{LEAST_FOR_SERVER, WaitPolicy};
use crate::sync::Mutex;

pub(crate) const TRUST: Duration = Duration::from_secs(2);

pub(crate) struct OpenArray {
    record: Key,
    count: u32,
    state: Mutex<State>,
}

struct State {
    /// Until when grants are vouched for, or the conflict that ended this handle.
    trusted_until: Result<Instant>,
    look: Option<Look>,
}

#[derive(Clone)]
struct Look {
    sent: Instant,
    reply: SharedReply,
}

impl OpenArray {
    /// Puts the count on record, unless there is one.
    pub(crate) async fn open(client: &ClientInner, record: Key, count: u32) -> Result<Self> {
        let sent = client.now();
        let reply = client.request(&record, Op::Array { action: ArrayAction::Open, count })?;
        let reply = reply.reply().await?;
        let state = State { trusted_until: Ok(sent + TRUST), look: None };
        let array = Self { record, count, state: state.into() };
        array.check(client, &reply).map(|()| array)
    }

    /// Awaits `take`, and gives what it took only if the array had this count at the grant.
    pub(crate) async fn vouch_for<G>(
        &self,
        client: &ClientInner,
        policy: WaitPolicy,
        take: impl Future<Output = Result<Option<G>>>,
        members: fn(&G) -> &[RawGuard],
    ) -> Result<Option<G>> {
        client.check()?;
        let began = client.now();
        let look = self.look_unless_trusted(client, began + TRUST / 2)?;
        let conflict = async { self.outcome(client, look?).await.err().filter(is_conflict) };
        let taken = tokio::select! {
            biased;
            taken = take => taken?,
            Some(conflict) = conflict => return Err(conflict),
        };
        let (Some(taken), now) = (taken, client.now()) else { return Ok(None) };
        if self.state.lock().trusted_until.clone()? > now {
            return Ok(Some(taken));
        }
        let limit = match policy {
            WaitPolicy::Try => client.config.response_timeout,
            WaitPolicy::For(wait) | WaitPolicy::WhileServerWorks(wait) => {
                wait.clamp(LEAST_FOR_SERVER, FOREVER).saturating_sub(now - began)
            }
            WaitPolicy::Forever => FOREVER,
            // A step's whole call is vouched for, and a local lock has no server to agree with.
            WaitPolicy::Step { .. } | WaitPolicy::LocallyFor(_) => return Ok(Some(taken)),
        };
        let was_busy_to_the_end = limit < LEAST_FOR_SERVER && now - began > LEAST_FOR_SERVER;
        match client.within(limit, self.confirm(client, members(&taken))).await {
            Err(error) if error.is_unavailable() && was_busy_to_the_end => Ok(None),
            confirmed => confirmed.map(|()| Some(taken)),
        }
    }

    /// Waits until a look vouches for the guards' grants. One that nests or lingers has an old one.
    async fn confirm(&self, client: &ClientInner, guards: &[RawGuard]) -> Result<()> {
        let Some(granted) = guards.iter().filter_map(RawGuard::granted_at).max() else {
            return self.check_held(guards);
        };
        while let Some(look) = self.look_unless_trusted(client, granted)? {
            self.outcome(client, look).await?;
        }
        self.check_held(guards)
    }

    fn check_held(&self, guards: &[RawGuard]) -> Result<()> {
        let cause =
            "the hold was lost while the count was read; is the lease too short for the link?";
        let is_held = guards.iter().all(RawGuard::is_held);
        is_held.then_some(()).ok_or_else(|| Error::unavailable(cause).about(&self.record))
    }

    /// The look to wait for, unless a grant at `time` is vouched for.
    fn look_unless_trusted(&self, client: &ClientInner, time: Instant) -> Result<Option<Look>> {
        let mut state = self.state.lock();
        if let Some(Look { sent, reply }) = state.look.clone()
            && let Some(reply) = reply.now_or_never()
        {
            state.look = None;
            if let Ok(Ok(reply)) = reply {
                state.trusted_until = self.check(client, &reply).map(|()| sent + TRUST);
            }
        }
        if state.trusted_until.clone()? > time {
            return Ok(None);
        } else if state.look.is_some() {
            return Ok(state.look.clone());
        }
        // Starting a request can call wakers, which must not happen under this mutex.
        drop(state);
        let (sent, limit) = (client.now(), Some(client.config.outage_limit));
        let op = Op::Array { action: ArrayAction::Open, count: self.count };
        let look = Look { sent, reply: client.request_within(&self.record, op, limit)?.shared() };
        Ok(Some(self.state.lock().look.get_or_insert(look).clone()))
    }

    async fn outcome(&self, client: &ClientInner, look: Look) -> Result<()> {
        let reply = client.wait(pin!(look.reply)).await.unwrap_or_else(|_| Err(Error::closed()));
        self.check(client, &reply.map_err(|error| client.driver.failure(&self.record, error))?)
    }

    fn check(&self, client: &ClientInner, reply: &Reply) -> Result<()> {
        let found = if let Reply::Count(found) = *reply { found } else { 0 };
        if found == self.count {
            return Ok(());
        }
        let cause = format_args!("the array has {found} segments, not {}", self.count);
        Err(Error::new(ErrorKind::Conflict, cause).at(&client.description).about(&self.record))
    }
}

fn is_conflict(error: &Error) -> bool {
    error.kind() == ErrorKind::Conflict
}
