//! Tries every order of events for two or three clients of one lock.
//!
//! Time stands still while anything else can happen, unless a disturbance moves it, so a search ends.

mod machines;

use std::time::Duration;

use ahash::AHashSet;
use machines::{Id, Input, Machines, Packet, Status};

use crate::protocol::request::Mode;
use crate::protocol::token::Permits;
use crate::state::{HoldSpec, LeaseOptions};
use crate::tests::simulation::plan::{Micros, SECOND};

const LEASE: Duration = Duration::from_secs(3);
const LIMIT: u32 = 2;

const LAPSE: Micros = 4 * SECOND;

/// Makes a test of each case under each of its disturbances. A case has a word for each client, with
/// a letter for each of its tasks: a `w`riter, a `r`eader, a writer that `l`ingers, or the weight of
/// a permit.
macro_rules! cases {
    ($($name:ident $clients:literal: $($test:ident)*;)*) => {$(
        mod $name {$(
            #[test]
            fn $test() {
                super::explore($clients, cases!(@$test));
            }
        )*}
    )*};
    (@undisturbed) => { super::Disturbance::None };
    (@cancel) => { super::Disturbance::Cancel };
    (@loss) => { super::Disturbance::Loss };
    (@repeat) => { super::Disturbance::Repeat };
    (@delay) => { super::Disturbance::Delay };
    (@lapse) => { super::Disturbance::Lapse };
}

cases! {
    two_writers "w w": undisturbed cancel loss repeat delay lapse;
    a_recall "l w": undisturbed cancel loss repeat;
    a_reader "r w": undisturbed cancel loss repeat;
    permits "1 2": undisturbed cancel loss repeat;
    a_turn "ww w": undisturbed;
    three_writers "w w w": undisturbed;
    two_readers "r r w": undisturbed;
}

/// What may happen once in a search, at any point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Disturbance {
    None,
    /// A task cancels its wait.
    Cancel,
    Loss,
    Repeat,
    /// Packets are so late, or a guard is kept so long, that the next timer fires.
    Delay,
    /// Everything stands still for longer than the lease, and than a place in the queue lasts.
    Lapse,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    now: Micros,
    clients: [Id; 3],
    store: Id,
    /// Sorted, since they arrive in any order.
    packets: Vec<Id>,
    /// The highest fence of any guard, and of a writer.
    fences: (i64, i64),
    is_disturbed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Client(usize, Input),
    Arrive(Id),
    /// Time passes until the next timer, because nothing else can happen.
    Wait(Micros),
    // The rest are disturbances.
    Cancel(usize, usize),
    Lose(Id),
    Repeat(Id),
    Delay(Micros),
}

struct Search {
    specs: Vec<Vec<HoldSpec>>,
    machines: Machines,
    seen: AHashSet<State>,
    path: Vec<Action>,
    disturbance: Disturbance,
}

/// Prints the number of states, or panics with what is broken and the way there.
fn explore(clients: &str, disturbance: Disturbance) {
    let specs: Vec<Vec<_>> = clients.split(' ').map(|it| it.chars().map(spec).collect()).collect();
    let machines = Machines::new(specs.clone());
    let mut search =
        Search { specs, machines, seen: AHashSet::new(), path: Vec::new(), disturbance };
    match search.visit(&State::default()) {
        Ok(()) => println!("{} states", search.seen.len()),
        Err(broken) => panic!("{broken}, after:\n{}", search.describe_path()),
    }
}

impl Search {
    fn visit(&mut self, state: &State) -> Result<(), String> {
        if state.now > 60 * SECOND || self.path.len() > 300 {
            return Err("the clients never come to rest".into());
        }
        let mut actions = self.ordinary_actions(state);
        if actions.is_empty() {
            return self.check_end(state);
        }
        if !state.is_disturbed {
            actions.extend(self.disturbances(state));
        }
        for action in actions {
            self.path.push(action);
            if let Some(next) = self.apply(state, action)?
                && self.seen.insert(next.clone())
            {
                self.visit(&next)?;
            }
            self.path.pop();
        }
        Ok(())
    }

    fn ordinary_actions(&self, state: &State) -> Vec<Action> {
        let mut actions: Vec<_> = state.packets.iter().map(|&id| Action::Arrive(id)).collect();
        for (client, specs) in self.specs.iter().enumerate() {
            let seen = &self.machines.clients[state.clients[client]];
            let held =
                (0..seen.tasks.len()).filter(|&it| matches!(seen.tasks[it], Status::Held { .. }));
            let inputs = held
                .map(Input::Leave)
                .chain((seen.tasks.len() < specs.len()).then_some(Input::Enter))
                .chain(seen.timer.filter(|&at| at <= state.now).map(|_| Input::Timer));
            actions.extend(inputs.map(|input| Action::Client(client, input)));
        }
        let wait = self.next_timer(state).filter(|_| actions.is_empty());
        actions.extend(wait.map(Action::Wait));
        actions
    }

    fn disturbances(&self, state: &State) -> Vec<Action> {
        let waiting = self.tasks(state).filter(|(.., status)| *status == Status::Waiting);
        match self.disturbance {
            Disturbance::None => Vec::new(),
            // Each request that is under way is sent again, which multiplies the orders.
            Disturbance::Delay | Disturbance::Lapse if state.packets.len() > 1 => Vec::new(),
            Disturbance::Cancel => {
                waiting.map(|(client, task, _)| Action::Cancel(client, task)).collect()
            }
            Disturbance::Loss => state.packets.iter().map(|&id| Action::Lose(id)).collect(),
            Disturbance::Repeat => state.packets.iter().map(|&id| Action::Repeat(id)).collect(),
            Disturbance::Delay => self.next_timer(state).map(Action::Delay).into_iter().collect(),
            Disturbance::Lapse => vec![Action::Delay(state.now + LAPSE)],
        }
    }

