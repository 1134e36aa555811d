//! What the scenarios read off the process and the server.

use std::alloc::System;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use cap::Cap;
use testkit::Server;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Bytes that this process has asked of the allocator and not returned.
pub fn heap() -> f64 {
    HEAP.allocated() as f64
}

pub struct Reading {
    pub label: &'static str,
    pub value: f64,
    pub limit: Limit,
}

pub enum Limit {
    None,
    AtMost(f64),
    /// Equal at both sizes.
    Constant,
    /// Does not grow with the size, noise aside.
    Flat,
    /// Grows no faster than the size, noise aside.
    Linear,
    /// Has a bound, but cannot be held to it on this machine, for this reason.
    Unjudged(&'static str),
}

pub fn reading(label: &'static str, value: f64, limit: Limit) -> Reading {
    Reading { label, value, limit }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.value.abs() {
            size if size.fract() == 0.0 || size >= 100.0 => 0,
            ..0.2 => 3,
            _ => 2,
        };
        write!(f, "{:.decimals$}", self.value)
    }
}

/// The gauges at one moment, or their growth between two.
pub struct Gauges {
    at: Instant,
    pub micros: f64,
    pub heap: f64,
    pub script_calls: f64,
    /// With those that scripts ran.
    pub commands: f64,
    pub server_micros: f64,
    pub server_memory: f64,
    pub keys: f64,
    threads: f64,
    connections: f64,
}

impl Gauges {
    pub fn read(server: &Server) -> Self {
        let field = |section, name: &str| server.info(section)[name].parse().expect("a number");
        Self {
            at: Instant::now(),
            micros: 0.0,
            heap: heap(),
            script_calls: server.script_calls() as f64,
            commands: server.command_counts().iter().filter(is_work).map(|(_, &n)| n as f64).sum(),
            server_micros: micros(server.cpu()),
            server_memory: field("memory", "used_memory"),
            keys: server.cmd(&["DBSIZE"]),
            threads: fs::read_dir("/proc/self/task").map_or(f64::NAN, |all| all.count() as f64),
            connections: field("clients", "connected_clients"),
        }
    }

    pub fn growth(&self, server: &Server) -> Self {
        let now = Self::read(server);
        Self {
            at: now.at,
            micros: micros(now.at - self.at),
            heap: now.heap - self.heap,
            script_calls: now.script_calls - self.script_calls,
            commands: now.commands - self.commands,
            server_micros: now.server_micros - self.server_micros,
            server_memory: now.server_memory - self.server_memory,
            keys: now.keys - self.keys,
            threads: now.threads - self.threads,
            connections: now.connections - self.connections,
        }
    }

    /// For a growth: how much of one core the server used.
    pub fn cores(&self) -> f64 {
        self.server_micros / self.micros
    }

    /// For a growth that began before the clients connected.
    pub fn per_client(&self, clients: usize) -> [Reading; 2] {
        let clients = clients as f64;
        [
            reading("Threads per client", self.threads / clients, Limit::Flat),
            reading("Connections per client", self.connections / clients, Limit::Constant),
        ]
    }
}

/// Leaves out the commands that reading the gauges sends.
fn is_work((command, _): &(&String, &u64)) -> bool {
    !["info", "dbsize", "client"].iter().any(|own| command.starts_with(own))
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
