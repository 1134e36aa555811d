//! Carries requests, answers and messages, in place of the library's dispatcher and connections.
//!
//! Each packet takes a random time, so packets overtake each other even in a calm run.

use std::rc::Rc;

use super::plan::{Fault, MILLI, Micros, SECOND, up_to};
use super::process::{RESPONSE_TIMEOUT, lock_of, token_id};
use super::server::needs_subscription;
use super::world::{ClientEvent, Event, World, trace};
use crate::backend::quorum::tally::Votes;
use crate::error::Error;
use crate::protocol::fence::ANY_FENCE;
use crate::protocol::reply::{Failure, Notice, Outcome, Reply, took_effect};
use crate::protocol::request::{Op, Request};

const TIMEOUT: Micros = RESPONSE_TIMEOUT.as_micros() as Micros;
const QUORUM_GRACE: Micros = 50 * MILLI;
const LONGEST_DELAY: Micros = 6 * SECOND;

/// Requests of one kind on their way to one server.
#[derive(Clone)]
pub struct Batch {
    client: usize,
    server: usize,
    is_subscribed: bool,
    requests: Rc<[Request]>,
}

/// A batch that waits for the answers of the servers, of which there may be just one.
pub struct Vote {
    pub client: usize,
    requests: Rc<[Request]>,
    ballots: Vec<Option<Vec<Outcome>>>,
    is_decided: bool,
    /// If this writes a quorum's fence back: the acquire that drew it, and its grant.
    confirms: Option<(Request, Reply)>,
}

impl World {
    pub fn send(&mut self, client: usize, mut requests: Vec<Request>) {
        for request in &requests {
            trace!(
                self,
                "client {client} sends {} {:?} to {}", request.id, request.op, request.key
            );
            self.note_sent(request);
        }
        requests.sort_by_key(|request| request.op.kind());
        for batch in requests.chunk_by(|a, b| a.op.kind() == b.op.kind()) {
            self.start_vote(client, batch.into(), None);
        }
    }

    pub fn serve(&mut self, batch: Batch, vote: Option<u64>) {
        let Batch { client, server, is_subscribed, ref requests } = batch;
        if !self.can_reach(client, server) {
            return self.fail(&batch, vote, self.now < self.servers[server].down_until);
        }
        let id = &self.clients[client].id;
        let (outcomes, messages) =
            self.servers[server].serve(id, is_subscribed, requests, self.now);
        for (request, outcome) in requests.iter().zip(&outcomes) {
            trace!(self, "server {server} answers {} of client {client}: {outcome:?}", request.id);
            self.note_served(request, outcome);
        }
        messages.into_iter().for_each(|notice| self.publish(notice));
        let (Some(vote), lock) = (vote, lock_of(&requests[0].key)) else { return };
        if self.strikes_packet(Fault::ReplyLost, client, lock) {
            return self.fail(&batch, Some(vote), false);
        }
        let delay = self.delay(Fault::ReplyLate, client, lock).min(TIMEOUT);
        self.tell(client, delay, ClientEvent::Answer { vote, server, outcomes });
    }

    /// Takes one server's answer, as `Quorum::vote` does.
    pub fn count(&mut self, id: u64, server: usize, outcomes: Vec<Outcome>) {
        let vote = self.votes.get_mut(&id).unwrap();
        let client = vote.client;
        let late_outcomes = vote.is_decided.then(|| outcomes.clone());
        vote.ballots[server] = Some(outcomes);
        let is_complete = vote.ballots.iter().all(Option::is_some);
        let is_settled =
            |(nth, it): (usize, &Request)| Votes::on(nth, &vote.ballots).is_decided(&it.op);
        let good = vote.ballots.iter().flatten().filter(|it| it.iter().any(Result::is_ok)).count();
        if let Some(outcomes) = late_outcomes {
            for (request, outcome) in vote.requests.clone().iter().zip(&outcomes) {
                if let (Op::Acquire { token, .. }, true) = (&request.op, took_effect(outcome)) {
                    self.apply(client, lock_of(&request.key), |lock, cx| lock.disown(token, cx));
                }
            }
        } else if is_complete || vote.requests.iter().enumerate().all(is_settled) {
            self.decide(id);
        } else if good > vote.ballots.len() / 2 {
            self.tell(client, QUORUM_GRACE, ClientEvent::GraceEnds { vote: id });
        }
        if is_complete {
            self.votes.remove(&id);
        }
    }

