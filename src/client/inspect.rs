//! Looking at locks, and mending them.

use std::time::Duration;

use futures_util::future::join_all;

use super::Client;
use crate::backend::ServerReport;
use crate::election::Leader;
use crate::error::{Error, ErrorKind, Result};
use crate::handle::client::INSPECTED_AT_ONCE;
use crate::hint::Hint;
use crate::once::Completion;
use crate::protocol::fence::{ServerFence, full_fence, server_fence};
use crate::protocol::keys::{Key, is_nested_helper};
use crate::protocol::reply::Reply;
use crate::protocol::request::{Detail, Mode};
use crate::protocol::snapshot::{SeenHold, Snapshot};

/// A lock at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockInfo {
    /// Its name, without the prefix. A segment's is `~redlatch:segment{<index>}<array>`.
    pub name: Vec<u8>,
    /// How it is held, or `None` if it is free. A foreign holder counts as a writer.
    pub mode: Option<Mode>,
    /// Who holds it: one for each guard. Another client's guards show once they are 100 ms old.
    /// Until then each grant shows once, with the request id that began its turn.
    /// A lingering hold with no guard shows with no request id.
    pub holders: Vec<Holder>,
    /// Who waits, in order. A server knows only the first of each client's tasks, or the first few
    /// if they could enter together.
    pub waiters: Vec<Waiter>,
    /// Who leads, if it is an [`Election`](crate::Election) with a leader.
    pub leader: Option<Leader>,
    /// The record, if it is a [`Once`](crate::Once) job that is done.
    pub done: Option<Completion>,
    /// How far the server's clock is behind the grant's fence, if by more than a second. The clock
    /// has then stepped back, and a dead holder's key may live longer by as much.
    pub clock_behind: Option<Duration>,
    /// How much is left of the server's [grace](crate::ClientBuilder::recovery_grace), if one is
    /// running. Until it ends, a lock that looks free may yet be reclaimed by its holder.
    pub grace_left: Option<Duration>,
}

/// One holder of a lock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// Its client's [label](crate::ClientBuilder::label), unless it is foreign.
    pub label: Option<String>,
    /// Its [request id](crate::Client::with_request_id), if it has one.
    pub request_id: Option<String>,
    /// How long it lasts with no renewal, or `None` for a key that never expires.
    pub lease_left: Option<Duration>,
    /// Whether the key was set by something other than redlatch, such as a plain `SET NX`.
    pub foreign: bool,
    /// For a foreign holder, the first 256 bytes of the key's value.
    pub value: Option<Vec<u8>>,
    /// The fence of the server's grant, which is that of the first guard of its turn. Permits and
    /// foreign holders have none.
    pub fence: Option<i64>,
    /// How long ago the server made that grant. It is not known for a foreign holder, or for
    /// another client's share in its first 100 ms.
    pub held_for: Option<Duration>,
    /// How many permits it has. The holder of a lock counts as 1.
    pub weight: u32,
}

/// One entry in a lock's queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waiter {
    /// Its client's [label](crate::ClientBuilder::label).
    pub label: String,
    /// Its [request id](crate::Client::with_request_id), if it has one.
    pub request_id: Option<String>,
    /// What it waits to do.
    pub mode: Mode,
    /// How long its client has had this place, unless the server's clock has stepped back since.
    pub waited: Option<Duration>,
    /// How many permits it wants. A waiter for a lock counts as 1.
    pub weight: u32,
}

impl Client {
    /// Who holds a lock and who waits for it. The name may be that of any primitive, or a
    /// segment's, as a [`list`](Self::list) gives it.
    ///
    /// A lock with over a thousand holders, guards and waiters is read in steps, so that the server
    /// stays free for others. One that comes or goes meanwhile may or may not be shown.
    pub async fn inspect(&self, name: impl AsRef<[u8]>) -> Result<LockInfo> {
        let key = self.options.client.names.listed(name.as_ref())?;
        self.describe(&key).await
    }

