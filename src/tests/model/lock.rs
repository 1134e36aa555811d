//! A model of one lock on a server.

use std::time::{Duration, Instant};

use crate::protocol::fence::ServerFence;
use crate::protocol::reply::{Busy, Demand, News, Notice, Reply};
use crate::protocol::request::{Grant, Mode, Op, Request, Transfer, Wait};
use crate::protocol::token::HolderToken;

const LAPSE: Duration = Duration::from_millis(2500);
const RESERVATION: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Entry {
    pub request: Request,
    pub token: HolderToken,
    pub mode: Mode,
    lease: Duration,
    place: u64,
    pub refreshed: Instant,
}

#[derive(Debug, Default)]
pub struct Lock {
    /// The mode and fence that all holders share.
    pub hold: Option<(Mode, ServerFence)>,
    /// With the expiry of each.
    pub holders: Vec<(HolderToken, Instant)>,
    pub marked: bool,
    pub queue: Vec<Entry>,
    pub is_in_grace: bool,
    /// Whether it has drawn a fence since it was last emptied.
    remembers_grant: bool,
    /// Numbers both fences and places.
    counter: u64,
    /// Hand-overs that the test has yet to deliver.
    pub notices: Vec<Notice>,
}

impl Lock {
    pub fn serve(&mut self, request: &Request, now: Instant) -> Reply {
        self.expire(|_, expiry| expiry < now);
        match &request.op {
            Op::Acquire { .. }
            | Op::Convert { .. }
            | Op::Transfer { purpose: Transfer::Resume, .. }
            | Op::ForceUnlock { .. }
                if self.is_in_grace =>
            {
                Reply::Recovering(Duration::ZERO)
            }
            Op::Reclaim { grant, lease, confirmed, .. } => {
                done_if(self.reclaim(grant, *confirmed > 0, now + *lease))
            }
            Op::Acquire { token, mode, lease, wait, .. } => {
                self.acquire(request, token, *mode, *lease, *wait, now)
            }
            Op::Release { token, .. } => {
                let (held, was_marked) = (self.holds(token), self.marked);
                self.expire(|holder, _| holder == token);
                if was_marked || !held {
                    self.queue.retain(|entry| entry.token != *token);
                    self.hand_over(None, now);
                }
                done_if(held)
            }
            Op::Renew { grant, lease, .. } => {
                done_if(self.stands(grant) && self.prolong(&grant.token, now + *lease))
            }
            Op::Convert { grant, to } => match self.hold.filter(|_| self.holds(&grant.token)) {
                Some((_, fence)) if fence == grant.fence && self.holders.len() > 1 => {
                    Reply::Busy(Busy::default())
                }
                Some((_, fence)) if fence == grant.fence => {
                    let fence = self.next_fence();
                    self.hold = Some((*to, fence));
                    self.hand_over(None, now);
                    Reply::Granted(fence, self.demand(), 0)
                }
                Some((mode, fence)) if mode == *to => Reply::Granted(fence, self.demand(), 0),
                _ => Reply::NotHeld,
            },
            Op::Transfer { grant, to, lease, purpose, .. } => {
                let grant = Grant { mode: Mode::Write, ..grant.clone() };
                if self.stands(&grant) {
                    let is_exact = matches!(purpose, Transfer::Park | Transfer::Resume);
                    let expiry = if is_exact { now + *lease } else { self.holders[0].1 };
                    self.holders[0] = (to.clone(), expiry);
                }
                let is_moved = self.stands(&Grant { token: to.clone(), ..grant });
                done_if(is_moved && (*purpose == Transfer::Park || self.prolong(to, now + *lease)))
            }
            Op::ForceUnlock { .. } => {
                self.expire(|_, _| true);
                self.hand_over(None, now);
                Reply::Done
            }
            Op::Describe { token, .. } => done_if(self.holds(token)),
            other => unreachable!("{other:?} is not modelled"),
        }
    }

