//! The real client and the real server as tables of transitions between numbered states.
//!
//! A lock's state cannot be cloned, so a client is rebuilt from the inputs that led to it, once for
//! each new transition. Two clients are in the same state if they print the same.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::backend::scripted::Store;
use crate::error::Error;
use crate::protocol::grace::Gate;
use crate::protocol::reply::{Notice, Outcome};
use crate::protocol::request::Request;
use crate::state::{AcquireSpec, GuardState, HoldSpec, Verdict, WaitPolicy};
use crate::tests::simulation::plan::Micros;
use crate::tests::simulation::process::{Process, fire_timers, key, token_id};
use crate::tests::simulation::server::{Server, is_counter};

/// The number of a packet, or of a state of a client or of the server.
pub type Id = usize;

#[derive(Clone, Debug)]
pub enum Packet {
    Request(Request),
    /// A second copy of a request, whose answer nobody hears.
    Repeat(Request),
    Answer(Request, Outcome),
    Message(Notice),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// The client's next task asks for the lock.
    Enter,
    /// This task cancels its wait or drops its guard.
    Leave(usize),
    Packet(Id),
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Waiting,
    Held { fence: i64, until: Micros },
    Over,
}

#[derive(Default)]
pub struct ClientState {
    /// Of the tasks that have started.
    pub tasks: Vec<Status>,
    pub timer: Option<Micros>,
    history: Vec<(Micros, Input)>,
}

/// A new state, and the packets sent on the way to it.
pub type Transition = (Id, Vec<Id>);

pub struct Machines {
    /// The first is that of a client which has done nothing.
    pub clients: Vec<ClientState>,
    /// Each with the client that it is from or for.
    pub packets: Vec<(usize, Packet)>,
    specs: Vec<Vec<HoldSpec>>,
    stores: Vec<Store>,
    server: Server,
    client_ids: HashMap<u128, Id>,
    packet_ids: HashMap<u128, Id>,
    store_ids: HashMap<Store, Id>,
    client_steps: HashMap<(usize, Id, Micros, Input), Transition>,
    server_steps: HashMap<(Id, Micros, Id), Transition>,
}

impl Machines {
    /// `specs` has what each task of each client asks for.
    pub fn new(specs: Vec<Vec<HoldSpec>>) -> Self {
        let mut server = Server::new();
        (0..specs.len()).for_each(|client| _ = server.set_listening(&process(client).id, true));
        Self {
            clients: vec![ClientState::default()],
            packets: Vec::new(),
            specs,
            stores: vec![Store::default()],
            server,
            client_ids: HashMap::new(),
            packet_ids: HashMap::new(),
            store_ids: HashMap::new(),
            client_steps: HashMap::new(),
            server_steps: HashMap::new(),
        }
    }

    pub fn step_client(
        &mut self,
        client: usize,
        from: Id,
        now: Micros,
        input: Input,
    ) -> Transition {
        if let Some(known) = self.client_steps.get(&(client, from, now, input)) {
            return known.clone();
        }
        let history = [&self.clients[from].history[..], &[(now, input)]].concat();
        let (mut process, mut guards, mut requests) = (process(client), Vec::new(), Vec::new());
        for &(now, input) in &history {
            requests = self.apply(client, &mut process, &mut guards, now, input);
        }
        let status =
            |guard: &Option<Arc<GuardState>>| match guard.as_ref().map(|it| (it, it.verdict())) {
                Some((_, None)) => Status::Waiting,
                Some((guard, Some(Verdict::Granted(fence)))) if guard.is_held() => {
                    Status::Held { fence, until: process.true_time(guard.valid_until()) }
                }
                Some((_, Some(refusal @ (Verdict::Busy | Verdict::Failed(_))))) => {
                    panic!("a wait with no limit was turned away: {refusal:?}")
                }
                _ => Status::Over,
            };
        let tasks: Vec<_> = guards.iter().map(status).collect();
        let timer = process.table.next_timer().map(|at| process.true_time(at));
        let print = format!("{client} {tasks:?} {:?}", process.table);
        let state = || ClientState { tasks, timer, history };
        let to =
            intern(self.client_ids.entry(xxh3_128(print.as_bytes())), &mut self.clients, state);
        let sent =
            requests.into_iter().map(|it| self.packet(client, Packet::Request(it))).collect();
        self.client_steps.entry((client, from, now, input)).or_insert((to, sent)).clone()
    }

