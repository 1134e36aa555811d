//! Several clients' lock states against the model, over a network that delays, reorders, repeats and
//! loses, and with clients that freeze. Time is virtual.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use tokio::sync::oneshot;

use super::lock::{Lock, excludes};
use crate::backend::Capabilities;
use crate::clock::{Clock, Instant, VIRTUAL_NOW};
use crate::error::{Error, ErrorKind, Result};
use crate::owner::Owner;
use crate::protocol::fence::{full_fence, server_fence};
use crate::protocol::keys::Namespace;
use crate::protocol::reply::{Notice, Outcome, Reply};
use crate::protocol::request::{Grant, Mode, Request};
use crate::protocol::token::Tokens;
use crate::state::{
    AcquireSpec, Config, Context, GuardState, HoldSpec, LeaseOptions, LockState, WaitPolicy,
};

const CLIENTS: usize = 3;
const LEASE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Step {
    Enter {
        client: usize,
        mode: Mode,
        owner: Option<usize>,
        policy: WaitPolicy,
        renewed: bool,
    },
    Task(Index, Call),
    Resume {
        client: usize,
        ticket: Index,
    },
    Packet(Index, Fate),
    /// Delivers everything, in order.
    Flush,
    /// Time passes, unnoticed by the frozen client if there is one.
    Sleep {
        millis: u64,
        frozen: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Leave,
    LeaveAfter,
    Extend,
    Convert,
    Detach,
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Arrives,
    ArrivesTwice,
    Lost,
}

#[derive(Clone, Debug)]
enum Packet {
    Request(Request),
    /// A copy that runs, and whose answer nobody hears.
    Echo(Request),
    Answer(Request, Outcome),
    Notice(Notice),
}

struct Task {
    client: usize,
    owner: Option<usize>,
    mode: Mode,
    guard: Arc<GuardState>,
    /// Set once the grant has been checked.
    fence: Option<i64>,
    upgrade: Option<oneshot::Receiver<Result<Reply>>>,
    /// It took its turn in the queue, which a resumed hold does not.
    queued: bool,
}

struct World {
    now: Instant,
    server: Lock,
    clients: Vec<(LockState, Context, [Owner; 2])>,
    network: Vec<(usize, Packet)>,
    tasks: Vec<Task>,
    tickets: Vec<(Grant, i64)>,
    /// The highest fences granted to a writer, and to anybody.
    highest: (i64, i64),
}

impl World {
    fn new(turn: Option<Duration>) -> Self {
        let config = Config {
            turn,
            response_timeout: Duration::from_secs(2),
            outage_limit: Duration::from_secs(15),
            backend: Capabilities { clock: Clock::Virtual, ..Capabilities::ONE_PRIMARY },
        };
        let client = |index: usize| {
            let lock = LockState::new(Namespace::new(b"").lock(b"lock").unwrap());
            let tokens = Tokens::with_id(index as u128, &index.to_string());
            (
                lock,
                Context::new(config, tokens, "model", index as u64),
                [Owner::new(), Owner::named("request")],
            )
        };
        let now = VIRTUAL_NOW.get();
        Self {
            now,
            server: Lock::default(),
            clients: (0..CLIENTS).map(client).collect(),
            network: vec![],
            tasks: vec![],
            tickets: vec![],
            highest: (0, 0),
        }
    }

    fn apply<T>(
        &mut self,
        client: usize,
        event: impl FnOnce(&mut LockState, &mut Context) -> T,
    ) -> T {
        let (lock, cx, _) = &mut self.clients[client];
        cx.now = self.now;
        let result = event(lock, cx);
        lock.advance(cx);
        assert!(
            lock.next_deadline(cx).is_none_or(|next| next >= self.now),
            "a timer is in the past: {lock:#?}"
        );
        let effects = std::mem::take(&mut cx.effects);
        self.network
            .extend(effects.requests.into_iter().map(|request| (client, Packet::Request(request))));
        effects.replies.into_iter().for_each(|(caller, reply)| drop(caller.send(reply)));
        result
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Enter { client, mode, owner, policy, renewed } => {
                let options = LeaseOptions { renewed, ..LeaseOptions::renewed(LEASE) };
                let spec =
                    spec(mode, options, owner.map(|owner| self.clients[client].2[owner].clone()));
                let guard = self.apply(client, |lock, cx| lock.enter(spec, policy, cx));
                self.tasks.push(Task {
                    client,
                    owner,
                    mode,
                    guard,
                    fence: None,
                    upgrade: None,
                    queued: true,
                });
            }
            Step::Task(which, call) if !self.tasks.is_empty() => {
                self.call(which.index(self.tasks.len()), call)
            }
            Step::Resume { client, ticket } if !self.tickets.is_empty() => {
                let (grant, fence) = ticket.get(&self.tickets).clone();
                let spec = spec(Mode::Write, LeaseOptions::renewed(LEASE), None);
                let guard = self.apply(client, |lock, cx| lock.resume(grant, fence, spec, cx));
                self.tasks.push(Task {
                    client,
                    owner: None,
                    mode: Mode::Write,
                    guard,
                    fence: None,
                    upgrade: None,
                    queued: false,
                });
            }
            Step::Packet(which, fate) if !self.network.is_empty() => {
                self.carry(which.index(self.network.len()), fate)
            }
            Step::Flush => self.flush(),
            Step::Sleep { millis, frozen } => self.sleep(Duration::from_millis(millis), frozen),
            _ => {}
        }
        self.check();
    }

    fn call(&mut self, index: usize, call: Call) {
        let Task { client, mode, fence, .. } = self.tasks[index];
        let (guard, (caller, reply)) = (self.tasks[index].guard.clone(), oneshot::channel());
        let is_guard = fence.is_some() && self.tasks[index].upgrade.is_none();
        let keeps_guard = match (call, mode) {
            (Call::Extend, _) if is_guard => {
                self.apply(client, |lock, cx| lock.extend(&guard, LEASE * 2, caller, cx)).is_ok()
            }
            (Call::Convert, Mode::Write) if is_guard => {
                self.tasks[index].mode = Mode::Read;
                self.apply(client, |lock, cx| lock.downgrade(&guard, caller, cx)).is_ok()
            }
            (Call::Convert, Mode::Read) if is_guard => {
                self.tasks[index].upgrade = Some(reply);
                self.apply(client, |lock, cx| lock.upgrade(&guard, caller, cx)).is_ok()
            }
            (Call::Detach, Mode::Write) if is_guard => {
                let token = self.apply(client, |lock, cx| lock.detach(&guard, caller, cx)).ok();
                self.tickets.extend(token.zip(fence).map(|(token, fence)| {
                    (Grant { token, fence: server_fence(fence), mode }, fence)
                }));
                false
            }
            (Call::LeaveAfter, Mode::Write) if is_guard => {
                self.apply(client, |lock, cx| {
                    lock.leave_after(&guard, Some(LEASE / 2), Some(caller), cx)
                });
                false
            }
            _ => false,
        };
        if !keeps_guard {
            self.apply(client, |lock, cx| lock.leave(&guard, None, cx));
            self.tasks.remove(index);
        }
    }

    fn carry(&mut self, index: usize, fate: Fate) {
        let (client, packet) = self.network.remove(index);
        match (packet, fate) {
            (Packet::Request(request) | Packet::Answer(request, _), Fate::Lost) => {
                self.network.push((client, Packet::Answer(request, Err(Error::silence().into()))));
            }
            (_, Fate::Lost) => {}
            (Packet::Request(request), _) => {
                self.network.extend(
                    matches!(fate, Fate::ArrivesTwice)
                        .then(|| (client, Packet::Echo(request.clone()))),
                );
                let reply = self.server.serve(&request, self.now);
                self.network.push((client, Packet::Answer(request, Ok(reply))));
            }
            (Packet::Echo(request), _) => drop(self.server.serve(&request, self.now)),
            (Packet::Answer(request, outcome), _) => {
                self.apply(client, |lock, cx| lock.answered(&request, outcome, cx))
            }
            (Packet::Notice(notice), _) => {
                self.network.extend(
                    matches!(fate, Fate::ArrivesTwice)
                        .then(|| (client, Packet::Notice(notice.clone()))),
                );
                self.apply(client, |lock, cx| lock.noticed(&notice, cx));
            }
        }
        let addressed =
            |notice: Notice| (notice.token.label().parse().unwrap(), Packet::Notice(notice));
        self.network.extend(self.server.notices.drain(..).map(addressed));
        self.check();
    }

    fn flush(&mut self) {
        for _ in 0..10_000 {
            if self.network.is_empty() {
                return;
            }
            self.carry(0, Fate::Arrives);
        }
        panic!("the traffic does not end");
    }

    /// Fires exactly the timers that the lock states ask for, so that one they forget shows as a hang.
    fn sleep(&mut self, time: Duration, frozen: Option<usize>) {
        let end = self.now + time;
        for _ in 0..10_000 {
            let awake =
                self.clients.iter().enumerate().filter(|(client, _)| Some(*client) != frozen);
            let timers =
                awake.filter_map(|(client, (lock, cx, _))| Some((lock.next_deadline(cx)?, client)));
            let Some((due, client)) = timers.min().filter(|(due, _)| *due <= end) else {
                self.set_time(end);
                return;
            };
            self.set_time(self.now.max(due));
            self.apply(client, |_, _| ());
            self.check();
        }
        panic!("the timers do not end");
    }

    fn set_time(&mut self, now: Instant) {
        self.now = now;
        VIRTUAL_NOW.set(now);
    }

    fn is_held(&self, task: &Task) -> bool {
        task.guard.is_held()
    }

    fn check(&mut self) {
        for index in 0..self.tasks.len() {
            self.check_news(index);
        }
        let holders: Vec<_> = self.tasks.iter().filter(|task| self.is_held(task)).collect();
        for (nth, one) in holders.iter().enumerate() {
            for other in &holders[..nth] {
                assert!(
                    !excludes(one.mode, other.mode) || is_same_owner(one, other),
                    "two holders: {:#?}",
                    self.clients
                );
            }
            let is_backed = |(token, expiry): &(crate::protocol::token::HolderToken, Instant)| {
                token.label() == one.client.to_string() && *expiry >= one.guard.valid_until()
            };
            assert!(
                self.server.holders.iter().any(is_backed),
                "a guard outlasts its hold: {:#?}",
                self.server
            );
        }
    }

    /// Checks the fence and the order of a grant or an upgrade that has just happened.
    fn check_news(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        let upgrade = task.upgrade.as_mut().and_then(|reply| reply.try_recv().ok());
        task.upgrade.take_if(|_| upgrade.is_some());
        let (fence, is_upgrade) = match (upgrade, task.guard.verdict()) {
            (Some(Ok(Reply::Granted(fence, _))), _) => (full_fence(fence, 0), true),
            (_, Some(Ok(Some(fence)))) if task.fence.is_none() => (fence, false),
            _ => return,
        };
        task.fence = Some(fence);
        task.mode = if is_upgrade { Mode::Write } else { task.mode };

        let task = &self.tasks[index];
        let is_nested = self.tasks.iter().any(|other| {
            !Arc::ptr_eq(&other.guard, &task.guard)
                && is_same_owner(task, other)
                && other.fence.is_some()
        });
        if is_upgrade || (task.queued && !is_nested) {
            let floor = if task.mode == Mode::Write { self.highest.1 + 1 } else { self.highest.0 };
            assert!(fence >= floor, "fence {fence} for {:?} after {:?}", task.mode, self.highest);
        }
        if task.queued && !is_nested && !is_upgrade {
            // Readers at the head ask together, and enter as their answers come.
            let overtaken = self.tasks[..index].iter().any(|other| {
                other.client == task.client
                    && other.queued
                    && excludes(other.mode, task.mode)
                    && other.guard.verdict().is_none()
            });
            let came_with_sibling = task.owner.is_some()
                && self.tasks[..index].iter().any(|other| is_same_owner(task, other));
            assert!(
                !overtaken || came_with_sibling,
                "a task was served before an earlier one of its client"
            );
        }
        self.highest = (
            if task.mode == Mode::Write { self.highest.0.max(fence) } else { self.highest.0 },
            self.highest.1.max(fence),
        );
    }

    /// On a network that works again, every task that still waits is served, and nothing is left.
    fn drain(&mut self, errors: &[ErrorKind]) {
        for _ in 0..600 {
            self.flush();
            match self.tasks.iter().position(|task| task.guard.verdict().is_some()) {
                Some(index) => {
                    let error = self.tasks[index].guard.verdict().and_then(Result::err);
                    assert!(
                        error.as_ref().is_none_or(|error| errors.contains(&error.kind())),
                        "{error:?}"
                    );
                    self.call(index, Call::Leave);
                    self.check();
                }
                None if self.clients.iter().all(|(lock, ..)| lock.is_idle()) => {
                    return assert!(self.tasks.is_empty());
                }
                None => self.sleep(Duration::from_millis(100), None),
            }
        }
        panic!("it does not come to rest: {:#?} {:#?}", self.clients, self.server);
    }
}