    /// Gives the client its outcomes. On a quorum, a grant first has its fence written back.
    pub fn decide(&mut self, id: u64) {
        let Some(vote) = self.votes.get_mut(&id).filter(|vote| !vote.is_decided) else { return };
        vote.is_decided = true;
        let (client, is_quorum) = (vote.client, vote.ballots.len() > 1);
        let (requests, mut confirms) = (vote.requests.clone(), vote.confirms.take());
        let outcomes = match &mut vote.ballots[..] {
            [Some(only)] => std::mem::take(only),
            ballots => {
                let tally = |(nth, it): (usize, &Request)| Votes::on(nth, ballots).outcome(&it.op);
                requests.iter().enumerate().map(tally).collect()
            }
        };
        for (request, outcome) in requests.iter().cloned().zip(outcomes) {
            let (request, outcome) = match (confirms.take(), &request.op, outcome) {
                (Some((acquire, grant)), _, Ok(Reply::Done(true))) => (acquire, Ok(grant)),
                (Some((acquire, _)), ..) => (acquire, Err(Error::silence().into())),
                (_, Op::Acquire { token, .. }, Ok(grant @ Reply::Granted(fence, _)))
                    if is_quorum =>
                {
                    let op = Op::RaiseFence { token: token.clone(), fence };
                    let write_back = Request { op, ..request.clone() };
                    self.start_vote(client, [write_back].into(), Some((request, grant)));
                    continue;
                }
                (_, _, outcome) => (request, outcome),
            };
            self.note_answered(&request, &outcome);
            self.apply(client, lock_of(&request.key), |lock, cx| {
                lock.answered(&request, outcome, cx)
            });
        }
    }

    fn start_vote(
        &mut self,
        client: usize,
        requests: Rc<[Request]>,
        confirms: Option<(Request, Reply)>,
    ) {
        let (id, mut sent) = (self.serial(), requests.clone());
        if self.servers.len() > 1 {
            for request in Rc::make_mut(&mut sent) {
                if let Op::Renew { grant, .. } | Op::Transfer { grant, .. } = &mut request.op {
                    grant.fence = ANY_FENCE;
                }
            }
        }
        for server in 0..self.servers.len() {
            if sent.iter().any(needs_subscription) && self.can_reach(client, server) {
                self.servers[server].set_listening(&self.clients[client].id, true);
            }
            let is_subscribed = self.servers[server].is_listening(&self.clients[client].id);
            self.carry(Batch { client, server, is_subscribed, requests: sent.clone() }, id);
        }
        let ballots = vec![None; self.servers.len()];
        self.votes.insert(id, Vote { client, requests, ballots, is_decided: false, confirms });
    }

    fn carry(&mut self, batch: Batch, vote: u64) {
        let (client, lock) = (batch.client, lock_of(&batch.requests[0].key));
        if self.strikes_packet(Fault::RequestLost, client, lock) {
            return self.fail(&batch, Some(vote), false);
        }
        if self.strikes_packet(Fault::RequestRepeated, client, lock) {
            let delay = up_to(&mut self.rng, LONGEST_DELAY);
            self.schedule(delay, Event::Request { batch: batch.clone(), vote: None });
        }
        // A request can still run after its client has stopped waiting for the answer.
        let delay = self.delay(Fault::RequestLate, client, lock);
        if delay >= TIMEOUT {
            self.fail(&batch, Some(vote), false);
        }
        self.schedule(delay, Event::Request { batch, vote: (delay < TIMEOUT).then_some(vote) });
    }

    pub fn publish(&mut self, notice: Notice) {
        let (client, lock) = (token_id(&notice.token).0, lock_of(&notice.key));
        if self.strikes_packet(Fault::MessageRepeated, client, lock) {
            let delay = up_to(&mut self.rng, LONGEST_DELAY);
            self.tell(client, delay, ClientEvent::Message(notice.clone()));
        }
        if !self.strikes_packet(Fault::MessageLost, client, lock) {
            let delay = self.delay(Fault::MessageLate, client, lock);
            self.tell(client, delay, ClientEvent::Message(notice));
        }
    }

    /// Ends a batch with no answer: it is refused, or its connection is reset, or it times out.
    fn fail(&mut self, batch: &Batch, vote: Option<u64>, is_refused: bool) {
        let Some(vote) = vote else { return };
        let delay = if is_refused || self.rng.bool() { self.plan.latency } else { TIMEOUT };
        let failure = Failure { error: Error::silence(), may_have_run: !is_refused };
        let (server, outcomes) = (batch.server, vec![Err(failure); batch.requests.len()]);
        self.tell(batch.client, delay, ClientEvent::Answer { vote, server, outcomes });
    }

    fn delay(&mut self, lateness: Fault, client: usize, lock: usize) -> Micros {
        let usual = self.rng.u64(self.plan.latency / 4..=self.plan.latency);
        let is_late = self.strikes_packet(lateness, client, lock);
        usual + if is_late { up_to(&mut self.rng, LONGEST_DELAY) } else { 0 }
    }

    fn can_reach(&self, client: usize, server: usize) -> bool {
        let cut_until = self.cuts.get(&(client, server)).copied().unwrap_or(0);
        self.now >= cut_until.max(self.servers[server].down_until)
    }
}
