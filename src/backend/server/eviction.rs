//! Keeps a server that is about to evict keys from granting locks.
//!
//! The policy alone does not decide, since most hosted services have one that may evict. The
//! server's memory is looked at in the handshake, and then at each heartbeat.

use std::time::{Duration, Instant};

use redis::{InfoDict, Pipeline, Value};

use super::cause::Cause;
use super::fault::Fault;
use super::shared::Shared;
use super::wire::text;
use crate::error::{Error, ErrorKind};
use crate::hint::{Hint, Setting};
use crate::protocol::reply::Failure;
use crate::sync::Mutex;

/// The percentage of its memory limit from which a server is nearly full.
const NEARLY_FULL: u64 = 90;

/// What INFO says of a server's memory. Some servers and services leave fields out.
#[derive(Default)]
pub(super) struct Usage {
    pub policy: Option<String>,
    /// `None` if there is no limit.
    percent_used: Option<u64>,
    evicted_keys: Option<u64>,
}

impl Usage {
    /// Redis 6.2 takes one section at a time.
    pub(super) fn query() -> Pipeline {
        let mut query = redis::pipe();
        query.cmd("INFO").arg("memory").cmd("INFO").arg("stats");
        query
    }

    /// Reads the replies to the query. Gives `None` if INFO is denied or unknown, since locks work
    /// without it.
    pub(super) fn from_replies(replies: Result<Vec<Value>, Fault>) -> Result<Option<Self>, Fault> {
        match replies {
            Ok(replies) => {
                let sections: Vec<_> = replies.iter().map(text).collect();
                Ok(Some(Self::read(&InfoDict::new(&sections.join("\n")))))
            }
            Err(fault) if fault.failure.error.is_unavailable() => Err(fault),
            Err(_) => Ok(None),
        }
    }

    pub(super) fn read(info: &InfoDict) -> Self {
        let number = |field| info.get::<u64>(field).unwrap_or(0);
        let used = number("used_memory").saturating_sub(number("mem_not_counted_for_evict"));
        Self {
            policy: info.get("maxmemory_policy"),
            percent_used: used.saturating_mul(100).checked_div(number("maxmemory")),
            evicted_keys: info.get("evicted_keys"),
        }
    }

    pub(super) fn may_evict(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy != "noeviction")
    }

    pub(super) fn is_nearly_full(&self) -> bool {
        self.percent_used >= Some(NEARLY_FULL)
    }
}

/// What a client knows of one server's evictions.
#[derive(Default)]
pub(super) struct Eviction(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` until the server has said, and if it will not.
    usage: Option<Usage>,
    /// When the count of evicted keys was last seen to rise.
    evicted_at: Option<Instant>,
    refusal: Option<Error>,
}

impl Eviction {
    /// Fails if a lock that is granted now may be evicted.
    pub(super) fn require_room(&self) -> Result<(), Fault> {
        let Some(error) = self.0.lock().refusal.clone() else { return Ok(()) };
        Err(Fault { failure: Failure::before_running(error), cause: Cause::NearlyFull })
    }

    /// Whether the server answered the latest query, so that another is worth sending.
    pub(super) fn is_watched(&self) -> bool {
        self.0.lock().usage.is_some()
    }

    /// Takes the first answer on a connection. That may lead to another server than the last did,
    /// so its count of evicted keys is compared with none.
    pub(super) fn start_over(&self, usage: Option<Usage>, shared: &Shared) {
        self.0.lock().usage = None;
        self.update(usage, shared);
    }

    pub(super) fn update(&self, usage: Option<Usage>, shared: &Shared) {
        let Some(remembered) = shared.eviction_remembered else { return };
        let mut state = self.0.lock();
        let had_room = state.refusal.is_none();
        state.update(usage, remembered, Instant::now());
        let begins_to_refuse = had_room && state.refusal.is_some();
        drop(state);
        // Waiters then ask again and are refused, before a hand-over can reach them.
        if begins_to_refuse {
            shared.missed_notices();
        }
    }
}

impl State {
    fn update(&mut self, usage: Option<Usage>, remembered: Duration, now: Instant) {
        let count = |usage: &Option<Usage>| usage.as_ref()?.evicted_keys;
        if count(&self.usage).zip(count(&usage)).is_some_and(|(old, new)| old < new) {
            self.evicted_at = Some(now);
        }
        self.evicted_at.take_if(|at| now - *at >= remembered);
        self.usage = usage;
        self.refusal = self.find_refusal();
    }

    fn find_refusal(&self) -> Option<Error> {
        let usage = self.usage.as_ref().filter(|usage| usage.may_evict())?;
        let sign = match usage.percent_used {
            Some(percent) if usage.is_nearly_full() => format!("uses {percent} % of its memory"),
            _ => self.evicted_at.map(|_| "has evicted keys within the last lease".to_owned())?,
        };
        let policy = usage.policy.as_deref()?.escape_debug();
        let message =
            format_args!("the server {sign}, and its policy {policy} could evict a held lock");
        Some(Error::new(ErrorKind::Refused, message).with_hint(Hint::naming(
            "free memory or add some, choose the policy noeviction in the server's or the service's \
             settings, or keep locks on a server of their own; for locks that only save work, use {}",
            &[Setting::AllowEviction],
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(30);

    /// Whether the server is refused after it says `info`, which has spaces for line breaks.
    fn refuses(state: &mut State, info: &str, now: Instant) -> bool {
        state.update(Some(Usage::read(&InfoDict::new(&info.replace(' ', "\r\n")))), LEASE, now);
        state.refusal.is_some()
    }

    #[test]
    fn only_a_server_that_may_evict_and_is_nearly_full_is_refused() {
        for (policy, memory, is_refused) in [
            ("volatile-lru", "maxmemory:1000 used_memory:900", true),
            ("volatile-lru", "maxmemory:1000 used_memory:899", false),
            ("volatile-lru", "maxmemory:1000 used_memory:999 mem_not_counted_for_evict:200", false),
            ("allkeys-lru", "maxmemory:0 used_memory:900", false),
            ("allkeys-lru", "used_memory:900 evicted_keys:7", false),
            ("noeviction", "maxmemory:1000 used_memory:1000", false),
        ] {
            let info = format!("maxmemory_policy:{policy} {memory}");
            assert_eq!(refuses(&mut State::default(), &info, Instant::now()), is_refused, "{info}");
        }
    }

    #[test]
    fn an_eviction_is_remembered_for_a_lease() {
        let (mut state, start) = (State::default(), Instant::now());
        for (seconds, count, is_refused) in
            [(0, 5, false), (2, 6, true), (31, 6, true), (32, 6, false), (34, 0, false)]
        {
            let info = format!("maxmemory_policy:volatile-lru evicted_keys:{count}");
            let now = start + Duration::from_secs(seconds);
            assert_eq!(refuses(&mut state, &info, now), is_refused, "at {seconds} s");
        }
    }
}
