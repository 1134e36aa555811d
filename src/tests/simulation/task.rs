//! What a simulated task can do: the calls that the library's handles and guards make.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::oneshot;

use super::checker::Call;
use super::plan::{Feature, Features, Micros};
use super::world::{ClientEvent, World, trace};
use crate::error::{Error, Result};
use crate::protocol::reply::Reply;
use crate::protocol::request::Op;
use crate::state::{AcquireSpec, Context, GuardState, HoldSpec, LockState, ReplyTo, WaitPolicy};

/// A task's handle on its client. Tasks have no wakers: all are polled after each of its events.
#[derive(Clone)]
pub struct Task {
    pub world: Rc<RefCell<World>>,
    pub client: usize,
}

/// What a task asks for.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub lock: usize,
    pub hold: HoldSpec,
    pub owner: Option<usize>,
    pub request_id: Option<u8>,
    pub features: Features,
}

/// A wait or a hold, which ends when this is dropped.
pub struct Guard {
    pub id: u64,
    pub state: Arc<GuardState>,
    pub lock: usize,
    task: Task,
}

impl Task {
    pub fn now(&self) -> Micros {
        self.world.borrow().now
    }

    pub async fn sleep(&self, time: Micros) {
        let end = self.now() + time;
        self.world.borrow_mut().tell(self.client, time, ClientEvent::Wake);
        until(|| (self.now() >= end).then_some(())).await;
    }

    /// Gives `None` if the lock is busy or the call fails.
    pub async fn acquire(&self, wish: Wish, policy: WaitPolicy) -> Option<Guard> {
        let guard = self.begin(wish, false, |lock, spec, cx| lock.enter(spec, policy, cx));
        let verdict = until(|| guard.state.verdict()).await;
        self.world.borrow().check_verdict(guard.id, policy, &verdict);
        guard.granted().await
    }

    pub fn begin(
        &self,
        wish: Wish,
        is_resumed: bool,
        start: impl FnOnce(&mut LockState, AcquireSpec, &mut Context) -> Arc<GuardState>,
    ) -> Guard {
        let Wish { lock, hold, owner, request_id, features } = wish;
        let (world, client) = (&mut *self.world.borrow_mut(), self.client);
        let spec = AcquireSpec {
            hold,
            owner: owner.map(|owner| world.clients[client].owners[owner].clone()),
            request_id: request_id.map(|id| id.to_string().into()),
        };
        let id = world.serial();
        trace!(world, "client {client} starts guard {id}: {wish:?}");
        let state = world.apply(client, lock, |lock, cx| start(lock, spec, cx));
        let call = Call {
            client,
            lock,
            state: state.clone(),
            mode: hold.mode,
            weight: hold.permits.map_or(0, |permits| permits.weight),
            owner,
            features: features.before_any_step().with(Feature::Ticket, is_resumed),
            since: world.now,
            is_renewed: hold.options.span().is_none(),
            is_resumed,
            token: None,
            is_lost: false,
            was_excused: false,
        };
        world.checker.calls.insert(id, call);
        world.check_guards();
        Guard { id, state, lock, task: self.clone() }
    }

    /// Sends a request that belongs to no guard.
    pub async fn request(&self, lock: usize, op: Op) -> Option<Reply> {
        let start = |lock: &mut LockState, caller, cx: &mut _| {
            lock.request(op, caller, cx);
            Ok(())
        };
        self.call(lock, start).await
    }

    /// Applies an event, and waits for its reply. Gives `None` for an error that may happen.
    async fn call(
        &self,
        lock: usize,
        start: impl FnOnce(&mut LockState, ReplyTo, &mut Context) -> Result<()>,
    ) -> Option<Reply> {
        let (since, (caller, reply)) = (self.now(), oneshot::channel());
        let begun =
            self.world.borrow_mut().apply(self.client, lock, |it, cx| start(it, caller, cx));
        match begun {
            Ok(()) => self.allow(reply.await.expect("a caller was dropped with no reply"), since),
            Err(error) => self.allow(Err(error), since),
        }
    }

    fn allow<T>(&self, result: Result<T>, since: Micros) -> Option<T> {
        result.map_err(|error: Error| self.world.borrow().check_error(&error, since)).ok()
    }
}

impl Guard {
    pub async fn granted(self) -> Option<Self> {
        let since = self.task.now();
        let verdict = until(|| self.state.verdict()).await;
        self.task.allow(verdict, since)??;
        self.is_held().then_some(self)
    }

    pub fn fence(&self) -> i64 {
        self.state.verdict().unwrap().unwrap().unwrap()
    }

    pub fn is_held(&self) -> bool {
        let world = self.task.world.borrow();
        world.clients[self.task.client].show_clock(world.now);
        self.state.is_held()
    }

    pub fn apply(&self, event: impl FnOnce(&mut LockState, &GuardState, &mut Context)) {
        let world = &mut *self.task.world.borrow_mut();
        world.apply(self.task.client, self.lock, |lock, cx| event(lock, &self.state, cx));
    }

    pub async fn call(
        &self,
        start: impl FnOnce(&mut LockState, &GuardState, ReplyTo, &mut Context) -> Result<()>,
    ) -> Option<Reply> {
        self.task.call(self.lock, |lock, caller, cx| start(lock, &self.state, caller, cx)).await
    }

    /// From now on, a fault that strikes this guard has met that feature.
    pub fn starts(&self, feature: Feature) {
        self.describe(|call| call.features = call.features.with(feature, true));
    }

    /// Changes what the checker knows of it.
    pub fn describe(&self, change: impl FnOnce(&mut Call)) {
        change(self.task.world.borrow_mut().checker.calls.get_mut(&self.id).unwrap());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.task.world.borrow_mut().note_end(self.id);
        if self.task.world.borrow().clients[self.task.client].is_alive && !self.state.is_ended() {
            self.apply(|lock, guard, cx| lock.leave(guard, None, cx));
        }
    }
}

async fn until<T>(check: impl Fn() -> Option<T>) -> T {
    poll_fn(|_| check().map_or(Poll::Pending, Poll::Ready)).await
}
