//! Carries requests, answers and messages, in place of the library's dispatcher and connections.
//!
//! Each packet takes a random time, so packets overtake each other even in a calm run.

use std::rc::Rc;

use super::plan::{Fault, Micros, SECOND, up_to};
use super::process::{RESPONSE_TIMEOUT, lock_of, token_id};
use super::server::needs_subscription;
use super::world::{ClientEvent, Event, World, trace};
use crate::backend::look_schedule::LOOK_INTERVAL;
use crate::backend::quorum::vote::{Decision, Patience, Vote};
use crate::error::Error;
use crate::protocol::grace::Gate;
use crate::protocol::reply::{Failure, Notice, Outcome};
use crate::protocol::request::{Kind, Request};

pub const TIMEOUT: Micros = RESPONSE_TIMEOUT.as_micros() as Micros;
const LONGEST_DELAY: Micros = 6 * SECOND;

/// Requests of one kind on their way to one server.
#[derive(Clone)]
pub struct Batch {
    pub client: usize,
    pub server: usize,
    /// The run of the server that its connection leads to.
    pub run: u64,
    pub gate: Gate,
    pub requests: Rc<[Request]>,
    is_subscribed: bool,
}

/// A batch that waits for the answers of the servers, of which there may be just one.
pub struct Round {
    pub client: usize,
    requests: Rc<[Request]>,
    /// Only a quorum votes.
    vote: Option<Rc<Vote>>,
    ballots: Vec<Option<Vec<Outcome>>>,
    is_closed: bool,
}

impl Round {
    fn answers(&self) -> usize {
        self.ballots.iter().flatten().count()
    }
}

impl World {
    pub fn send(&mut self, client: usize, mut requests: Vec<Request>) {
        for request in &requests {
            trace!(
                self,
                "client {client} sends {} {:?} to {}", request.id.0, request.op, request.key
            );
            self.note_sent(request);
        }
        requests.sort_by_key(|request| request.op.kind());
        for batch in requests.chunk_by(|a, b| a.op.kind() == b.op.kind()) {
            let vote = (self.servers.len() > 1).then(|| Vote::new(batch));
            self.start_round(client, batch.into(), vote);
        }
    }

    pub fn serve(&mut self, batch: Batch, round: Option<u64>) {
        let Batch { client, server, run, gate, is_subscribed, ref requests } = batch;
        if !self.can_reach(client, server) || run != self.servers[server].run {
            return self.fail(&batch, round, self.can_be_refused(server, run));
        }
        self.note_expiries();
        self.note_contact(server);
        let serve = |world: &mut Self| {
            let id = &world.clients[client].id;
            world.servers[server].serve(id, is_subscribed, gate, requests, world.now)
        };
        let (outcomes, messages) = match requests[0].op.kind() {
            Kind::Reclaim => self.watch_reclaims(server, requests, serve),
            Kind::Execute => self.watch_commands(requests, serve),
            _ => serve(self),
        };
        for (request, outcome) in requests.iter().zip(&outcomes) {
            trace!(
                self,
                "server {server} answers {} of client {client}: {outcome:?}", request.id.0
            );
            self.note_served(request, outcome);
        }
        self.check_grace(server, requests, &outcomes, &messages);
        self.check_service(requests, &outcomes, &messages);
        messages.into_iter().for_each(|notice| self.publish(notice));
        let (Some(round), lock) = (round, Some(lock_of(&requests[0].key))) else { return };
        if self.strikes_packet(Fault::ReplyLost, client, lock) {
            return self.fail(&batch, Some(round), false);
        }
        let delay = self.delay(Fault::ReplyLate, client, lock).min(TIMEOUT);
        if delay > LOOK_INTERVAL.as_micros() as Micros {
            self.aim_at_waiter(client, lock);
        }
        self.tell(client, delay, ClientEvent::Answer { round, server, outcomes });
    }

    /// Takes one server's answer.
    pub fn count(&mut self, id: u64, server: usize, outcomes: Vec<Outcome>) {
        let round = self.rounds.get_mut(&id).unwrap();
        let (client, late_outcomes) = (round.client, round.is_closed.then(|| outcomes.clone()));
        round.ballots[server] = Some(outcomes);
        let (answers, is_complete) = (round.answers(), round.ballots.iter().all(Option::is_some));
        match (round.vote.clone(), late_outcomes) {
            (Some(vote), Some(outcomes)) => {
                for (key, token) in vote.late_grants(&outcomes) {
                    self.apply(client, lock_of(key), |lock, cx| lock.disown(token, cx));
                }
                self.check_late_answer(&vote.requests_for(server), &outcomes);
            }
            (Some(vote), None) if !is_complete => match vote.patience(&round.ballots) {
                Patience::None => self.close(id, answers),
                Patience::For(wait) => {
                    let event = ClientEvent::PatienceEnds { round: id, answers };
                    self.tell(client, wait.as_micros() as Micros, event);
                }
                Patience::Unlimited => {}
            },
            _ => self.close(id, answers),
        }
        if is_complete {
            self.rounds.remove(&id);
        }
    }

