//! One client: the library's table of lock states, with a clock of its own.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::link::Link;
use super::plan::Micros;
use crate::backend::Capabilities;
use crate::clock::{Clock, VIRTUAL_NOW};
use crate::driver::Table;
use crate::owner::Owner;
use crate::protocol::grace::Stake;
use crate::protocol::keys::{Key, Namespace};
use crate::protocol::request::Request;
use crate::protocol::token::{HolderToken, Tokens};
use crate::state::{Config, Context};

pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A clock's rate is in thousandths of the true one.
const TRUE_RATE: u64 = 1000;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    /// A lock's name is its index, as one digit.
    static KEYS: Vec<Key> = (b'0'..=b'9').map(|digit| names().lock(&[digit]).unwrap()).collect();
}

/// A token as its client's index and its serial number.
pub type TokenId = (usize, u64);

pub struct Process {
    pub table: Table,
    pub id: String,
    pub owners: [Owner; 2],
    /// One for each server.
    pub links: Vec<Link>,
    pub is_alive: bool,
    /// Its tasks end with a shutdown too, but its releases go on.
    pub has_tasks: bool,
    pub paused_until: Micros,
    /// When its next timer is set to fire.
    pub timer_at: Option<Micros>,
    rate: u64,
    /// The true time and its own when the rate last changed.
    rate_since: (Micros, Micros),
}

impl Process {
    pub fn new(index: usize, turn: Option<Duration>, is_quorum: bool, seed: u64) -> Self {
        let is_primary = !is_quorum;
        let backend = Capabilities {
            clock: Clock::Virtual,
            trusts_hand_over: is_primary,
            can_recall: is_primary,
            is_atomic: is_primary,
            ..Capabilities::ONE_PRIMARY
        };
        let outage_limit = Duration::from_secs(15);
        let config = Config {
            turn,
            response_timeout: RESPONSE_TIMEOUT,
            outage_limit,
            reclaims: false,
            backend,
        };
        let tokens = Tokens::with_id(index as u128, &index.to_string());
        VIRTUAL_NOW.set(*START);
        Self {
            id: tokens.client_id().to_owned(),
            table: Table::new(Context::new(config, tokens, "simulation", seed)),
            owners: [Owner::new(), Owner::named("request")],
            links: Vec::new(),
            is_alive: true,
            has_tasks: true,
            paused_until: 0,
            timer_at: None,
            rate: TRUE_RATE,
            rate_since: (0, 0),
        }
    }

    /// Makes this client's clock the one that the library reads.
    pub fn show_clock(&self, now: Micros) -> Instant {
        let instant = *START + Duration::from_micros(self.own_time(now));
        VIRTUAL_NOW.set(instant);
        instant
    }

    pub fn stake(&mut self, now: Micros) -> Stake {
        self.table.cx.now = self.show_clock(now);
        self.table.cx.stake()
    }

    /// Makes its clock 1 % slow, which is the danger to a lease, or 1 % fast if it was slow.
    pub fn change_rate(&mut self, now: Micros) {
        let rate = if self.rate < TRUE_RATE { 1010 } else { 990 };
        (self.rate_since, self.rate) = ((now, self.own_time(now)), rate);
    }

    /// The first true time at which its clock has reached `instant`.
    pub fn true_time(&self, instant: Instant) -> Micros {
        let own = (instant - *START).as_nanos().div_ceil(1000) as u64;
        self.rate_since.0 + (own.saturating_sub(self.rate_since.1) * TRUE_RATE).div_ceil(self.rate)
    }

    /// Does what the driver does around an event. Returns the requests to send.
    pub fn update<T>(
        &mut self,
        now: Micros,
        event: impl FnOnce(&mut Table) -> T,
    ) -> (T, Vec<Request>) {
        self.table.cx.now = self.show_clock(now);
        let result = event(&mut self.table);
        self.table.follow_up();
        let effects = std::mem::take(&mut self.table.cx.effects);
        effects.replies.into_iter().for_each(|(caller, reply)| drop(caller.send(reply)));
        (result, effects.requests)
    }

    fn own_time(&self, now: Micros) -> Micros {
        self.rate_since.1 + (now - self.rate_since.0) * self.rate / TRUE_RATE
    }
}

/// Fires the timers that are due, and checks that none is due again at once.
pub fn fire_timers(table: &mut Table) {
    table.tick(100);
    assert!(table.next_timer().is_none_or(|next| next > table.cx.now), "a timer spins");
}

pub fn names() -> Namespace {
    Namespace::new(b"")
}

pub fn key(lock: usize) -> Key {
    KEYS.with(|keys| keys[lock].clone())
}

pub fn lock_of(key: &Key) -> usize {
    usize::from(key.bytes()[0] - b'0')
}

pub fn token_id(token: &HolderToken) -> TokenId {
    (token.label().parse().unwrap(), token.serial())
}
