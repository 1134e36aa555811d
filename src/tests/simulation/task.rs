//! What a simulated task can do: the calls that the library's handles and guards make.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::checker::Call;
use super::plan::{Feature, Features, Micros};
use super::process::{key, lock_of};
use super::world::{ClientEvent, World, trace};
use crate::error::{Error, ErrorKind, Result};
use crate::handle::steps::{Held, Steps};
use crate::protocol::fence::ServerFence;
use crate::protocol::keys::Key;
use crate::protocol::reply::Reply;
use crate::protocol::request::Op;
use crate::state::{
    AcquireSpec, Config, Context, GuardState, HoldSpec, LockState, ReplyTo, Verdict, WaitPolicy,
    Watch, WatcherId,
};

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

/// What the library's calls of several steps run on.
pub struct Handle {
    pub task: Task,
    pub wish: Wish,
}

/// A wait or a hold, which ends when this is dropped.
pub struct Guard {
    pub id: u64,
    pub state: Arc<GuardState>,
    pub lock: usize,
    pub task: Task,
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
        self.allow(self.enter(wish, policy)).await?
    }

    /// Starts to wait, and gives the end of the wait.
    fn enter(
        &self,
        wish: Wish,
        policy: WaitPolicy,
    ) -> impl Future<Output = Result<Option<Guard>>> + use<> {
        let guard = self.begin(wish, false, |lock, spec, cx| lock.enter(spec, policy, cx));
        async move {
            let verdict = until(|| guard.state.verdict()).await;
            guard.task.world.borrow().check_verdict(guard.id, policy, &verdict);
            guard.granted().await
        }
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
            hold,
            mode: hold.mode,
            owner,
            features: features.before_any_step().with(Feature::Ticket, is_resumed),
            since: world.now,
            is_renewed: hold.options.span().is_none(),
            is_resumed,
            token: None,
            audited_until: None,
            is_lost: false,
            is_converting: false,
            group: Vec::new(),
            excuse: None,
        };
        world.checker.calls.insert(id, call);
        world.check_guards();
        Guard { id, state, lock, task: self.clone() }
    }

    /// Sends a request that belongs to no guard.
    pub async fn request(&self, lock: usize, op: Op, limit: Option<Duration>) -> Result<Reply> {
        let start = |lock: &mut LockState, caller, cx: &mut _| {
            lock.request_within(op, limit, caller, cx);
            Ok(())
        };
        self.call(lock, start).await
    }

    /// Makes a call. Gives `None` for an error that may happen.
    pub async fn allow<T>(&self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let since = self.now();
        call.await.map_err(|error| self.world.borrow().check_error(&error, since)).ok()
    }

    /// Applies an event, and waits for its reply.
    pub async fn call(
        &self,
        lock: usize,
        start: impl FnOnce(&mut LockState, ReplyTo, &mut Context) -> Result<()>,
    ) -> Result<Reply> {
        let (caller, reply) = oneshot::channel();
        self.world.borrow_mut().apply(self.client, lock, |it, cx| start(it, caller, cx))?;
        reply.await.expect("a caller was dropped with no reply")
    }
}

impl Steps for Handle {
    type Guard = Guard;

    fn now(&self) -> Instant {
        let world = self.task.world.borrow();
        world.clients[self.task.client].show_clock(world.now)
    }

    fn config(&self) -> Config {
        self.task.world.borrow().clients[self.task.client].table.cx.config
    }

    async fn take(&self, key: &Key, policy: WaitPolicy) -> Result<Option<Guard>> {
        let (wish, since) = (Wish { lock: lock_of(key), ..self.wish }, self.now());
        loop {
            match self.task.enter(wish, policy.less(self.now() - since)).await {
                Err(error) if error.kind() == ErrorKind::Lost => {}
                taken => return taken,
            }
        }
    }