    fn acquire(
        &mut self,
        request: &Request,
        token: &HolderToken,
        mode: Mode,
        lease: Duration,
        wait: Wait,
        now: Instant,
    ) -> Reply {
        let mut place = if let Wait::Again { place } = wait { place } else { 0 };
        if !self.holds(token) {
            if wait == Wait::No && self.marked && self.has_room(mode) {
                self.hand_over(None, now);
            }
            if place == 0 && self.has_room(mode) && !self.marked {
                self.grant(token, mode, now + lease);
            } else if wait != Wait::No {
                let old = self.queue.extract_if(.., |entry| entry.token == *token).last();
                if place == 0 {
                    place = old.map_or_else(|| self.next(), |old| old.place);
                }
                self.queue.push(Entry {
                    request: request.clone(),
                    token: token.clone(),
                    mode,
                    lease,
                    place,
                    refreshed: now,
                });
                self.queue.sort_by_key(|entry| entry.place);
                self.hand_over(Some(token), now);
            }
        }
        match (self.prolong(token, now + lease), self.hold) {
            (true, Some((_, fence))) => Reply::Granted(fence, self.demand(), 0),
            _ => {
                let first_expiry = self
                    .holders
                    .iter()
                    .map(|(_, expiry)| *expiry - now + Duration::from_millis(1))
                    .min();
                Reply::Busy(Busy { ask_in: first_expiry, place, ..Busy::default() })
            }
        }
    }

    /// A hold that `is_recent` was confirmed after every grant, and any other before them all.
    fn reclaim(&mut self, grant: &Grant, is_recent: bool, expiry: Instant) -> bool {
        let Grant { token, fence, mode } = grant;
        if !self.stands(grant) {
            let is_queued = self.queue.iter().any(|entry| entry.token == *token);
            let may_have_forgotten = is_recent || !self.remembers_grant || is_queued;
            if !self.is_in_grace || !may_have_forgotten || self.hold.is_some_and(|it| it.1 > *fence)
            {
                return false;
            }
            if *mode == Mode::Write || self.hold != Some((*mode, *fence)) {
                self.expire(|_, _| true);
            }
            self.hold = Some((*mode, *fence));
        }
        self.grant(token, *mode, expiry);
        true
    }

    /// Loses all that the server has. The test's own numbering goes on, as the server's clock does.
    pub fn flush(&mut self) {
        let (counter, notices) = (self.counter, std::mem::take(&mut self.notices));
        *self = Self { is_in_grace: true, counter, notices, ..Self::default() };
    }

    fn hand_over(&mut self, caller: Option<&HolderToken>, now: Instant) {
        while self.has_room(Mode::Read) {
            let is_live = |entry: &Entry| now - entry.refreshed <= LAPSE;
            let lapsed = self.queue.iter().position(is_live).unwrap_or(self.queue.len());
            self.queue.drain(..lapsed);
            if self.is_in_grace
                || !self.queue.first().is_some_and(|first| self.has_room(first.mode))
            {
                break;
            }
            let Entry { request, token, mode, lease, refreshed, .. } = self.queue.remove(0);
            let fence = self.grant(&token, mode, (now + lease).min(refreshed + RESERVATION));
            if caller != Some(&token) {
                let news = News::HandedOver { request: request.id, fence, demand: self.demand() };
                self.notices.push(Notice { key: request.key, token, news });
            }
        }
        self.marked = self.hold.is_some() && !self.queue.is_empty();
    }

    fn grant(&mut self, token: &HolderToken, mode: Mode, expiry: Instant) -> ServerFence {
        let fence = self.hold.map_or_else(|| self.next_fence(), |(_, fence)| fence);
        self.hold = Some((mode, fence));
        if !self.prolong(token, expiry) {
            self.holders.push((token.clone(), expiry));
        }
        fence
    }

    pub fn expire(&mut self, is_over: impl Fn(&HolderToken, Instant) -> bool) {
        self.holders.retain(|(token, expiry)| !is_over(token, *expiry));
        if self.holders.is_empty() {
            (self.hold, self.marked) = (None, false);
        }
    }

    fn prolong(&mut self, token: &HolderToken, until: Instant) -> bool {
        let holder = self.holders.iter_mut().find(|(holder, _)| holder == token);
        holder.map(|(_, expiry)| *expiry = until.max(*expiry)).is_some()
    }

    pub fn holds(&self, token: &HolderToken) -> bool {
        self.holders.iter().any(|(holder, _)| holder == token)
    }

    fn stands(&self, grant: &Grant) -> bool {
        self.hold == Some((grant.mode, grant.fence)) && self.holds(&grant.token)
    }

    fn has_room(&self, mode: Mode) -> bool {
        self.hold.is_none_or(|(held, _)| !excludes(held, mode))
    }

    fn demand(&self) -> Demand {
        if self.queue.is_empty() { Demand::None } else { Demand::Patient }
    }

    fn next_fence(&mut self) -> ServerFence {
        self.remembers_grant = true;
        self.next()
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

fn excludes(one: Mode, other: Mode) -> bool {
    one == Mode::Write || other == Mode::Write
}

fn done_if(is_held: bool) -> Reply {
    if is_held { Reply::Done } else { Reply::NotHeld }
}
