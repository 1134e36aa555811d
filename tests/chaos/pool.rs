//! The workers of a run as the harness sees them: their processes, proxies and histories.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use testkit::{Process, Proxy, Server};

use crate::checker::{Checker, Rules};
use crate::history::{Cause, Event, History, Log, Tail, Time};
use crate::sandbox;
use crate::topology::{Kind, Topology};
use crate::worker::Spec;
use crate::{locks, orphans, register};

pub struct Member {
    pub process: Process,
    serial: u64,
    /// One for each server, used by this worker alone.
    pub proxies: Vec<Proxy>,
}

pub struct WorkerPool {
    pub members: Vec<Member>,
    pub history: History,
    pub rules: Rules,
    kind: Kind,
    urls: Vec<String>,
    ports: Vec<u16>,
    plain_lock: bool,
    rng: Rng,
    register: Server,
    tails: Vec<Tail>,
    log: Log,
}

impl WorkerPool {
    /// Starts the workers, and waits until they are at work.
    pub fn start(
        kind: Kind,
        topology: &Topology,
        rules: Rules,
        plain_lock: bool,
        rng: Rng,
    ) -> Self {
        let mut pool = Self {
            members: Vec::new(),
            history: History::default(),
            rules,
            kind,
            urls: topology.urls(),
            ports: topology.ports(),
            plain_lock,
            rng,
            register: Server::start(),
            tails: Vec::new(),
            log: Log::open(&sandbox::dir().join(format!("{}-harness.jsonl", kind.name()))),
        };
        for index in 0..rules.workers {
            let proxies: Vec<_> = pool.ports.iter().copied().map(Proxy::start).collect();
            let (process, serial) = pool.spawn(index, proxies.iter().map(Proxy::port).collect());
            pool.members.push(Member { process, serial, proxies });
        }
        if pool.await_recovery() {
            let proxied =
                |member: &Member| member.proxies.iter().any(|p| p.traffic().round_trips > 0);
            assert!(pool.members.iter().all(proxied), "a worker goes around its proxies");
        }
        pool
    }

    /// Starts a new process in place of a killed one.
    pub fn replace(&mut self, index: usize) {
        let proxy_ports = self.members[index].proxies.iter().map(Proxy::port).collect();
        (self.members[index].process, self.members[index].serial) = self.spawn(index, proxy_ports);
    }

    fn spawn(&mut self, index: usize, proxy_ports: Vec<u16>) -> (Process, u64) {
        let serial = self.tails.len() as u64;
        let spec = Spec {
            kind: self.kind,
            urls: self.urls.clone(),
            register_url: self.register.url(),
            plain_lock: self.plain_lock,
            probes: index < self.rules.workers_with_grace,
            index,
            serial,
            seed: self.rng.u64(..),
            history: sandbox::dir().join(format!("{}-{serial}.jsonl", self.kind.name())),
        };
        self.tails.push(Tail::create(&spec.history));
        (sandbox::spawn_worker(&spec, self.ports.iter().copied().zip(proxy_ports)), serial)
    }

    pub fn record(&mut self, event: Event) {
        self.log.record(&event);
        self.history.add(event);
    }

    pub fn checker(&self) -> Checker<'_> {
        Checker { history: &self.history, rules: self.rules }
    }

    /// Reads the histories until `done`, for at most `limit`. Returns whether it came to that.
    pub fn follow(&mut self, limit: Duration, mut done: impl FnMut(&Self) -> bool) -> bool {
        let deadline = Time::now() + limit;
        loop {
            let late = Time::now() > deadline;
            for tail in &mut self.tails {
                tail.read_into(&mut self.history);
            }
            let done = done(self);
            if done || late {
                return done;
            }
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Declares that no fault is left, and returns whether work resumed in time.
    pub fn await_recovery(&mut self) -> bool {
        self.record(Event::Healed(Time::now()));
        let healing = *self.history.healings.last().expect("just recorded");
        // A span is written when it ends, which may be more than a lease after it began.
        let limit = self.rules.recovery + 2 * *locks::LEASE;
        self.follow(limit, |pool| {
            pool.checker().recovery(healing).is_ok() && pool.checker().is_covered_after(healing.at)
        })
    }

    /// Records the locks that living workers have left behind. An older state that took over after
    /// `since` can bring back any lock, so nobody is blamed then.
    pub fn look_for_orphans(&mut self, topology: &Topology, since: Time) {
        let mut removals = self.history.removals.iter().filter(|it| it.from >= since);
        let went_back =
            removals.any(|it| matches!(it.cause, Cause::RolledBack | Cause::TwoPrimaries));
        let living = self.members.iter().map(|member| member.serial).filter(|_| !went_back);
        for key in orphans::sweep(topology, &living.collect::<Vec<_>>()) {
            self.record(Event::Orphan { key, at: Time::now() });
        }
    }

    /// Ends the work, and records what the registers and servers are left with.
    pub fn finish(&mut self, topology: &Topology) {
        for index in 0..self.members.len() {
            let process = &self.members[index].process;
            match process.exit_status() {
                Some(status) => self.record(Event::Broke(format!("worker {index}: {status}"))),
                None => process.send_line("stop"),
            }
        }
        let limit = self.rules.recovery;
        if !self.follow(limit, |pool| pool.history.idle_workers == pool.members.len()) {
            self.record(Event::Broke("a worker's call never returned".into()));
        }
        self.look_for_orphans(topology, Time::now());
        if !self.follow(limit, |_| topology.leftovers().is_empty()) {
            for name in topology.leftovers() {
                self.record(Event::Leftover(name));
            }
        }
        for lock in 0..self.rules.locks {
            self.record(register::final_value(&self.register, lock));
        }
    }
}
