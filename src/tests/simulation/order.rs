//! The order in which tasks and clients are served, and the limits of a turn.
//!
//! The order among clients is judged by a queue of the checker's own, which it keeps from the
//! server's traffic. It trusts neither the server's marks nor its numbering of places.

use ahash::AHashMap;

use super::checker::Call;
use super::plan::{Feature, MILLI, Micros, SECOND};
use super::process::{TokenId, lock_of, token_id};
use super::world::World;
use crate::protocol::reply::{Demand, News, Notice, Outcome, Reply};
use crate::protocol::request::{Mode, Op, Request, Wait};

/// The default turn admits anyone for the first, and those who already waited for the second.
const OPEN_TURN: Micros = 2 * MILLI;
const LONGEST_TURN: Micros = 50 * MILLI;

/// A waiter that has not asked for this long is surely out of the server's queue.
const LAPSE: Micros = 3 * SECOND;

#[derive(Default)]
pub struct Order {
    queue: Vec<Entry>,
    /// For each lock, who first had each place. A client's next token may take a place over.
    places: AHashMap<(usize, u64), Arrival>,
    tokens: AHashMap<TokenId, Token>,
    /// The tokens that their clients know to be queued, each with its lock.
    known_queued: Vec<(TokenId, usize)>,
}

/// A waiter in the server's queue.
struct Entry {
    token: TokenId,
    lock: usize,
    mode: Mode,
    arrival: Arrival,
    joined: Micros,
    asked: Micros,
    /// A hold that runs out hands nothing over, so anyone may take the lock until this asks again.
    has_met_expiry: bool,
}

#[derive(Clone, Copy)]
struct Arrival {
    serial: u64,
    at: Micros,
    /// The server takes a client that has yet to subscribe for dead.
    is_subscribed: bool,
}

#[derive(Default)]
struct Token {
    /// The world's serial number when it was first sent. Calls with a lower id were there by then.
    made: u64,
    is_granted: bool,
    /// Its hold may pass on for as long as no other client wants the lock.
    lingers: bool,
    /// The least demand that its client was told of.
    demand: Option<Demand>,
    /// The time and the world's serial number when it got its first guard.
    turn_began: Option<(Micros, u64)>,
}

/// What the server does.
impl World {
    /// To be called before the server runs a batch.
    pub fn note_expiries(&mut self) {
        for entry in &mut self.checker.order.queue {
            entry.has_met_expiry |= !self.servers[0].has_key_at(entry.lock, self.now);
        }
    }

    /// Follows the queue through one batch, and checks its grants.
    pub fn check_service(&mut self, requests: &[Request], outcomes: &[Outcome], sent: &[Notice]) {
        if self.plan.has(Feature::Quorum) {
            return;
        }
        let (mut granted, mut left) = (Vec::new(), Vec::new());
        for (request, outcome) in requests.iter().zip(outcomes) {
            let lock = lock_of(&request.key);
            match (&request.op, outcome) {
                (Op::Acquire { token, mode, .. }, Ok(Reply::Busy(busy))) if busy.place > 0 => {
                    self.enqueue(token_id(token), lock, *mode, busy.place)
                }
                (Op::Acquire { token, mode, wait, .. }, Ok(Reply::Granted(..))) => {
                    let place = if let Wait::Again { place } = *wait { place } else { 0 };
                    let kept = self.checker.order.places.get(&(lock, place));
                    granted.push((token_id(token), lock, Some(*mode), kept.map(|it| it.serial)));
                }
                (Op::Release { token, .. }, _) => {
                    left.extend(self.checker.order.dequeue(token_id(token)))
                }
                _ => {}
            }
        }
        let hand_overs = sent.iter().filter(|it| matches!(it.news, News::HandedOver { .. }));
        granted.extend(hand_overs.map(|it| (token_id(&it.token), lock_of(&it.key), None, None)));

        let order = &mut self.checker.order;
        order.queue.retain(|entry| self.now < entry.asked + LAPSE);
        let mut grants = Vec::new();
        for (token, lock, mode, serial) in granted {
            // One release of a batch may hand the lock to a token that the next one releases.
            let entry = order.dequeue(token);
            let entry = entry.as_ref().or(left.iter().find(|it| it.token == token));
            let entry = entry.map(|it| (Some(it.mode), Some(it.arrival.serial)));
            let (mode, serial) = entry.unwrap_or((mode, serial));
            if !std::mem::replace(&mut order.token(token).is_granted, true) {
                grants.push((token, lock, mode, serial.unwrap_or(u64::MAX)));
            }
        }
        for (token, lock, mode, serial) in grants {
            self.check_grant(token, lock, mode == Some(Mode::Read), serial);
        }
    }

    fn enqueue(&mut self, token: TokenId, lock: usize, mode: Mode, place: u64) {
        let (serial, now) = (self.serial(), self.now);
        let is_subscribed = self.servers[0].is_listening(&self.clients[token.0].id);
        let order = &mut self.checker.order;
        let first = order.places.entry((lock, place));
        let first = *first.or_insert(Arrival { serial, at: now, is_subscribed });
        let old = order.dequeue(token).map(|old| (old.arrival, old.joined));
        let (arrival, joined) = old.unwrap_or((first, now));
        let has_met_expiry = false;
        order.queue.push(Entry { token, lock, mode, arrival, joined, asked: now, has_met_expiry });
    }

