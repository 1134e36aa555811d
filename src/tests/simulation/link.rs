//! A client's connection to one server, and its looks at the record of that server's grace.

use std::mem::take;
use std::time::Instant;

use super::network::{Batch, TIMEOUT};
use super::plan::{Fault, MILLI, Micros};
use super::world::{ClientEvent, Event, World, trace};
use crate::backend::grace_watch::GraceWatch;
use crate::backend::look_schedule::{LOOK_INTERVAL, LookSchedule, Situation};
use crate::protocol::grace::{DEFAULT_GRACE, Gate, Look, Sighting, Stake};
use crate::protocol::request::{Kind, Request};

/// A new connection that is silent for this long is replaced when the next request comes.
const STALE_AFTER: Micros = 200 * MILLI;

pub struct Link {
    watch: GraceWatch,
    schedule: LookSchedule,
    /// The run of the server on which the connection has looked. It ends with that run.
    run: Option<u64>,
    /// When a first look left that has not been answered.
    opened: Option<Micros>,
    /// When the client last learned that the server may have lost data.
    changed_at: Option<Instant>,
    /// The batches that wait for that look, each with its round.
    waiting: Vec<(Batch, u64)>,
}

/// A look on its way to a server, and back.
#[derive(Clone, Copy, Debug)]
pub struct Looking {
    client: usize,
    server: usize,
    run: u64,
    look: Look,
    stake: Stake,
    sent: Instant,
}

impl Link {
    pub fn new(now: Instant) -> Self {
        let (watch, schedule) = (GraceWatch::new(DEFAULT_GRACE), LookSchedule::new(now));
        Self { watch, schedule, run: None, opened: None, changed_at: None, waiting: Vec::new() }
    }
}

impl World {
    /// Sends a batch, once its connection has looked if it must wait for that.
    pub fn dispatch(&mut self, mut batch: Batch, round: u64) {
        let (client, server) = (batch.client, batch.server);
        (batch.run, batch.gate) = (self.servers[server].run, self.plan.gate());
        if self.plan.keeps_grace && !self.has_looked(client, server) {
            self.look(client, server, true);
            if batch.requests.iter().any(|request| request.op.needs_look()) {
                return self.clients[client].links[server].waiting.push((batch, round));
            }
            batch.gate = Gate::Closed(0);
        }
        let changed_at = self.clients[client].links[server].changed_at;
        let is_outdated =
            |it: &Request| it.op.kind() == Kind::Execute && changed_at >= Some(it.sent);
        if batch.requests.iter().any(is_outdated) {
            return self.fail(&batch, Some(round), true);
        }
        self.carry(batch, round);
    }

    /// Starts the look that is due, and sets the timer for the next.
    pub fn look_if_due(&mut self, client: usize, server: usize) {
        let is_connected = self.has_looked(client, server);
        let process = &mut self.clients[client];
        if !process.has_tasks {
            return;
        }
        let (stake, now) = (process.stake(self.now), process.show_clock(self.now));
        let Link { watch, schedule, .. } = &mut process.links[server];
        let (grace_left, owes_look, patience) = (watch.left(now), watch.owes_look(), LOOK_INTERVAL);
        let situation = Situation { stake, grace_left, owes_look, is_connected, patience };
        let (due, pause) = schedule.poll(situation, now);
        let delay =
            process.true_time(now + pause).saturating_sub(self.now) + self.rng.u64(1..MILLI);
        self.tell(client, delay, ClientEvent::LookTimer { server });
        if let Some(due) = due {
            self.look(client, server, due.identifies);
        }
    }

    pub fn serve_look(&mut self, looking: Looking, is_awaited: bool) {
        let Looking { client, server, run, look, .. } = looking;
        if !self.can_reach(client, server) || run != self.servers[server].run {
            if is_awaited {
                self.fail_look(looking, self.can_be_refused(server, run));
            }
            return;
        }
        self.note_contact(server);
        let sighting = self.servers[server].look(&self.clients[client].id, look, self.now);
        trace!(self, "server {server} shows client {client} {sighting:?} for {look:?}");
        if is_awaited && self.strikes_look(Fault::ReplyLost, client) {
            self.fail_look(looking, false);
        } else if is_awaited {
            let delay = self.delay(Fault::ReplyLate, client, None).min(TIMEOUT);
            self.tell(client, delay, ClientEvent::Sighting(looking, Some(sighting)));
        }
    }

    /// Takes the answer to a look, or its failure.
    pub fn observe(&mut self, looking: Looking, sighting: Option<Sighting>) {
        let Looking { client, server, run, stake, sent, .. } = looking;
        let received = self.clients[client].show_clock(self.now);
        let link = &mut self.clients[client].links[server];
        link.opened = None;
        let waiting = take(&mut link.waiting);
        let Some(sighting) = sighting else {
            return waiting.iter().for_each(|(batch, round)| self.fail(batch, Some(*round), true));
        };
        link.run = link.run.max(Some(run));
        link.schedule.answered();
        if link.watch.observe(sighting, (sent, received), stake).may_have_forgotten {
            link.changed_at = Some(received);
            trace!(self, "client {client} finds that server {server} has changed");
            self.update(client, |table| table.server_changed(&|_| true));
        }
        waiting.into_iter().for_each(|(batch, round)| self.dispatch(batch, round));
    }

    fn look(&mut self, client: usize, server: usize, identifies: bool) {
        let (is_first, now) = (!self.has_looked(client, server), self.now);
        let process = &mut self.clients[client];
        let (stake, sent) = (process.stake(now), process.show_clock(now));
        let link = &mut process.links[server];
        if is_first && link.opened.is_some_and(|at| now < at + STALE_AFTER) {
            return;
        }
        link.opened = is_first.then_some(now);
        let (run, look) =
            (self.servers[server].run, link.watch.look(identifies || is_first, stake));
        let looking = Looking { client, server, run, look, stake, sent };
        if self.strikes_look(Fault::RequestLost, client) {
            return self.fail_look(looking, false);
        }
        let delay = self.delay(Fault::RequestLate, client, None);
        if delay >= TIMEOUT {
            self.fail_look(looking, false);
        }
        self.schedule(delay, Event::Look { looking, is_awaited: delay < TIMEOUT });
    }

    fn fail_look(&mut self, looking: Looking, is_refused: bool) {
        let delay = self.time_to_fail(is_refused);
        self.tell(looking.client, delay, ClientEvent::Sighting(looking, None));
    }

    fn strikes_look(&mut self, fault: Fault, client: usize) -> bool {
        self.strikes_packet(fault, client, None)
    }

    fn has_looked(&self, client: usize, server: usize) -> bool {
        self.clients[client].links[server].run == Some(self.servers[server].run)
    }
}
