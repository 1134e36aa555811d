//! Strikes the packets, the clients and the servers.

use super::checker::Call;
use super::plan::{Fault, Features, MILLI, Micros, SECOND, up_to};
use super::world::{ClientEvent, Event, World, trace};
use crate::backend::scripted::Store;
use crate::error::Error;

/// Late packets, timeouts and pauses between retries can make a fault felt for this much longer.
const AFTERMATH: Micros = 9 * SECOND;

impl World {
    /// Whether this fault strikes a packet between a client and a lock.
    pub fn strikes_packet(&mut self, fault: Fault, client: usize, lock: usize) -> bool {
        let odds =
            if fault.is_of_message() { self.plan.message_odds } else { self.plan.packet_odds };
        let strikes = self.now < self.plan.faults_end
            && self.plan.faults.contains(&fault)
            && self.rng.u32(..odds) == 0;
        if strikes {
            let features =
                self.checker.features(self.now, |it| (it.client, it.lock) == (client, lock));
            self.record(fault, features, 0);
        }
        strikes
    }

    /// Strikes the client or the lock of a call or a guard, if there is one.
    pub fn strike(&mut self) {
        let faults: Vec<_> = self.plan.faults.iter().filter(|it| !it.is_of_packet()).collect();
        let Some(&fault) = self.rng.choice(faults).filter(|_| self.now < self.plan.faults_end)
        else {
            return;
        };
        let interval = self.rng.u64(..self.plan.fault_interval);
        self.schedule(interval, Event::Fault);
        let live: Vec<_> = self.checker.calls.values().filter(|it| !it.is_lost).collect();
        let Some(&Call { client, lock, .. }) = self.rng.choice(live) else { return };
        let server = self.rng.usize(..self.servers.len());
        let length = up_to(&mut self.rng, 8 * SECOND).max(MILLI);
        trace!(self, "{fault:?} picks client {client}, server {server} and {length} µs");
        if self.would_miss(fault, client, server, lock) {
            return;
        } else if fault == Fault::Failover {
            let data = self.servers[server].data().clone();
            return self.schedule(length / 8, Event::Promotion { server, data });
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

    /// Whether the fault would find nothing to strike, or a victim that it has already stopped.
    fn would_miss(&mut self, fault: Fault, client: usize, server: usize, lock: usize) -> bool {
        let (now, server) = (self.now, &mut self.servers[server]);
        match fault {
            Fault::Pause => now < self.clients[client].paused_until,
            Fault::Restart | Fault::Wipe => now < server.down_until,
            Fault::Eviction => server.keys_of(lock, now).is_empty(),
            Fault::ForceUnlock => server.inspect(lock, now).version.is_empty(),
            _ => false,
        }
    }

    pub fn promote(&mut self, server: usize, data: Store) {
        if self.checker.calls.values().any(|it| !it.is_lost) {
            self.record(Fault::Failover, self.checker.features(self.now, |_| true), 0);
            self.change_data(server, |server| *server.data() = data);
            self.stop(server, MILLI);
        }
    }

    fn strike_client(&mut self, fault: Fault, client: usize, length: Micros) {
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
                let (now, mut messages) = (self.now, Vec::new());
                self.change_data(server, |server| messages = server.force_unlock(lock, now));
                messages.into_iter().for_each(|notice| self.publish(notice));
            }
            Fault::Wipe => {
                self.change_data(server, |server| *server.data() = Store::default());
                self.stop(server, length);
            }
            _ => {
                let key = self.rng.choice(self.servers[server].keys_of(lock, self.now)).unwrap();
                trace!(self, "server {server} evicts {}", key.escape_ascii());
                self.change_data(server, |server| _ = server.data().remove(&key));
            }
        }
    }

    fn stop(&mut self, server: usize, length: Micros) {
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
