//! Faults of one worker's process, clock or network.

use std::time::Duration;

use fastrand::Rng;
use testkit::Direction;

use crate::pool::{Member, WorkerPool};
use crate::sandbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerFault {
    Delay,
    LostReplies,
    ConnectionReset,
    HalfOpen,
    RequestsCut,
    RepliesCut,
    PacketsDropped,
    WorkerPaused,
    WorkerKilled,
    WorkerClockOff,
}

use WorkerFault::*;

impl WorkerFault {
    pub const ALL: [Self; 10] = [
        Delay,
        LostReplies,
        ConnectionReset,
        HalfOpen,
        RequestsCut,
        RepliesCut,
        PacketsDropped,
        WorkerPaused,
        WorkerKilled,
        WorkerClockOff,
    ];

    /// Whether it can keep the worker from all servers for as long as it lasts.
    pub fn cuts_off(self) -> bool {
        !matches!(self, Delay | HalfOpen | WorkerClockOff)
    }

    pub fn inject(self, Member { process, proxies, .. }: &Member, rng: &mut Rng) {
        let directions = [Direction::Requests, Direction::Replies, Direction::Both];
        let direction = directions[rng.usize(..directions.len())];
        let variant = rng.bool();
        match self {
            WorkerPaused => process.freeze(),
            WorkerKilled => process.kill(),
            WorkerClockOff => sandbox::set_clock(process.id(), if variant { 3600 } else { -3600 }),
            _ => {}
        }
        for proxy in proxies {
            match self {
                Delay => proxy.delay(direction, Duration::from_millis(rng.u64(5..300))),
                LostReplies if variant => proxy.drop_replies(),
                LostReplies => proxy.drop_next_reply(),
                ConnectionReset if variant => proxy.cut(),
                ConnectionReset => proxy.reset(),
                HalfOpen => proxy.half_open(direction),
                RequestsCut => proxy.black_hole(Direction::Requests),
                RepliesCut => proxy.black_hole(Direction::Replies),
                PacketsDropped => proxy.drop_packets(),
                WorkerPaused | WorkerKilled | WorkerClockOff => {}
            }
        }
    }

    /// What a proxy has held back arrives now, long after it was sent.
    pub fn heal(self, pool: &mut WorkerPool, index: usize) {
        let Member { process, proxies, .. } = &pool.members[index];
        for proxy in proxies {
            proxy.delay(Direction::Both, Duration::ZERO);
            proxy.heal();
        }
        match self {
            WorkerPaused => process.thaw(),
            WorkerKilled => pool.replace(index),
            WorkerClockOff => sandbox::set_clock(process.id(), 0),
            _ => {}
        }
    }
}