    fn take_each(
        &self,
        keys: Vec<Key>,
        policy: WaitPolicy,
        _: Instant,
    ) -> Result<impl Iterator<Item = impl Future<Output = Result<Option<Guard>>>>> {
        let enter = |key| self.task.enter(Wish { lock: lock_of(key), ..self.wish }, policy);
        Ok(keys.iter().map(enter).collect::<Vec<_>>().into_iter())
    }

    async fn request(&self, key: &Key, op: Op, limit: Duration) -> Result<Reply> {
        self.task.request(lock_of(key), op, Some(limit)).await
    }

    async fn watch(&self, key: &Key, outdated: Option<ServerFence>, watch: Watch) -> Result<()> {
        let (task, lock, (caller, woken)) = (&self.task, lock_of(key), oneshot::channel());
        let start = |lock: &mut LockState, cx: &mut _| lock.watch(outdated, watch, caller, cx);
        let id = task.world.borrow_mut().apply(task.client, lock, start);
        let _watching = Watching { task, lock, id };
        woken.await.expect("a watcher was dropped with no reply").map(drop)
    }

    async fn within<T>(&self, limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
        match select(pin!(step), pin!(self.task.sleep(limit.as_micros() as Micros))).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Err(Error::silence()),
        }
    }
}

struct Watching<'a> {
    task: &'a Task,
    lock: usize,
    id: WatcherId,
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        let Task { world, client } = self.task;
        if !std::thread::panicking() && world.borrow().clients[*client].is_alive {
            world.borrow_mut().apply(*client, self.lock, |lock, _| lock.unwatch(self.id));
        }
    }
}

impl Held for Guard {
    fn is_held(&self) -> bool {
        let world = self.task.world.borrow();
        world.clients[self.task.client].show_clock(world.now);
        self.state.is_held()
    }

    fn key_and_state(&self) -> (Key, Arc<GuardState>) {
        (key(self.lock), self.state.clone())
    }

    fn apply(&self, event: impl FnOnce(&mut LockState, &GuardState, &mut Context)) {
        let world = &mut *self.task.world.borrow_mut();
        world.apply(self.task.client, self.lock, |lock, cx| event(lock, &self.state, cx));
    }

    async fn confirm(&self, lease: Duration) -> Result<()> {
        let extend =
            |lock: &mut LockState, caller, cx: &mut _| lock.extend(&self.state, lease, caller, cx);
        match self.task.call(self.lock, extend).await? {
            Reply::NotHeld => Err(Error::lost()),
            _ => Ok(()),
        }
    }
}

impl Guard {
    /// Gives `None` if the lock is busy, and `Lost` if the hold is over already.
    pub async fn granted(self) -> Result<Option<Self>> {
        match until(|| self.state.verdict()).await {
            Verdict::Granted(_) if self.is_held() => Ok(Some(self)),
            Verdict::Granted(_) => Err(Error::lost()),
            Verdict::Busy => Ok(None),
            Verdict::Failed(error) => Err(error),
        }
    }

    pub fn fence(&self) -> i64 {
        let Some(Verdict::Granted(fence)) = self.state.verdict() else {
            panic!("it was not granted")
        };
        fence
    }

    pub async fn call(
        &self,
        start: impl FnOnce(&mut LockState, &GuardState, ReplyTo, &mut Context) -> Result<()>,
    ) -> Option<Reply> {
        let call =
            self.task.call(self.lock, |lock, caller, cx| start(lock, &self.state, caller, cx));
        self.task.allow(call).await
    }

    /// From now on, a fault that strikes this guard has met that feature.
    pub fn starts(&self, feature: Feature) {
        self.describe(|call| call.features = call.features.with(feature, true));
        self.task.world.borrow_mut().aim_at(self.id);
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
        self.task.world.borrow_mut().check_withdrawal(self.task.client, self.lock);
    }
}

async fn until<T>(check: impl Fn() -> Option<T>) -> T {
    poll_fn(|_| check().map_or(Poll::Pending, Poll::Ready)).await
}