fn spec(mode: Mode, options: LeaseOptions, owner: Option<Owner>) -> AcquireSpec {
    let request_id = owner.as_ref().and_then(Owner::request_id).cloned();
    AcquireSpec { hold: HoldSpec { mode, options, permits: None }, owner, request_id }
}

fn is_same_owner(one: &Task, other: &Task) -> bool {
    one.owner.is_some() && (one.client, one.owner) == (other.client, other.owner)
}

fn enter() -> impl Strategy<Value = Step> {
    let policy = prop_oneof![
        4 => Just(WaitPolicy::Forever),
        1 => Just(WaitPolicy::Try),
        1 => (0..3000_u64).prop_map(|millis| WaitPolicy::For(Duration::from_millis(millis))),
    ];
    let mode = prop::sample::select(&[Mode::Read, Mode::Write][..]);
    (0..CLIENTS, mode, prop::option::weighted(0.3, 0..2_usize), policy, prop::bool::weighted(0.8))
        .prop_map(|(client, mode, owner, policy, renewed)| Step::Enter {
            client,
            mode,
            owner,
            policy,
            renewed,
        })
}

fn task(calls: &'static [Call]) -> impl Strategy<Value = Step> {
    (any::<Index>(), prop::sample::select(calls)).prop_map(|(which, call)| Step::Task(which, call))
}