    /// Ends a round, unless it has had more than so many answers by now.
    pub fn close(&mut self, id: u64, answers: usize) {
        let round = self.rounds.get_mut(&id).filter(|it| !it.is_closed && it.answers() == answers);
        let Some(round) = round else { return };
        round.is_closed = true;
        let (client, requests) = (round.client, round.requests.clone());
        let outcomes = match round.vote.as_ref().map(|vote| vote.close(&round.ballots)) {
            None => round.ballots[0].take().unwrap(),
            Some(Decision::Outcomes(outcomes)) => outcomes,
            Some(Decision::WriteBack(next)) => {
                return self.start_round(client, requests, Some(next));
            }
        };
        for (request, outcome) in requests.iter().zip(outcomes) {
            self.note_answered(request, &outcome);
            self.apply(client, lock_of(&request.key), |lock, cx| {
                lock.answered(request, outcome, cx)
            });
        }
    }

    fn start_round(&mut self, client: usize, requests: Rc<[Request]>, vote: Option<Vote>) {
        let id = self.serial();
        for server in 0..self.servers.len() {
            let sent = vote.as_ref().map_or(requests.clone(), |it| it.requests_for(server).into());
            let (run, gate, is_subscribed) = (0, Gate::Open, false);
            self.dispatch(Batch { client, server, run, gate, is_subscribed, requests: sent }, id);
        }
        let (vote, ballots) = (vote.map(Rc::new), vec![None; self.servers.len()]);
        self.rounds.insert(id, Round { client, requests, vote, ballots, is_closed: false });
    }

    pub fn carry(&mut self, mut batch: Batch, round: u64) {
        let (client, server) = (batch.client, batch.server);
        let lock = Some(lock_of(&batch.requests[0].key));
        if batch.requests.iter().any(needs_subscription) && self.can_reach(client, server) {
            self.servers[server].set_listening(&self.clients[client].id, true);
        }
        batch.is_subscribed = self.servers[server].is_listening(&self.clients[client].id);
        if self.strikes_packet(Fault::RequestLost, client, lock) {
            return self.fail(&batch, Some(round), false);
        }
        self.note_carried(&batch);
        // A copy stands for one that the client sent again, which it never does with data commands.
        let may_repeat = batch.requests[0].op.kind() != Kind::Execute;
        if may_repeat && self.strikes_packet(Fault::RequestRepeated, client, lock) {
            let delay = up_to(&mut self.rng, LONGEST_DELAY);
            self.schedule(delay, Event::Request { batch: batch.clone(), round: None });
        }
        // A request can still run after its client has stopped waiting for the answer.
        let delay = self.delay(Fault::RequestLate, client, lock);
        if delay >= TIMEOUT {
            self.fail(&batch, Some(round), false);
        }
        self.schedule(delay, Event::Request { batch, round: (delay < TIMEOUT).then_some(round) });
    }

    pub fn publish(&mut self, notice: Notice) {
        let (client, lock) = (token_id(&notice.token).0, Some(lock_of(&notice.key)));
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
    pub fn fail(&mut self, batch: &Batch, round: Option<u64>, is_refused: bool) {
        let Some(round) = round else { return };
        let delay = self.time_to_fail(is_refused);
        let failure = Failure { error: Error::silence(), may_have_run: !is_refused };
        let (server, outcomes) = (batch.server, vec![Err(failure); batch.requests.len()]);
        self.tell(batch.client, delay, ClientEvent::Answer { round, server, outcomes });
    }

    pub fn time_to_fail(&mut self, is_refused: bool) -> Micros {
        if is_refused || self.rng.bool() { self.plan.latency } else { TIMEOUT }
    }

    /// Whether a packet that a server does not take is refused at once.
    pub fn can_be_refused(&self, server: usize, run: u64) -> bool {
        self.now < self.servers[server].down_until || run != self.servers[server].run
    }

    /// How long a packet takes. A look is about no lock.
    pub fn delay(&mut self, lateness: Fault, client: usize, lock: Option<usize>) -> Micros {
        let usual = self.rng.u64(self.plan.latency / 4..=self.plan.latency);
        if !self.strikes_packet(lateness, client, lock) {
            return usual;
        }
        let delay = usual + up_to(&mut self.rng, LONGEST_DELAY);
        // A request is sent again meanwhile, but a late answer or message can still make a guard.
        if lateness != Fault::RequestLate {
            self.hinder(client, delay);
        }
        delay
    }

    pub fn can_reach(&self, client: usize, server: usize) -> bool {
        let cut_until = self.cuts.get(&(client, server)).copied().unwrap_or(0);
        self.now >= cut_until.max(self.servers[server].down_until)
    }
}
