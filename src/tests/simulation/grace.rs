//! The invariants of the grace, which the checker times by itself from the faults and the traffic.

use ahash::AHashMap;

use super::excuses::Excuse;
use super::plan::{MILLI, Micros, SECOND};
use super::process::{TokenId, lock_of, token_id};
use super::world::World;
use crate::protocol::grace::DEFAULT_GRACE;
use crate::protocol::reply::{News, Notice, Outcome, Reply};
use crate::protocol::request::{Op, Request, Transfer};

pub const GRACE: Micros = DEFAULT_GRACE.as_micros() as Micros;

/// A client that no fault hinders needs no more to find a change and to reclaim: it looks twice a
/// second, and once more 200 ms later to begin a grace after a step of the server's clock.
const TIME_TO_RECLAIM: Micros = 900 * MILLI;

/// A stretch of true time.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: Micros,
    pub until: Micros,
}

#[derive(Default)]
pub struct Graces {
    servers: AHashMap<usize, ServerGraces>,
    /// When each client was paused or cut off, or a packet of its own was lost or late.
    hindered: AHashMap<usize, Vec<Span>>,
    /// When a server last granted, renewed or moved each hold.
    confirmed: AHashMap<TokenId, Micros>,
}

#[derive(Default)]
struct ServerGraces {
    /// It may have lost data, and no client has reached it since.
    is_due: bool,
    /// The least that each grace lasts, but for those that another cut short.
    kept: Vec<Span>,
    outages: Vec<Span>,
}

impl Graces {
    pub fn note_hindrance(&mut self, client: usize, span: Span) {
        self.hindered.entry(client).or_default().push(span);
    }

    pub fn note_outage(&mut self, server: usize, span: Span) {
        self.servers.entry(server).or_default().outages.push(span);
    }

    /// Takes note of an event that calls for a grace.
    pub fn note_change(&mut self, server: usize, now: Micros) {
        let server = self.servers.entry(server).or_default();
        server.kept.pop_if(|last| now < last.until);
        server.is_due = true;
    }

    pub fn note_step_forward(&mut self, server: usize, length: Micros, now: Micros) {
        let kept = &mut self.servers.entry(server).or_default().kept;
        if let Some(last) = kept.last_mut().filter(|last| now < last.until) {
            last.until = last.until.saturating_sub(length).max(now);
        }
    }

    fn hindrances(&self, client: usize) -> impl Iterator<Item = &Span> + Clone {
        self.hindered.get(&client).into_iter().flatten()
    }

    fn outages(&self, server: usize) -> impl Iterator<Item = &Span> + Clone {
        self.servers.get(&server).into_iter().flat_map(|it| &it.outages)
    }
}

impl World {
    /// To be called when a client's request or look reaches a server.
    pub fn note_contact(&mut self, server: usize) {
        if let Some(server) = self.checker.graces.servers.get_mut(&server).filter(|it| it.is_due) {
            server.is_due = false;
            server.kept.push(Span { from: self.now, until: self.now + GRACE });
            self.totals.graces += 1;
        }
    }

    /// Checks that a batch got nothing in a grace, and notes what the server confirmed.
    pub fn check_grace(
        &mut self,
        server: usize,
        requests: &[Request],
        outcomes: &[Outcome],
        sent: &[Notice],
    ) {
        let answers = requests.iter().zip(outcomes).filter_map(|(request, outcome)| {
            Some(match (&request.op, outcome.as_ref().ok()?) {
                (Op::Acquire { token, .. }, &Reply::Granted(fence, ..)) => (token, Some(fence)),
                (Op::Convert { grant, .. }, &Reply::Granted(fence, ..)) => {
                    (&grant.token, Some(fence))
                }
                (Op::Transfer { to, purpose, .. }, Reply::Confirmed(_)) => {
                    (to, (*purpose == Transfer::Resume).then_some(0))
                }
                (
                    Op::Renew { grant, .. } | Op::Reclaim { grant, .. },
                    Reply::Confirmed(_) | Reply::Recalled(_),
                ) => (&grant.token, None),
                _ => return None,
            })
        });
        let hand_overs = sent.iter().filter_map(|notice| match notice.news {
            News::HandedOver { fence, .. } => Some((&notice.token, Some(fence))),
            _ => None,
        });
        let graces = &mut self.checker.graces;
        let last = graces.servers.get(&server).and_then(|it| it.kept.last());
        let is_in_grace = last.is_some_and(|last| self.now < last.until);
        for (token, granted) in answers.chain(hand_overs) {
            let token = token_id(token);
            graces.confirmed.insert(token, self.now);
            if let Some(fence) = granted {
                assert!(!is_in_grace, "a lock is granted in a grace: {token:?}");
                self.servers[server].note_grant(fence, self.now);
            }
        }
    }

