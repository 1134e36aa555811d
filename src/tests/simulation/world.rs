//! The clients, the servers, and the queue of events that joins them in virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::agenda::Agenda;
use super::checker::Checker;
use super::link::{Link, Looking};
use super::network::{Batch, Round};
use super::plan::{Fault, Feature, Kind, MILLI, Micros, Plan, SECOND, pick};
use super::process::{Process, fire_timers, key, lock_of, token_id};
use super::server::{Backup, Server};
use super::totals::Totals;
use crate::driver::Table;
use crate::protocol::grace::Sighting;
use crate::protocol::reply::{News, Notice, Outcome};
use crate::protocol::request::Grant;
use crate::state::{Context, LockState};

/// Prints a line of the trace, when one seed is replayed.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.is_traced {
            eprintln!("{:>10.3} ms  {}", $world.now as f64 / 1000.0, format_args!($($text)*));
        }
    };
}
pub(crate) use trace;

pub enum Event {
    /// A batch reaches a server. No client waits for the answer to one with no `round`.
    Request {
        batch: Batch,
        round: Option<u64>,
    },
    /// The same for a look at the record of the grace.
    Look {
        looking: Looking,
        is_awaited: bool,
    },
    Client(usize, ClientEvent),
    /// The next of the run's faults, or with a `target` an extra one for that call.
    Fault {
        target: Option<u64>,
    },
    /// A server goes back to older data: those of its replica, or of its snapshot.
    Restore {
        fault: Fault,
        server: usize,
        backup: Backup,
    },
    /// The checker compares a guard with the servers.
    Audit {
        guard: u64,
    },
}

/// These wait while their client is paused.
#[derive(Debug)]
pub enum ClientEvent {
    Answer {
        round: u64,
        server: usize,
        outcomes: Vec<Outcome>,
    },
    /// The rest of a quorum have had their time to answer.
    PatienceEnds {
        round: u64,
        answers: usize,
    },
    /// The answer to a look, unless that has failed.
    Sighting(Looking, Option<Sighting>),
    LookTimer {
        server: usize,
    },
    Message(Notice),
    MissedMessages,
    Timer(Micros),
    /// A task's sleep ends.
    Wake,
}

