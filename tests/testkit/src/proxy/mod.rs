//! A TCP proxy that delays and breaks connections.
//!
//! It does only what a network can: bytes arrive in order or not at all, so a client never sees
//! one request's reply in place of another's.

mod connection;
mod filter;
mod routine;

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::port::{bind, loopback};
use crate::{HOST, Port, eventually_some};
use connection::{Connection, Flow};

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From client to server.
    Requests,
    /// From server to client.
    Replies,
    /// Either way.
    Both,
}

/// Indexes of the pairs that hold a value for each direction.
const REQUESTS: usize = 0;
const REPLIES: usize = 1;

impl Direction {
    fn set<T: Clone>(self, pair: &mut [T; 2], value: T) {
        match self {
            Self::Requests => pair[REQUESTS] = value,
            Self::Replies => pair[REPLIES] = value,
            Self::Both => pair.fill(value),
        }
    }
}

/// What a [`Proxy`] has carried, apart from redlatch's heartbeats and routine looks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Connections made to the target.
    pub connections: u64,
    /// Bytes delivered to the target.
    pub request_bytes: u64,
    /// Bytes delivered to clients.
    pub reply_bytes: u64,
    /// Times that a connection's traffic turned from requests to replies. A pipeline counts once.
    pub round_trips: u64,
    /// Reads from the target that were thrown away.
    pub dropped_replies: u64,
}

#[derive(Debug, Default)]
struct State {
    target: u16,
    delay: [Duration; 2],
    /// What a new connection starts with.
    flow: [Flow; 2],
    drop_next_reply: bool,
    drops_packets: bool,
    idle_limit: Option<Duration>,
    rewrites: Vec<(Vec<u8>, Vec<u8>)>,
    connections: Vec<Weak<Connection>>,
    traffic: Traffic,
}

impl State {
    fn connections(&self) -> impl Iterator<Item = Arc<Connection>> {
        self.connections.iter().filter_map(Weak::upgrade)
    }

    fn rewrite(&self, reply: &mut Vec<u8>) {
        self.rewrites.iter().for_each(|(from, to)| replace(reply, from, to));
    }

    fn set_existing(&self, direction: Direction, flow: Flow) {
        self.connections().for_each(|connection| connection.set_flow(direction, flow));
    }

    fn set_all(&mut self, direction: Direction, flow: Flow) {
        direction.set(&mut self.flow, flow);
        self.set_existing(direction, flow);
    }
}

type Shared = Arc<Mutex<State>>;

/// A proxy from a free loopback port to another loopback port.
#[derive(Debug)]
pub struct Proxy {
    state: Shared,
    acceptor: Mutex<Option<Acceptor>>,
    port: Port,
}

impl Proxy {
    /// Starts forwarding to the port `target`, with no delay and no fault.
    pub fn start(target: u16) -> Self {
        let proxy = Self {
            state: Arc::new(Mutex::new(State { target, ..State::default() })),
            acceptor: Mutex::default(),
            port: Port::reserve(),
        };
        proxy.heal();
        proxy
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `redis://127.0.0.1:port`.
    pub fn url(&self) -> String {
        format!("redis://{HOST}:{}", self.port())
    }

    /// Delays every byte from now on, in each direction named. Pipelined requests overlap.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        direction.set(&mut self.state.lock().delay, delay);
    }

    /// Holds back bytes and closes, on present and future connections. As on a real network,
    /// [`heal`](Self::heal) delivers them late, unless [`reset`](Self::reset) comes first.
    pub fn black_hole(&self, direction: Direction) {
        self.state.lock().set_all(direction, Flow::Held);
    }

    /// A [`black_hole`](Self::black_hole) for present connections only: new ones work.
    pub fn half_open(&self, direction: Direction) {
        self.state.lock().set_existing(direction, Flow::Held);
    }

    /// Acts as a NAT does: a connection that has been idle for `limit` becomes half-open.
    pub fn forget_idle_after(&self, limit: Duration) {
        self.state.lock().idle_limit = Some(limit);
    }