fn packet(fates: &'static [Fate]) -> impl Strategy<Value = Step> {
    (any::<Index>(), prop::sample::select(fates))
        .prop_map(|(which, fate)| Step::Packet(which, fate))
}

fn resume() -> impl Strategy<Value = Step> {
    (0..CLIENTS, any::<Index>()).prop_map(|(client, ticket)| Step::Resume { client, ticket })
}

fn sleep() -> impl Strategy<Value = Step> {
    let millis = prop_oneof![3 => 0..20_u64, 2 => 0..1500_u64, 1 => 0..6000_u64];
    (millis, prop::option::weighted(0.3, 0..CLIENTS))
        .prop_map(|(millis, frozen)| Step::Sleep { millis, frozen })
}

fn turn() -> impl Strategy<Value = Option<Duration>> {
    prop::option::of(prop::sample::select(&[0, 2, 500][..]).prop_map(Duration::from_millis))
}

proptest! {
    #![proptest_config(crate::seeded::seeded(400))]

    #[test]
    fn holders_exclude_each_other_under_any_faults(
        turn in turn(),
        steps in prop::collection::vec(prop_oneof![
            5 => enter(),
            3 => task(&[Call::Leave, Call::Convert]),
            2 => task(&[Call::LeaveAfter, Call::Extend, Call::Detach]),
            1 => resume(),
            7 => packet(&[Fate::Arrives]),
            5 => packet(&[Fate::ArrivesTwice, Fate::Lost]),
            2 => Just(Step::Flush),
            3 => sleep(),
        ], 1..150),
    ) {
        let mut world = World::new(turn);
        steps.into_iter().for_each(|step| world.step(step));
        use ErrorKind::{Deadlock, Lost, Overloaded, Unavailable};
        world.drain(&[Deadlock, Unavailable, Overloaded, Lost]);
    }

    /// Every request is answered within 20 ms, so a wait that runs out is never an outage.
    #[test]
    fn a_working_server_is_never_blamed(
        turn in turn(),
        rounds in prop::collection::vec((
            prop::collection::vec(prop_oneof![4 => enter(), 1 => task(&[Call::Leave, Call::Convert])], 0..4),
            1..10_u64,
        ), 1..200),
    ) {
        let mut world = World::new(turn);
        for (steps, millis) in rounds {
            steps.into_iter().for_each(|step| world.step(step));
            for _ in 0..world.network.len() {
                world.carry(0, Fate::Arrives);
            }
            world.sleep(Duration::from_millis(millis), None);
            for error in world.tasks.iter().filter_map(|task| task.guard.verdict()?.err()) {
                prop_assert_eq!(error.kind(), ErrorKind::Deadlock, "{}", error);
            }
        }
    }

    /// Requests overtake each other, but each is answered.
    #[test]
    fn cancelling_leaves_nothing_on_the_server(
        turn in turn(),
        steps in prop::collection::vec(prop_oneof![
            2 => enter(),
            2 => task(&[Call::Leave, Call::Leave, Call::Extend, Call::Convert]),
            5 => packet(&[Fate::Arrives]),
        ], 1..150),
    ) {
        let mut world = World::new(turn);
        steps.into_iter().for_each(|step| world.step(step));
        let start = world.now;
        world.drain(&[ErrorKind::Deadlock]);
        let server = &world.server;
        prop_assert!(server.holders.is_empty() && server.queue.is_empty(), "{:#?}", server);
        prop_assert!(world.now - start < LEASE / 2, "somebody waited for a lease to end");
    }
}
