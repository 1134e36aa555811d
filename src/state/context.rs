//! What the lock states of one client share: its settings, the time, and the effects they ask for.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::guard_state::{GuardState, Loss};
use super::id::{HoldId, Serial};
use super::load::Load;
use super::recent::Recent;
use crate::backend::Capabilities;
use crate::error::{Error, Result};
use crate::protocol::grace::Stake;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Op, Request};
use crate::protocol::token::{Flags, HolderToken, Tokens};
use crate::sync::Mutex;
use crate::telemetry::{Event, Reporter};

/// A client's options, and what its backend can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    /// With `None`, the default turn.
    pub turn: Option<Duration>,
    pub response_timeout: Duration,
    pub outage_limit: Duration,
    /// Whether a server that loses data keeps a grace, in which holds are reclaimed.
    pub reclaims: bool,
    pub backend: Capabilities,
}

/// The members of a guard over many locks, which are held all or none. The first loss empties it.
pub(crate) type Members = Arc<Mutex<Vec<(Key, Arc<GuardState>)>>>;

/// Where a caller waits for the server's reply.
pub(crate) type ReplyTo = oneshot::Sender<Result<Reply>>;

/// What the driver must do for the lock states.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub requests: Vec<Request>,
    pub wakes: SmallVec<[Arc<GuardState>; 4]>,
    pub replies: SmallVec<[(ReplyTo, Result<Reply>); 1]>,
    pub events: SmallVec<[Event; 1]>,
    /// Groups that lost a member, and whose other members must be released.
    pub broken: Vec<(Members, Loss)>,
}

/// What a client needs in case a server loses data.
#[derive(Debug, Default)]
pub(crate) struct Recovery {
    pub recent: Recent,
    /// When a server last changed. The answer to an earlier request may be the old server's.
    pub changed_at: Option<Instant>,
    /// How many holds the client has, and how many of those are in doubt since that change.
    pub(super) holds: usize,
    pub(super) in_doubt: usize,
    /// What became of those that were in doubt, since the last report.
    pub(super) reclaimed: u64,
    pub(super) lost: u64,
}

#[derive(Debug)]
pub(crate) struct Context {
    pub now: Instant,
    pub config: Config,
    pub effects: Effects,
    pub load: Load,
    pub recovery: Recovery,
    pub random: fastrand::Rng,
    /// How many guards of a closed client have work running, which their release waits for.
    pub awaited_work: usize,
    /// The error for a server that does not answer.
    pub(super) silence: Error,
    /// Renewals are aligned to a grid that starts here.
    pub(super) origin: Instant,
    /// How many holds linger with no guard.
    pub(super) idle_holds: usize,
    /// Follows a rise within a few answers, so that one stall does not count, and a fall slowly.
    pub(super) round_trip: Duration,
    /// How long the latest answer took.
    pub(super) last_round_trip: Duration,
    tokens: Tokens,
    serial: u64,
}

impl Context {
    /// `seed` decides the random parts of pauses.
    pub(crate) fn new(config: Config, tokens: Tokens, server: &str, seed: u64) -> Self {
        let now = config.backend.clock.now();
        Self {
            now,
            config,
            effects: Effects::default(),
            load: Load::new(config.response_timeout, now),
            recovery: Recovery::default(),
            random: fastrand::Rng::with_seed(seed),
            silence: Error::silence().at(server),
            origin: now,
            awaited_work: 0,
            idle_holds: 0,
            round_trip: Duration::ZERO,
            last_round_trip: Duration::ZERO,
            tokens,
            serial: 0,
        }
    }

    /// Takes note of how long an answer took.
    pub(crate) fn measured(&mut self, sample: Duration) {
        let lowest = self.round_trip - self.round_trip / 8;
        self.round_trip = sample.clamp(lowest, self.round_trip * 2 + Duration::from_millis(50));
        self.last_round_trip = sample;
    }

    /// What the client has that a grace is for.
    pub(crate) fn stake(&mut self) -> Stake {
        self.recovery.recent.prune(self.now);
        match &self.recovery {
            Recovery { in_doubt: 1.., .. } if self.load.renewals_wait() => Stake::Backlog,
            Recovery { holds: 1.., .. } => Stake::Holds,
            Recovery { recent, .. } if !recent.is_empty() => Stake::RecentEndings,
            _ => Stake::None,
        }
    }

    /// Reports what became of the holds that were in doubt, once none is left.
    pub(crate) fn report_recovery(&mut self) {
        let Recovery { in_doubt, reclaimed, lost, .. } = &mut self.recovery;
        if *in_doubt == 0 && *reclaimed + *lost > 0 {
            let event = Event::Recovered { reclaimed: take(reclaimed), lost: take(lost) };
            self.report(event);
        }
    }

    /// Whether a request left before the last change of a server.
    pub(super) fn predates_change(&self, sent: Instant) -> bool {
        Some(sent) < self.recovery.changed_at
    }

    /// An id that is newer than all before it, of whatever kind.
    pub(super) fn next<Id: Serial>(&mut self) -> Id {
        self.serial += 1;
        Id::new(self.serial)
    }

    pub(super) fn token(&mut self, flags: Flags, request_id: Option<&str>) -> HolderToken {
        let hold: HoldId = self.next();
        self.tokens.make(hold.serial(), flags, request_id)
    }

    pub(super) fn is_own(&self, token: &HolderToken) -> bool {
        self.tokens.is_own(token)
    }

    pub(super) fn send(&mut self, id: RequestNumber, key: &Key, op: Op, how: Delivery) {
        let Delivery { stale_after, is_urgent } = how;
        let request = Request { id, key: key.clone(), op, sent: self.now, stale_after, is_urgent };
        self.load.sent(&request);
        self.effects.requests.push(request);
    }

    pub(super) fn reply(&mut self, to: Option<ReplyTo>, reply: Result<Reply>) {
        self.effects.replies.extend(to.map(|to| (to, reply)));
    }

    pub(super) fn report(&mut self, event: Event) {
        self.effects.events.push(event);
    }

    /// Reports an event of an ordinary lock cycle, if anybody listens to those.
    pub(super) fn report_routine(&mut self, event: impl FnOnce() -> Event) {
        self.effects.events.extend(Reporter::wants_routine_events().then(event));
    }

    /// How long a caller waits for a reply: enough for an attempt that times out and one that works.
    pub(super) fn callers_patience(&self) -> Duration {
        (self.config.response_timeout * 5 / 2).min(self.config.outage_limit)
    }

    /// How long a request may go unanswered before it is sent again.
    pub(super) fn resend_after(&self) -> Duration {
        (self.round_trip * 4).max(Duration::from_millis(250)).min(self.config.response_timeout)
    }
}

/// The fields of a [`Request`] that say how it travels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    pub stale_after: Option<Duration>,
    pub is_urgent: bool,
}