    /// Checks a grant to the waiter whose arrival has this serial number.
    fn check_grant(&self, token: TokenId, lock: usize, is_read: bool, serial: u64) {
        // A lock and a semaphore of one name have a queue each, and hand nothing to each other.
        if self.plan.has(Feature::Permits) && self.plan.shares_name && lock == 0 {
            return;
        }
        let waiters = || self.checker.order.queue.iter().filter(|entry| entry.lock == lock);
        let keeps_place = |entry: &Entry| {
            entry.arrival.is_subscribed
                && entry.arrival.at >= self.checker.disturbed_until
                && entry.joined < self.now
                && !entry.has_met_expiry
        };
        if let Some(passed) = waiters().find(|it| it.arrival.serial < serial && keeps_place(it)) {
            panic!("a client passes an earlier one: {token:?} before {:?}", passed.token);
        }
        let head = waiters().min_by_key(|entry| entry.arrival.serial);
        if let Some(head) = head.filter(|_| is_read && waiters().all(keeps_place)) {
            assert!(head.mode != Mode::Read, "a reader at the head is left out: {:?}", head.token);
        }
    }
}

/// What the clients do.
impl World {
    pub fn note_asked(&mut self, token: TokenId, lingers: bool) {
        let made = self.serial();
        self.checker.order.tokens.entry(token).or_insert(Token {
            made,
            lingers,
            ..Token::default()
        });
    }

    /// Takes note of what a client hears in answer to an acquire.
    pub fn note_reply(&mut self, token: TokenId, lock: usize, reply: &Reply) {
        let order = &mut self.checker.order;
        match *reply {
            Reply::Granted(_, demand, _) => order.token(token).hears_of(demand),
            Reply::Busy(busy) if busy.place > 0 => order.known_queued.push((token, lock)),
            _ => {}
        }
    }

    pub fn note_message(&mut self, notice: &Notice) {
        let token = self.checker.order.token(token_id(&notice.token));
        match notice.news {
            News::HandedOver { demand, .. } => token.hears_of(demand),
            News::Recalled => token.lingers = false,
            News::AskAgain | News::Unconfirmed => {}
        }
    }

    /// Checks that a client in which no task waits for a lock has withdrawn from its queue.
    pub fn check_withdrawal(&mut self, client: usize, lock: usize) {
        let checker = &mut self.checker;
        let is_waiting = |call: &Call| call.is_waiting_for(client, lock);
        if self.now < checker.disturbed_until || checker.calls.values().any(is_waiting) {
            return;
        }
        let known = &mut checker.order.known_queued;
        for (token, _) in known.extract_if(.., |it| (it.0.0, it.1) == (client, lock)) {
            let is_over = checker.given_up.contains(&token)
                || checker.order.tokens.get(&token).is_some_and(|it| it.demand.is_some());
            assert!(is_over, "a wait that has ended stays in the queue: {token:?}");
        }
    }

    /// Checks a new guard that waited in its client's queue, and so is neither nested nor resumed.
    pub fn check_admission(&mut self, id: u64) {
        let (serial, call) = (self.serial(), &self.checker.calls[&id]);
        let token = self.checker.order.token(call.token.unwrap());
        let (turn_began, made) = (token.turn_began, token.made);
        token.turn_began.get_or_insert((self.now, serial));
        let calls = self.checker.calls.iter();
        let mut waiting = calls.filter(|(_, it)| it.is_waiting_for(call.client, call.lock));

        // Readers at the head ask together, and enter as their answers come.
        let mut earlier = waiting.clone().take_while(|&(&other, _)| other < id);
        if let Some((other, _)) = earlier.find(|(_, other)| !other.can_share_with(call)) {
            panic!("a task passes an earlier one of its client: guard {id} before {other}");
        }
        if let Some((&next, head)) = waiting.next().filter(|_| call.hold.mode == Mode::Read) {
            // It may have come in with a later task of its owner, which the hold was asked for.
            let is_sibling = |(&other, it): (&u64, &Call)| other > id && it.nests_with(call);
            let is_left_out = turn_began.is_none()
                && next < made
                && head.hold == call.hold
                && !self.checker.calls.iter().any(is_sibling);
            assert!(!is_left_out, "a reader at the head of its client is left out: guard {next}");
        }
        if let Some((began, serial)) = turn_began {
            self.check_turn(id, self.now - began, id < serial);
        }
    }

    /// Checks a guard that got a hold of this age from another task of its client.
    fn check_turn(&self, id: u64, age: Micros, was_waiting: bool) {
        let call = &self.checker.calls[&id];
        let token = &self.checker.order.tokens[&call.token.unwrap()];
        let turn = match self.clients[call.client].table.cx.config.turn {
            Some(turn) => turn.as_micros() as Micros,
            None if was_waiting && let Some(Demand::Timed(millis)) = token.demand => {
                Micros::from(millis.0) * 1000
            }
            None if was_waiting && token.demand != Some(Demand::Hurried) => LONGEST_TURN,
            None => OPEN_TURN,
        };
        // The client's clock may be 1 % slow.
        let is_in_turn = age.saturating_sub(1) * 99 / 100 <= turn;
        assert!(is_in_turn || token.lingers, "a turn is too long: guard {id}, after {age} µs");
    }
}

impl Order {
    fn dequeue(&mut self, token: TokenId) -> Option<Entry> {
        Some(self.queue.swap_remove(self.queue.iter().position(|it| it.token == token)?))
    }

    fn token(&mut self, token: TokenId) -> &mut Token {
        self.tokens.entry(token).or_default()
    }
}

impl Token {
    fn hears_of(&mut self, demand: Demand) {
        self.demand = Some(self.demand.map_or(demand, |known| known.min(demand)));
    }
}
