//! Strikes the packets, the clients and the servers.

use super::checker::Call;
use super::excuses::{Damage, Excuse};
use super::grace::{GRACE, Span};
use super::plan::{Fault, Features, MILLI, Micros, SECOND, pick, up_to};
use super::server::{Backup, Server};
use super::world::{ClientEvent, Event, World, trace};
use crate::error::Error;

/// Late packets, timeouts and pauses between retries can make a fault felt for this much longer.
const AFTERMATH: Micros = 9 * SECOND;

const REMOVED: Damage = Damage::Other(Excuse::Removed);

impl World {
    /// Whether this fault strikes a packet between a client and a lock, or a look, which has no lock.
    pub fn strikes_packet(&mut self, fault: Fault, client: usize, lock: Option<usize>) -> bool {
        let odds =
            if fault.is_of_message() { self.plan.message_odds } else { self.plan.packet_odds };
        let strikes = self.now < self.plan.faults_end
            && self.plan.faults.contains(&fault)
            && self.rng.u32(..odds) == 0;
        if strikes {
            let features =
                self.checker.features(self.now, |it| (it.client, Some(it.lock)) == (client, lock));
            self.record(fault, features, 0);
            if matches!(
                fault,
                Fault::RequestLost | Fault::RequestLate | Fault::ReplyLost | Fault::MessageLost
            ) {
                self.hinder(client, 0);
            }
        }
        strikes
    }

    /// Strikes the client or the lock of a call or a guard, if there is one.
    pub fn strike(&mut self, target: Option<u64>) {
        let faults: Vec<_> = self.plan.faults.iter().filter(|it| !it.is_of_packet()).collect();
        let Some(&fault) = self.rng.choice(faults).filter(|_| self.now < self.plan.faults_end)
        else {
            return;
        };
        if target.is_none() {
            let interval = self.rng.u64(..self.plan.fault_interval);
            self.schedule(interval, Event::Fault { target });
        }
        let calls = self.checker.calls.iter().filter(|(id, _)| target.is_none_or(|it| it == **id));
        let live: Vec<_> = calls.map(|(_, call)| call).filter(|it| !it.is_lost).collect();
        let Some(&Call { client, lock, .. }) = self.rng.choice(live) else { return };
        let server = self.rng.usize(..self.servers.len());
        let length = up_to(&mut self.rng, 8 * SECOND).max(self.plan.shortest_fault);
        trace!(self, "{fault:?} picks client {client}, server {server} and {length} µs");
        if self.would_miss(fault, client, server, lock) {
            return;
        } else if let Fault::Failover | Fault::OldSnapshot = fault {
            let backup = self.servers[server].backup();
            let age = if fault == Fault::Failover { length / 8 } else { length };
            self.leave_room_for_grace(age);
            return self.schedule(age, Event::Restore { fault, server, backup });
        } else if fault.begins_grace() {
            self.leave_room_for_grace(length);
        }
        let is_of_client = fault <= Fault::ClockRate;
        let features = self.checker.features(self.now, |call| match fault {
            Fault::Eviction | Fault::ForceUnlock => call.lock == lock,
            _ => !is_of_client || call.client == client,
        });
        self.record(fault, features, length);
        match is_of_client {
            true => self.strike_client(fault, client, length),
            false => self.strike_server(fault, server, lock, length),
        }
    }

    /// Now and then aims a fault at a step of a call, which is too brief to meet many by chance.
    pub fn aim_at(&mut self, call: u64) {
        if self.plan.aims_faults && self.rng.u8(..6) == 0 {
            let delay = self.rng.u64(..2 * self.plan.latency);
            self.schedule(delay, Event::Fault { target: Some(call) });
        }
    }

    /// Aims a fault at a call whose answer is so late that the client may see the fault first.
    pub fn aim_at_waiter(&mut self, client: usize, lock: Option<usize>) {
        let waits = |it: &Call| (it.client, Some(it.lock), it.token) == (client, lock, None);
        let waiters = self.checker.calls.iter().filter(|(_, call)| waits(call));
        if let Some(&call) = waiters.map(|(id, _)| id).min().filter(|_| self.plan.aims_faults) {
            self.schedule(0, Event::Fault { target: Some(call) });
        }
    }

    /// Whether the fault would find nothing to strike, or a victim that it has already stopped.
    fn would_miss(&mut self, fault: Fault, client: usize, server: usize, lock: usize) -> bool {
        let (now, server) = (self.now, &mut self.servers[server]);
        let is_held = self.checker.calls.values().any(|it| it.token.is_some() && !it.is_lost);
        match fault {
            Fault::Pause => now < self.clients[client].paused_until,
            Fault::Wipe | Fault::Flush if !is_held && self.rng.bool() => true,
            _ if fault.begins_grace() => now < server.down_until.max(self.next_grace),
            Fault::Eviction => server.keys_of(lock, now).is_empty(),
            Fault::ForceUnlock => {
                server.is_in_grace(now) || server.inspect(lock, now).version.is_empty()
            }
            _ => false,
        }
    }

    pub fn restore(&mut self, fault: Fault, server: usize, backup: Backup) {
        if self.checker.calls.values().any(|it| !it.is_lost) {
            let length =
                if fault == Fault::Failover { MILLI } else { up_to(&mut self.rng, 2 * SECOND) };
            self.record(fault, self.checker.features(self.now, |_| true), length);
            self.change_data(server, Damage::Forgotten, |server| server.restore(backup));
            self.stop(server, length);
        }
    }

