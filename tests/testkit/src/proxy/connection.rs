//! One proxied connection: a thread for each direction, asleep until bytes arrive or fall due.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::routine::Routine;
use super::{Direction, REPLIES, REQUESTS, Shared, filter};
use crate::port::loopback;

/// What happens to bytes that are due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Flow {
    #[default]
    Open,
    Held,
    Dropped,
}

#[derive(Debug, Default)]
struct Status {
    flow: [Flow; 2],
    lost_bytes: bool,
    awaits_reply: bool,
    routine: Routine,
    closed: bool,
    /// When bytes last arrived, in either direction.
    last_used: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Connection {
    /// The socket that each direction reads from: the client's, then the server's.
    sources: [TcpStream; 2],
    status: Mutex<Status>,
    changed: Condvar,
}

impl Connection {
    pub(super) fn open(client: TcpStream, proxy: &Shared) -> io::Result<()> {
        let target = proxy.lock().target;
        let server = TcpStream::connect(loopback(target))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;

        let mut state = proxy.lock();
        let connection = Arc::new(Self {
            sources: [client, server],
            status: Mutex::new(Status { flow: state.flow, ..Status::default() }),
            changed: Condvar::new(),
        });
        // It has the filter that the listener had, which may have changed since.
        connection.set_drops_packets(state.drops_packets);
        state.connections.retain(|connection| connection.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        state.traffic.connections += 1;
        drop(state);

        for way in [REQUESTS, REPLIES] {
            let (connection, proxy) = (connection.clone(), proxy.clone());
            thread::spawn(move || {
                // By default Linux lets a timer run 50 µs late.
                #[cfg(target_os = "linux")]
                let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
                connection.pump(way, &proxy);
            });
        }
        Ok(())
    }

    pub(super) fn set_flow(&self, direction: Direction, flow: Flow) {
        let mut status = self.status.lock();
        if status.lost_bytes && flow == Flow::Open {
            self.close(&mut status);
        }
        direction.set(&mut status.flow, flow);
        self.changed.notify_all();
    }

    pub(super) fn set_drops_packets(&self, drops: bool) {
        filter::set_drops_packets(&self.sources[REQUESTS], drops);
    }

    pub(super) fn reset(&self) {
        self.close(&mut self.status.lock());
    }

    fn close(&self, status: &mut Status) {
        status.closed = true;
        for socket in &self.sources {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.changed.notify_all();
    }

    /// Carries one direction until its source ends. An empty chunk stands for that end, which
    /// is delayed and held like any other.
    fn pump(&self, way: usize, proxy: &Shared) {
        let mut source = &self.sources[way];
        let mut buffer = vec![0; 64 * 1024];
        let mut in_flight = VecDeque::<(Instant, Vec<u8>)>::new();
        let mut ended = false;
        loop {
            let wait =
                in_flight.front().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            match wait {
                Some(Duration::ZERO) => {
                    let (_, chunk) = in_flight.pop_front().expect("a chunk is due");
                    if !self.deliver(way, chunk, proxy) {
                        return;
                    }
                }
                Some(wait) if ended => thread::sleep(wait),
                Some(wait) if !readable_within(source, wait) => {}
                _ => {
                    let length = source.read(&mut buffer).unwrap_or(0);
                    let due = Instant::now() + proxy.lock().delay[way];
                    in_flight.push_back((due, buffer[..length].to_vec()));
                    ended = length == 0;
                }
            }
        }
    }

    /// Returns whether this direction goes on.
    fn deliver(&self, way: usize, mut chunk: Vec<u8>, proxy: &Shared) -> bool {
        let idle_limit = proxy.lock().idle_limit;
        let mut status = self.status.lock();
        let idle = status.last_used.replace(Instant::now()).map(|then| then.elapsed());
        if idle.zip(idle_limit).is_some_and(|(idle, limit)| idle > limit) {
            status.flow = [Flow::Held; 2];
        }
        self.changed
            .wait_while(&mut status, |status| status.flow[way] == Flow::Held && !status.closed);
        let mut sink = &self.sources[1 - way];
        if status.closed || chunk.is_empty() {
            let _ = sink.shutdown(Shutdown::Write);
            return false;
        }
        let dropped = way == REPLIES && (status.lost_bytes || status.flow[way] == Flow::Dropped);
        status.lost_bytes |= dropped;
        let awaits_reply = status.awaits_reply;
        let is_routine = match way {
            REQUESTS => status.routine.is_request(&chunk),
            _ => status.routine.is_reply(&chunk, awaits_reply),
        };
        let awaited = !is_routine && std::mem::replace(&mut status.awaits_reply, way == REQUESTS);
        drop(status);
        if is_routine {
            return dropped || self.pass_uncounted(way, chunk, proxy);
        }

        let mut state = proxy.lock();
        if way == REQUESTS {
            state.traffic.request_bytes += chunk.len() as u64;
        } else if std::mem::take(&mut state.drop_next_reply) {
            state.traffic.dropped_replies += 1;
            self.reset();
            return false;
        } else if dropped {
            state.traffic.dropped_replies += 1;
            return true;
        } else {
            state.rewrite(&mut chunk);
            state.traffic.reply_bytes += chunk.len() as u64;
            state.traffic.round_trips += u64::from(awaited);
        }
        drop(state);
        sink.write_all(&chunk).is_ok()
    }

    fn pass_uncounted(&self, way: usize, mut chunk: Vec<u8>, proxy: &Shared) -> bool {
        if way == REPLIES {
            proxy.lock().rewrite(&mut chunk);
        }
        (&self.sources[1 - way]).write_all(&chunk).is_ok()
    }
}

/// A socket's own read timeout counts in scheduler ticks, which are too coarse.
fn readable_within(socket: &TcpStream, wait: Duration) -> bool {
    let timeout = Timespec::try_from(wait).ok();
    poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}