    /// Forwards requests and throws away replies, on present and future connections.
    /// [`heal`](Self::heal) resets those that lost any.
    pub fn drop_replies(&self) {
        self.state.lock().set_all(Direction::Replies, Flow::Dropped);
    }

    /// Throws away the next reply on any connection, unless it is a heartbeat's, and resets that
    /// connection.
    pub fn drop_next_reply(&self) {
        self.state.lock().drop_next_reply = true;
    }

    /// Has the kernel drop every packet that clients send, until [`heal`](Self::heal). Their kernels
    /// retransmit at growing intervals, even for a socket that they have closed. So bytes on an old
    /// connection can arrive seconds after those on a new one.
    #[cfg(target_os = "linux")]
    pub fn drop_packets(&self) {
        self.set_drops_packets(true);
    }

    fn set_drops_packets(&self, drops: bool) {
        let acceptor = self.acceptor.lock();
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.drops_packets, drops) != drops {
            acceptor.iter().for_each(|it| filter::set_drops_packets(&*it.listener, drops));
            state.connections().for_each(|connection| connection.set_drops_packets(drops));
        }
    }

    /// Closes every present connection, and throws away what it had not yet delivered.
    pub fn reset(&self) {
        self.state.lock().connections().for_each(|connection| connection.reset());
    }

    /// Stops listening, so that new connections are refused. Present ones go on.
    pub fn refuse(&self) {
        if let Some(acceptor) = self.acceptor.lock().take() {
            acceptor.stop(self.port());
        }
    }

    /// [`refuse`](Self::refuse) and [`reset`](Self::reset): the server looks dead.
    pub fn cut(&self) {
        self.refuse();
        self.reset();
    }

    /// Ends every fault. Delays stay.
    pub fn heal(&self) {
        self.set_drops_packets(false);
        let mut state = self.state.lock();
        state.drop_next_reply = false;
        state.set_all(Direction::Both, Flow::Open);
        drop(state);
        self.acceptor
            .lock()
            .get_or_insert_with(|| Acceptor::start(self.port(), self.state.clone()));
    }

    /// Sends new connections to another port, as a changed DNS record does. Present ones stay.
    pub fn retarget(&self, target: u16) {
        self.state.lock().target = target;
    }

    /// Replaces `from` with `to` in replies, wherever one read holds all of it.
    pub fn rewrite_replies(&self, from: &str, to: &str) {
        self.state.lock().rewrites.push((from.into(), to.into()));
    }

    /// The counts since the start, or since [`take_traffic`](Self::take_traffic).
    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    /// Returns the counts, and sets them back to zero.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.state.lock().traffic)
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> usize {
        self.state.lock().connections().count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

/// The thread that owns the listening socket.
#[derive(Debug)]
struct Acceptor {
    listener: Arc<TcpListener>,
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Acceptor {
    fn start(port: u16, state: Shared) -> Self {
        // A process in the middle of being spawned may still hold the previous listener.
        let socket = eventually_some("the proxy's port is free", || bind(port).ok());
        socket.listen(1024).expect("the proxy listens");
        let listener = Arc::new(TcpListener::from(socket));
        let stopping = Arc::new(AtomicBool::new(false));
        let (stop, socket) = (stopping.clone(), listener.clone());
        let thread = thread::spawn(move || {
            let clients = socket.incoming().take_while(|_| !stop.load(Ordering::SeqCst));
            for client in clients.flatten() {
                // With the target down, the client sees its connection close.
                let _ = Connection::open(client, &state);
            }
        });
        Self { listener, stopping, thread }
    }

    fn stop(self, port: u16) {
        self.stopping.store(true, Ordering::SeqCst);
        filter::set_drops_packets(&*self.listener, false);
        let _wake = TcpStream::connect(loopback(port));
        let _ = self.thread.join();
    }
}

fn replace(bytes: &mut Vec<u8>, from: &[u8], to: &[u8]) {
    let mut start = 0;
    while let Some(offset) = bytes[start..].windows(from.len()).position(|window| window == from) {
        start += offset;
        bytes.splice(start..start + from.len(), to.iter().copied());
        start += to.len();
    }
}