    /// Most servers have been in use. The first use of one looks like a restart with no data.
    pub fn introduce_servers(&mut self) {
        if self.plan.needs_looks() && self.rng.u8(..8) == 0 {
            (0..self.servers.len()).for_each(|server| self.checker.graces.note_change(server, 0));
            self.checker.disturbed_until = AFTERMATH;
            self.leave_room_for_grace(0);
        } else {
            self.servers.iter_mut().for_each(Server::end_first_grace);
        }
    }

    /// Takes note that a fault keeps a client from its servers for so long.
    pub fn hinder(&mut self, client: usize, length: Micros) {
        let span = Span { from: self.now, until: self.now + length };
        self.checker.graces.note_hindrance(client, span);
    }

    /// Nothing is granted in a grace, so one after another would leave nothing to check.
    fn leave_room_for_grace(&mut self, delay: Micros) {
        if self.plan.keeps_grace && self.rng.u8(..3) > 0 {
            if self.next_grace == 0 {
                self.plan.faults_end += GRACE;
            }
            self.next_grace = self.now + delay + GRACE + self.rng.u64(..SECOND);
        }
    }

    fn strike_client(&mut self, fault: Fault, client: usize, length: Micros) {
        if let Fault::Partition | Fault::Pause = fault {
            self.hinder(client, length);
        }
        match fault {
            Fault::Partition => {
                let first = self.rng.usize(..self.servers.len());
                for server in first..=self.rng.usize(first..self.servers.len()) {
                    let until = self.cuts.entry((client, server)).or_default();
                    *until = (self.now + length).max(*until);
                    // Otherwise the server still counts the client as a listener.
                    if self.rng.bool() {
                        self.unsubscribe(client, server, length);
                    }
                }
            }
            Fault::Pause => {
                self.clients[client].paused_until = self.now + length;
            }
            Fault::Crash => {
                (self.clients[client].is_alive, self.clients[client].has_tasks) = (false, false);
                self.checker.calls.retain(|_, call| call.client != client);
                self.rounds.retain(|_, round| round.client != client);
                (0..self.servers.len()).for_each(|server| self.unsubscribe(client, server, 0));
                self.start_client();
            }
            Fault::Shutdown => {
                self.clients[client].has_tasks = false;
                self.update(client, |table| {
                    table.apply_to(|_| true, |lock, cx| lock.close(&Error::closed(), cx))
                });
                self.start_client();
            }
            _ => {
                self.clients[client].change_rate(self.now);
                self.set_timer(client);
            }
        }
    }

    fn strike_server(&mut self, fault: Fault, server: usize, lock: usize, length: Micros) {
        match fault {
            Fault::ClockForward => self.step_clock_forward(server, length),
            Fault::ClockBack => {
                self.servers[server].epoch -= length;
                self.checker.stepped_back += length;
                self.checker.excuses.has_clock_behind = true;
            }
            Fault::Restart => self.stop(server, length),
            Fault::ForceUnlock => {
                let (now, gate, mut messages) = (self.now, self.plan.gate(), Vec::new());
                self.note_contact(server);
                self.change_data(server, REMOVED, |it| messages = it.force_unlock(lock, gate, now));
                self.check_grace(server, &[], &[], &messages);
                messages.into_iter().for_each(|notice| self.publish(notice));
            }
            Fault::Wipe => {
                self.change_data(server, Damage::Forgotten, |it| it.restore(Backup::default()));
                self.stop(server, length);
            }
            Fault::Flush => {
                self.change_data(server, Damage::Forgotten, |it| it.restore(Backup::default()));
                self.expect_grace(server);
            }
            _ => {
                let key = self.rng.choice(self.servers[server].keys_of(lock, self.now)).unwrap();
                trace!(self, "server {server} evicts {}", key.escape_ascii());
                self.change_data(server, REMOVED, |server| server.evict(&key));
            }
        }
    }

    fn expect_grace(&mut self, server: usize) {
        if self.plan.keeps_grace {
            self.checker.graces.note_change(server, self.now);
        }
        // By chance alone, a holder would hardly ever be away for a whole grace.
        let holders = self.checker.calls.values().filter(|it| it.token.is_some() && !it.is_lost);
        let fault = pick(&mut self.rng, &[Fault::Pause, Fault::Partition]);
        if let Some(client) = holders.map(|it| it.client).next()
            && self.plan.faults.contains(&fault)
            && self.now >= self.clients[client].paused_until
        {
            let length = self.rng.u64(SECOND..4 * SECOND);
            self.record(fault, self.checker.features(self.now, |it| it.client == client), length);
            self.strike_client(fault, client, length);
        }
    }

    /// Ends a server's run. The next begins after `length`.
    fn stop(&mut self, server: usize, length: Micros) {
        self.servers[server].begin_new_run();
        self.expect_grace(server);
        self.checker.graces.note_outage(server, Span { from: self.now, until: self.now + length });
        let until = &mut self.servers[server].down_until;
        *until = (self.now + length).max(*until);
        (0..self.clients.len()).for_each(|client| self.unsubscribe(client, server, length));
    }

    /// Breaks a subscription, which its client finds out within `longest`.
    fn unsubscribe(&mut self, client: usize, server: usize, longest: Micros) {
        if self.servers[server].set_listening(&self.clients[client].id, false) {
            let delay = self.rng.u64(..=longest);
            self.tell(client, delay, ClientEvent::MissedMessages);
        }
    }

    fn record(&mut self, fault: Fault, features: Features, length: Micros) {
        trace!(self, "FAULT {fault:?}");
        self.totals.struck(fault, features);
        let until = &mut self.checker.disturbed_until;
        *until = (self.now + length + AFTERMATH).max(*until);
    }
}