    /// Serves a batch of reclaims with `serve`, and checks each hold that it writes back.
    pub fn watch_reclaims(
        &mut self,
        server: usize,
        requests: &[Request],
        serve: impl FnOnce(&mut Self) -> (Vec<Outcome>, Vec<Notice>),
    ) -> (Vec<Outcome>, Vec<Notice>) {
        let before = self.snapshots(server);
        let (outcomes, messages) = serve(self);
        for (request, outcome) in requests.iter().zip(&outcomes) {
            let (Op::Reclaim { grant, .. }, Ok(Reply::Confirmed(_))) = (&request.op, outcome)
            else {
                continue;
            };
            let (seen, token) = (&before[lock_of(&request.key)], token_id(&grant.token));
            let was_there = seen.holds.iter().any(|hold| hold.token == grant.token);
            self.note_reclaim(token, server, was_there);
            if was_there {
                continue;
            }
            self.totals.reclaims += 1;
            let is_in_grace = self.servers[server].is_in_grace(self.now);
            assert!(is_in_grace, "a hold is reclaimed outside a grace: {token:?}");
            // A fence is a time only while the clock has not stepped back. A token that is still in
            // the queue shows that the data is from before its grant.
            let is_ordered = self.servers.len() == 1
                && self.checker.stepped_back == 0
                && !self.servers[server].has_queued(lock_of(&request.key), &grant.token, self.now);
            let is_outdated =
                self.servers[server].granted_at() > self.checker.graces.confirmed[&token];
            assert!(
                !(is_ordered && is_outdated),
                "a hold is reclaimed past a later grant: {token:?}"
            );
        }
        self.note_displaced(server, &before);
        (outcomes, messages)
    }

    /// Whether a grace that began after `since` is over, and faults kept the client from using it.
    pub fn has_missed_grace(&self, client: usize, server: usize, since: Micros) -> bool {
        let kept = self.checker.graces.servers.get(&server).into_iter().flat_map(|it| &it.kept);
        let mut over = kept.filter(|grace| grace.from >= since && grace.until <= self.now);
        over.any(|grace| !self.had_time_to_reclaim(client, server, *grace))
    }

    pub fn had_time_to_reclaim(&self, client: usize, server: usize, within: Span) -> bool {
        let graces = &self.checker.graces;
        let spans = graces.hindrances(client).chain(graces.outages(server));
        let starts = spans.clone().map(|span| span.until).chain([within.from]);
        starts.filter(|&from| from >= within.from).any(|from| {
            let until = from + TIME_TO_RECLAIM + 8 * self.plan.latency;
            until <= within.until && spans.clone().all(|it| it.until <= from || it.from > until)
        })
    }

    /// Checks that a renewed hold ran out only because its renewals could not get through.
    pub fn check_expiry(&mut self, id: u64) {
        let (call, graces) = (&self.checker.calls[&id], &self.checker.graces);
        let lease = call.hold.options.lease.as_micros() as Micros;
        // A hold that another guard made may have a longer lease, and a failure a pause after it.
        let longest = self.plan.leases.iter().max().unwrap().as_micros() as Micros;
        let since = self.now.saturating_sub(2 * longest + 2 * SECOND);
        let outages = (0..self.servers.len()).flat_map(|server| graces.outages(server));
        let down = outages.filter(|it| it.until > since);
        let down: Micros = down.map(|it| it.until - it.from + 6 * self.plan.latency).sum();
        let was_hindered = graces.hindrances(call.client).any(|it| it.until > since);
        if !was_hindered && down <= lease / 4 {
            let excuse = self.excuse_of(id);
            self.excuse(excuse, id, "a connected holder's lease runs out");
        }
    }

    /// Checks that the server had cause to deny a hold.
    pub fn check_removal(&mut self, id: u64) {
        let call = &self.checker.calls[&id];
        let is_unsure = call.is_converting && self.now < self.checker.disturbed_until;
        let members = call.group.iter().filter(|it| self.checker.calls.contains_key(it));
        let excuse = [&id].into_iter().chain(members).find_map(|&it| self.excuse_of(it));
        let excuse = excuse.or(is_unsure.then_some(Excuse::UnansweredConversion));
        let excuse =
            excuse.or_else(|| self.has_unsure_commands(id).then_some(Excuse::UnsureCommands));
        self.excuse(excuse, id, "a connected holder loses its hold");
    }

    fn excuse(&mut self, excuse: Option<Excuse>, id: u64, complaint: &str) {
        let excuse = excuse.unwrap_or_else(|| panic!("{complaint}: guard {id}"));
        self.totals.excused.losses.add(excuse);
    }
}