    /// Every held lock under this client's prefix, sorted by name.
    ///
    /// It walks the keys with SCAN, which does not stall the server but takes time in proportion
    /// to the whole database. A lock that is taken or freed meanwhile may or may not be in it.
    pub async fn list(&self) -> Result<Vec<LockInfo>> {
        let client = &self.options.client;
        let backend = client.driver.backend().clone();
        let mut keys = client.run(async move { backend.scan().await }).await?;
        keys.extend(
            client.driver.keys().iter().filter_map(|key| client.names.recognise(key.bytes())),
        );
        keys.sort();
        keys.dedup();
        let mut locks = Vec::new();
        for keys in keys.chunks(INSPECTED_AT_ONCE) {
            for lock in join_all(keys.iter().map(|key| self.describe(key))).await {
                match lock {
                    Ok(lock) => locks.extend(Some(lock).filter(is_held_lock)),
                    Err(error) if error.kind() == ErrorKind::Conflict => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(locks)
    }

    /// Takes a lock away from its holders, hands it to the next waiter, and returns whom it
    /// removed.
    ///
    /// This breaks exclusion: a holder in another client believes in its hold until its next
    /// renewal, and only fences protect from it. If the lock changes hands during the call,
    /// nobody is removed.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the key has no TTL. It may be an application's data, and
    /// is never removed.
    pub async fn force_unlock(&self, name: impl AsRef<[u8]>) -> Result<Vec<Holder>> {
        self.remove_if(name.as_ref(), None).await
    }

    /// As [`force_unlock`](Self::force_unlock), but only if the lock is still under the server's
    /// grant that `fence` belongs to. That may be a [`Holder::fence`], or a guard's, even after
    /// a downgrade.
    ///
    /// Readers that hold together share one grant, and so do the writers of one turn.
    pub async fn force_unlock_if(&self, name: impl AsRef<[u8]>, fence: i64) -> Result<Vec<Holder>> {
        self.remove_if(name.as_ref(), Some(server_fence(fence))).await
    }

    /// Examines each primary for what makes locks slow or unsafe. In process there is none.
    pub async fn diagnose(&self) -> Result<Vec<ServerReport>> {
        let backend = self.options.client.driver.backend().clone();
        self.options.client.run(async move { backend.diagnose().await }).await
    }

    async fn remove_if(&self, name: &[u8], fence: Option<ServerFence>) -> Result<Vec<Holder>> {
        let client = &self.options.client;
        let key = client.names.listed(name)?;
        let seen = client.inspect(&key).await?;
        let is_chosen = seen.holds.iter().any(|hold| fence.is_none() || hold.fence == fence);
        let may_be_downgraded = seen.mode == Some(Mode::Read) && client.config.backend.is_atomic;
        if !is_chosen && !may_be_downgraded {
            return Ok(Vec::new());
        }
        if seen.holds.iter().any(|hold| hold.lease_left.is_none()) {
            let cause = "its key has no TTL, so it may be an application's data and no lock";
            let hint = Hint::plain("check the prefix; if the key must go, remove it with DEL");
            let error = Error::new(ErrorKind::Conflict, cause).with_hint(hint);
            return Err(error.at(&client.description).about(&key));
        }
        let downgraded_from = fence.filter(|_| !is_chosen);
        let ((), removal) = client.begin(&key, |lock, caller, cx| {
            lock.force_unlock(&seen, downgraded_from, caller, cx)
        })?;
        if !matches!(removal.reply().await?, Reply::Done) {
            return Ok(Vec::new());
        }
        client.driver.apply(&key, |lock, cx| lock.evict(&seen, cx));
        Ok(holders(&seen))
    }

    async fn describe(&self, key: &Key) -> Result<LockInfo> {
        Ok(self.lock_info(key, &self.options.client.inspect(key).await?))
    }

    pub(crate) fn lock_info(&self, key: &Key, seen: &Snapshot) -> LockInfo {
        let waiters = seen.waiters.iter().map(|waiter| Waiter {
            label: waiter.token.label().to_owned(),
            request_id: waiter.token.request_id().map(str::to_owned),
            mode: waiter.mode,
            waited: waiter.waited,
            weight: waiter.token.weight(),
        });
        LockInfo {
            name: self.options.client.names.name(key).to_vec(),
            mode: (!seen.holds.is_empty()).then(|| seen.mode.unwrap_or(Mode::Write)),
            holders: holders(seen),
            waiters: waiters.collect(),
            leader: seen.leader().and_then(Leader::of),
            done: seen.record.as_ref().and_then(Completion::of),
            clock_behind: seen.clock_behind,
            grace_left: seen.grace_left,
        }
    }
}

/// Under a short prefix, the counters and records of a longer one look like foreign holders.
fn is_held_lock(lock: &LockInfo) -> bool {
    lock.holders.first().is_some_and(|holder| !(holder.foreign && is_nested_helper(&lock.name)))
}

fn holders(seen: &Snapshot) -> Vec<Holder> {
    let foreign = seen.mode.is_none();
    let mut holders = Vec::new();
    for hold in &seen.holds {
        holders.extend(request_ids(hold).into_iter().map(|request_id| Holder {
            label: (!foreign).then(|| hold.token.label().to_owned()),
            request_id: request_id.map(str::to_owned),
            lease_left: hold.lease_left,
            foreign,
            value: seen.foreign_value.clone(),
            fence: hold.fence.map(|fence| full_fence(fence, 0)),
            held_for: hold.held_for,
            weight: hold.token.weight(),
        }));
    }
    holders
}

/// One for each of a hold's guards. If none is reported, the token stands for one.
fn request_ids(hold: &SeenHold) -> Vec<Option<&str>> {
    let guards = hold.details.iter().flatten().filter_map(|detail| match detail {
        Detail::Guard { request_id, .. } => Some(request_id.as_ref().map(|id| id.as_str())),
        Detail::Leader { .. } => None,
    });
    let ids: Vec<_> = guards.collect();
    if ids.is_empty() { vec![hold.token.request_id()] } else { ids }
}