    /// Gives `None` for an action that does not apply.
    fn apply(&mut self, state: &State, action: Action) -> Result<Option<State>, String> {
        let mut next = state.clone();
        let take = |next: &mut State, id| {
            next.packets.remove(next.packets.binary_search(&id).unwrap());
        };
        match action {
            Action::Client(client, input) => self.step_client(&mut next, client, input)?,
            Action::Cancel(client, task) => {
                self.step_client(&mut next, client, Input::Leave(task))?
            }
            Action::Wait(until) | Action::Delay(until) => next.now = until,
            Action::Arrive(id) => {
                take(&mut next, id);
                if let (client, Packet::Answer(..) | Packet::Message(_)) = self.machines.packets[id]
                {
                    self.step_client(&mut next, client, Input::Packet(id))?;
                } else {
                    let (store, sent) = self.machines.step_server(next.store, next.now, id);
                    next.store = store;
                    next.packets.extend(sent);
                }
            }
            Action::Lose(id) => {
                take(&mut next, id);
                next.packets.extend(self.machines.lost(id));
            }
            Action::Repeat(id) => match self.machines.repeated(id) {
                Some(copy) => next.packets.push(copy),
                None => return Ok(None),
            },
        }
        let is_ordinary =
            matches!(action, Action::Client(..) | Action::Arrive(_) | Action::Wait(_));
        next.is_disturbed |= !is_ordinary;
        next.packets.sort_unstable();
        Ok(Some(next))
    }

    /// Gives a client an input, and checks fences, exclusion and permits.
    fn step_client(
        &mut self,
        state: &mut State,
        client: usize,
        input: Input,
    ) -> Result<(), String> {
        let from = state.clients[client];
        let (to, sent) = self.machines.step_client(client, from, state.now, input);
        state.clients[client] = to;
        state.packets.extend(sent);
        let mut held = Vec::new();
        for (holder, task, status) in self.tasks(&state.clone()) {
            let Status::Held { fence, until } = status else { continue };
            let spec = self.specs[holder][task];
            held.extend((state.now < until).then_some(spec));
            let was_waiting =
                self.machines.clients[from].tasks.get(task).is_none_or(|it| *it == Status::Waiting);
            if holder == client && was_waiting && spec.mode != Mode::Permit {
                let (any, writer) = state.fences;
                if fence < if spec.mode == Mode::Write { any + 1 } else { writer } {
                    return Err("a fence fell".into());
                }
                state.fences =
                    (any.max(fence), if spec.mode == Mode::Write { fence } else { writer });
            }
        }
        if held.len() > 1 && held.iter().any(|spec| spec.mode == Mode::Write) {
            return Err("two holders".into());
        }
        let weight: u32 = held.iter().filter_map(|spec| Some(spec.permits?.weight)).sum();
        if weight > LIMIT { Err("too many permits are out".into()) } else { Ok(()) }
    }

    fn check_end(&mut self, state: &State) -> Result<(), String> {
        if self.tasks(state).any(|(.., status)| status == Status::Waiting) {
            return Err("a waiter is never served".into());
        }
        // A request that runs with no answer can leave a hold to run out.
        let may_have_orphan = matches!(self.disturbance, Disturbance::Loss | Disturbance::Repeat);
        let when = state.now + if may_have_orphan && state.is_disturbed { LAPSE } else { 0 };
        let keys = self.machines.leftovers(state.store, when);
        if keys.is_empty() { Ok(()) } else { Err(format!("something is left behind: {keys:?}")) }
    }

    /// Each task that has started, after its client and its number there.
    fn tasks(&self, state: &State) -> impl Iterator<Item = (usize, usize, Status)> {
        state.clients.into_iter().enumerate().flat_map(|(client, id)| {
            let tasks = self.machines.clients[id].tasks.iter().enumerate();
            tasks.map(move |(task, &status)| (client, task, status))
        })
    }

    fn next_timer(&self, state: &State) -> Option<Micros> {
        let timers = state.clients.iter().filter_map(|&id| self.machines.clients[id].timer);
        timers.filter(|&at| at > state.now).min()
    }

    fn describe_path(&self) -> String {
        let describe = |action: &Action| match *action {
            Action::Arrive(id) | Action::Lose(id) | Action::Repeat(id) => {
                format!("{action:?}: {:?}\n", self.machines.packets[id])
            }
            _ => format!("{action:?}\n"),
        };
        self.path.iter().map(describe).collect()
    }
}

fn spec(letter: char) -> HoldSpec {
    let linger = if letter == 'l' { Duration::from_millis(100) } else { Duration::ZERO };
    let permits = letter.to_digit(10).map(|weight| Permits { weight, limit: LIMIT });
    let mode = match letter {
        'r' => Mode::Read,
        'w' | 'l' => Mode::Write,
        _ => Mode::Permit,
    };
    HoldSpec { mode, options: LeaseOptions { linger, ..LeaseOptions::renewed(LEASE) }, permits }
}