    pub fn step_server(&mut self, from: Id, now: Micros, packet: Id) -> Transition {
        if let Some(known) = self.server_steps.get(&(from, now, packet)) {
            return known.clone();
        }
        let (client, Packet::Request(request) | Packet::Repeat(request)) =
            self.packets[packet].clone()
        else {
            panic!("only requests go to the server");
        };
        *self.server.data() = self.stores[from].clone();
        let (mut outcomes, messages) = self.server.serve(
            &process(client).id,
            true,
            Gate::Open,
            std::slice::from_ref(&request),
            now,
        );
        let message = |it: Notice| self.packet(token_id(&it.token).0, Packet::Message(it));
        let mut sent: Vec<_> = messages.into_iter().map(message).collect();
        if let Packet::Request(_) = self.packets[packet].1 {
            sent.push(self.packet(client, Packet::Answer(request, outcomes.remove(0))));
        }
        let store = self.server.data().clone();
        let to = intern(self.store_ids.entry(store.clone()), &mut self.stores, || store);
        self.server_steps.entry((from, now, packet)).or_insert((to, sent)).clone()
    }

    /// What takes a packet's place if it is lost.
    pub fn lost(&mut self, packet: Id) -> Option<Id> {
        let (client, Packet::Request(request) | Packet::Answer(request, _)) =
            self.packets[packet].clone()
        else {
            return None;
        };
        Some(self.packet(client, Packet::Answer(request, Err(Error::silence().into()))))
    }

    /// The second copy of a request or a message.
    pub fn repeated(&mut self, packet: Id) -> Option<Id> {
        match self.packets[packet].clone() {
            (client, Packet::Request(request)) => {
                Some(self.packet(client, Packet::Repeat(request)))
            }
            (_, Packet::Message(_)) => Some(packet),
            _ => None,
        }
    }

    /// The keys on the server, other than the fence counter.
    pub fn leftovers(&mut self, store: Id, now: Micros) -> Vec<String> {
        *self.server.data() = self.stores[store].clone();
        let keys = self.server.keys(now).into_iter().filter(|key| !is_counter(key));
        keys.map(|key| key.escape_ascii().to_string()).collect()
    }

    fn apply(
        &self,
        client: usize,
        process: &mut Process,
        guards: &mut Vec<Option<Arc<GuardState>>>,
        now: Micros,
        input: Input,
    ) -> Vec<Request> {
        if input == Input::Timer {
            return process.update(now, fire_timers).1;
        }
        let event = |lock: &mut crate::state::LockState, cx: &mut _| match input {
            Input::Enter => {
                let hold = self.specs[client][guards.len()];
                let spec = AcquireSpec { hold, owner: None, request_id: None };
                guards.push(Some(lock.enter(spec, WaitPolicy::Forever, cx)));
            }
            Input::Leave(task) => lock.leave(&guards[task].take().unwrap(), None, cx),
            Input::Packet(packet) => match &self.packets[packet].1 {
                Packet::Answer(request, outcome) => lock.answered(request, outcome.clone(), cx),
                Packet::Message(notice) => lock.noticed(notice, cx),
                Packet::Request(_) | Packet::Repeat(_) => panic!("requests go to the server"),
            },
            Input::Timer => {}
        };
        process.update(now, |table| table.apply(&key(0), event)).1
    }

    fn packet(&mut self, client: usize, packet: Packet) -> Id {
        let print = xxh3_128(format!("{client} {packet:?}").as_bytes());
        intern(self.packet_ids.entry(print), &mut self.packets, || (client, packet))
    }
}

fn process(client: usize) -> Process {
    Process::new(client, None, false, 0)
}

fn intern<K, T>(id: Entry<'_, K, Id>, all: &mut Vec<T>, new: impl FnOnce() -> T) -> Id {
    *id.or_insert_with(|| {
        all.push(new());
        all.len() - 1
    })
}