pub struct World {
    pub plan: Plan,
    pub rng: Rng,
    pub now: Micros,
    /// Those that crashed stay in their places.
    pub clients: Vec<Process>,
    pub servers: Vec<Server>,
    pub rounds: BTreeMap<u64, Round>,
    /// Until when a client cannot reach a server.
    pub cuts: BTreeMap<(usize, usize), Micros>,
    /// No fault begins a grace before this time, so that most graces run to their ends.
    pub next_grace: Micros,
    /// Each with its lock, and the fence of the guard that made it.
    pub tickets: Vec<(usize, Grant, i64)>,
    pub checker: Checker,
    pub totals: Totals,
    pub is_traced: bool,
    /// Rises with every event that a client's table takes.
    pub changes: u64,
    events: Agenda<Event>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::new(Kind::of(seed), &mut rng);
        let mut world = Self {
            servers: (0..plan.servers).map(|_| Server::new()).collect(),
            checker: Checker::new(&plan),
            totals: Totals {
                runs: 1,
                calm_runs: plan.faults.is_empty().into(),
                ..Totals::default()
            },
            plan,
            rng,
            now: 0,
            clients: Vec::new(),
            rounds: BTreeMap::new(),
            cuts: BTreeMap::new(),
            next_grace: 0,
            tickets: Vec::new(),
            is_traced,
            changes: 0,
            events: Agenda::new(),
            serial: 0,
        };
        trace!(world, "{:?}", world.plan);
        if world.plan.has(Feature::Quorum) && world.rng.bool() {
            world.servers.iter_mut().for_each(|it| it.epoch += world.rng.u64(..10 * SECOND));
            world.checker.excuses.has_clock_behind = true;
        }
        if world.plan.keeps_grace {
            world.introduce_servers();
        }
        (0..world.plan.clients).for_each(|_| world.start_client());
        world.schedule(0, Event::Fault { target: None });
        world
    }

    pub fn start_client(&mut self) {
        let turn = match self.plan.has(Feature::Turns) {
            true => pick(&mut self.rng, &[None, None, None, Some(2), Some(100), Some(500)]),
            false => Some(0),
        };
        let turn = turn.map(Duration::from_millis);
        let (index, is_quorum) = (self.clients.len(), self.plan.has(Feature::Quorum));
        let mut process = Process::new(index, turn, is_quorum, self.rng.u64(..));
        process.table.cx.config.reclaims = self.plan.keeps_grace;
        process.links =
            self.servers.iter().map(|_| Link::new(process.show_clock(self.now))).collect();
        self.clients.push(process);
        for server in 0..if self.plan.needs_looks() { self.servers.len() } else { 0 } {
            self.tell(index, 0, ClientEvent::LookTimer { server });
        }
        self.tell(index, 0, ClientEvent::Wake);
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule(&mut self, delay: Micros, event: Event) {
        let serial = self.serial();
        self.events.add(self.now + delay, serial, event);
    }

    pub fn tell(&mut self, client: usize, delay: Micros, event: ClientEvent) {
        self.schedule(delay, Event::Client(client, event));
    }

    /// Whether nothing is under way, though a timer may still be set.
    pub fn is_at_rest(&self) -> bool {
        let is_request = |event: &Event| matches!(event, Event::Request { .. });
        self.clients.iter().all(|it| !it.is_alive || it.table.len() == 0)
            && self.rounds.is_empty()
            && !self.events.iter().any(is_request)
    }

    /// Runs the next event. Returns the client whose tasks may now go on.
    pub fn step(&mut self) -> Option<usize> {
        let (now, event) = self.events.take_next().expect("a call waits with no timer set");
        self.now = now;
        self.totals.steps += 1;
        match event {
            Event::Request { batch, round } => self.serve(batch, round),
            Event::Fault { target } => self.strike(target),
            Event::Look { looking, is_awaited } => self.serve_look(looking, is_awaited),
            Event::Restore { fault, server, backup } => self.restore(fault, server, backup),
            Event::Audit { guard } => self.audit(guard),
            Event::Client(client, event) => return self.deliver(client, event).then_some(client),
        }
        None
    }

    /// Applies an event to a lock's state, sends what it asks for, and checks the guards.
    pub fn apply<T>(
        &mut self,
        client: usize,
        lock: usize,
        event: impl FnOnce(&mut LockState, &mut Context) -> T,
    ) -> T {
        self.update(client, |table| {
            let key = key(lock);
            let result = table.apply(&key, event);
            let state = table.locks().find(|(other, _)| **other == key);
            let next = state.and_then(|(_, state)| state.next_deadline(&table.cx));
            assert!(next.is_none_or(|next| next >= table.cx.now), "a timer is in the past");
            result
        })
    }

    pub fn update<T>(&mut self, client: usize, event: impl FnOnce(&mut Table) -> T) -> T {
        let (result, requests) = self.clients[client].update(self.now, event);
        self.changes += 1;
        self.send(client, requests);
        self.set_timer(client);
        self.check_guards();
        result
    }

    pub fn set_timer(&mut self, client: usize) {
        let process = &mut self.clients[client];
        let next = process.table.next_timer().map(|at| process.true_time(at).max(self.now));
        if let Some(next) = next.filter(|&next| process.timer_at.is_none_or(|at| next < at)) {
            process.timer_at = Some(next);
            // Tokio's timers are up to a millisecond late.
            let delay = next - self.now + self.rng.u64(..MILLI);
            self.tell(client, delay, ClientEvent::Timer(next));
        }
    }

    /// Returns whether the client's tasks may have something to do.
    fn deliver(&mut self, client: usize, event: ClientEvent) -> bool {
        let Process { is_alive, paused_until, timer_at, .. } = self.clients[client];
        if !is_alive {
            return false;
        } else if self.now < paused_until {
            // A process that wakes finds its timers and its sockets ready in any order.
            let delay = paused_until - self.now + self.rng.u64(..100);
            self.tell(client, delay, event);
            return false;
        }
        if let ClientEvent::Answer { .. }
        | ClientEvent::PatienceEnds { .. }
        | ClientEvent::Message(_)
        | ClientEvent::MissedMessages = event
        {
            trace!(self, "client {client} gets {event:?}");
        }
        match event {
            ClientEvent::Answer { round, server, outcomes } => self.count(round, server, outcomes),
            ClientEvent::PatienceEnds { round, answers } => self.close(round, answers),
            ClientEvent::Sighting(looking, sighting) => self.observe(looking, sighting),
            ClientEvent::LookTimer { server } => {
                self.look_if_due(client, server);
                return false;
            }
            ClientEvent::Message(notice) => {
                self.note_message(&notice);
                self.apply(client, lock_of(&notice.key), |lock, cx| lock.noticed(&notice, cx));
                if notice.news == News::Recalled {
                    self.check_recall(token_id(&notice.token));
                }
            }
            ClientEvent::MissedMessages => self.update(client, |table| {
                table.apply_to(LockState::listens, LockState::missed_notices)
            }),
            ClientEvent::Timer(at) if timer_at == Some(at) => {
                self.clients[client].timer_at = None;
                self.update(client, fire_timers);
            }
            ClientEvent::Timer(_) | ClientEvent::Wake => {}
        }
        true
    }
}
