//! Any of the library's guards, behind a reference that Python can share.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_channel::oneshot;
use futures_util::future::{self, BoxFuture, select};
use futures_util::{FutureExt, TryFutureExt};
use pyo3::prelude::*;
use redlatch::internal::{AnyGuard, Working};
use redlatch::{ErrorKind, Loss, Value};

use crate::call::Call;
use crate::client::Shared;
use crate::convert::{Failure, Name, Result, duration, locked};
use crate::data::{Reply, Words, commands_of};
use crate::process::Unshared;
use crate::timers;

enum State {
    /// A call that is under way, such as an extension, shares the guard.
    Open(Arc<AnyGuard>),
    /// An upgrade or a downgrade has the guard. If it fails, the lock is released and this stays.
    Converting { valid_until: Instant, lost: future::Shared<BoxFuture<'static, ()>> },
    /// It was given up, and this is how it had been lost by then.
    Ended(Option<Loss>),
}

/// What a guard has in common with those that its conversions gave.
struct Hold {
    state: Unshared<Mutex<State>>,
    /// The names that it holds, each with its fence at the grant.
    grants: Vec<(Name, Option<i64>)>,
    downgrades: AtomicU32,
    /// The program has ended it with its work's last step: a commit or a completion.
    is_finished: AtomicBool,
    /// These are dropped at the next downgrade, which ends the waits of `lost`.
    writers: Mutex<Vec<oneshot::Sender<()>>>,
    /// Set while the work of `run` goes on, which a shutdown lets end.
    work: Unshared<Mutex<Option<Working>>>,
    client: Arc<Shared>,
}

impl Hold {
    fn state(&self) -> Result<&Mutex<State>> {
        let inherited =
            || self.lost("the lock belongs to the process that this one was forked from");
        self.state.get().ok_or_else(inherited)
    }

    /// Looks at the state, unless it is the parent process's.
    fn look<T>(&self, look: impl FnOnce(&State) -> T) -> Option<T> {
        self.state.get().map(|state| look(&locked(state)))
    }

    /// The guard, for a call to the server.
    fn get(&self) -> Result<Arc<AnyGuard>> {
        self.client.check_descriptors()?;
        match &*locked(self.state()?) {
            State::Open(guard) => Ok(guard.clone()),
            _ => Err(self.released()),
        }
    }

    /// Takes the guard for a call that consumes it.
    fn take(&self, next: impl FnOnce(&AnyGuard) -> State) -> Result<AnyGuard> {
        let guard = self.get()?;
        if Arc::strong_count(&guard) > 2 {
            return Err(Failure::new(
                ErrorKind::Invalid,
                "another call of this guard is under way",
            ));
        }
        *locked(self.state()?) = next(&guard);
        Arc::into_inner(guard).ok_or_else(|| self.released())
    }

    fn end(&self) -> Result<AnyGuard> {
        self.take(|guard| State::Ended(guard.loss()))
    }

    fn finish(&self) -> Result<AnyGuard> {
        self.end().inspect(|_| self.is_finished.store(true, Relaxed))
    }

    /// Releases the lock without waiting for the server, once no call is under way.
    fn release(&self) {
        let (Ok(state), Ok(())) = (self.state(), self.client.check_descriptors()) else { return };
        let mut state = locked(state);
        *state = State::Ended(state.loss());
    }

    /// Makes a call whose errors name the locks, and whose `Lost` shows in `loss`.
    fn call<T>(
        self: &Arc<Self>,
        py: Python<'_>,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let hold = self.clone();
        let future = future.map_err(move |failure| {
            if let (true, Ok(state)) = (failure.is(ErrorKind::Lost), hold.state())
                && let State::Ended(loss) = &mut *locked(state)
            {
                loss.get_or_insert(Loss::Removed);
            }
            hold.named(failure)
        });
        self.client.call(py, future)
    }

    fn named(&self, failure: Failure) -> Failure {
        failure.about(self.grants.iter().map(|(name, _)| name.0.clone()))
    }

    fn lost(&self, cause: &str) -> Failure {
        self.named(Failure::new(ErrorKind::Lost, cause))
    }

    fn released(&self) -> Failure {
        self.lost("the guard has already given up its lock")
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.look(|state| matches!(state, State::Open(_))) == Some(true)
            && self.client.check_descriptors().is_err()
        {
            self.state.forget();
        }
    }
}

impl State {
    fn is_held(&self) -> bool {
        match self {
            Self::Open(guard) => guard.is_held(),
            Self::Converting { valid_until, lost } => {
                Instant::now() < *valid_until && lost.clone().now_or_never().is_none()
            }
            Self::Ended(_) => false,
        }
    }

    fn loss(&self) -> Option<Loss> {
        match self {
            Self::Open(guard) => guard.loss(),
            Self::Converting { .. } => None,
            Self::Ended(loss) => *loss,
        }
    }
}

#[pyclass(frozen)]
pub struct Guard {
    hold: Arc<Hold>,
    /// For a write guard, how many downgrades came before it. The next one ends it.
    writes_after: Option<u32>,
    /// The fence that an upgrade gave it.
    fence: Option<i64>,
}

impl Guard {
    pub fn new(guard: AnyGuard, client: Arc<Shared>) -> Self {
        let grants = guard.grants().into_iter().map(|(name, it)| (Name(name.into()), it)).collect();
        let writes_after = matches!(guard, AnyGuard::Write(_)).then_some(0);
        let state = Unshared::new(State::Open(guard.into()).into());
        let (downgrades, is_finished, writers) = Default::default();
        let work = Unshared::new(None.into());
        let hold = Hold { state, grants, downgrades, is_finished, writers, work, client };
        Self { hold: hold.into(), writes_after, fence: None }
    }

    fn check_mode(&self) -> Result<()> {
        match self.is_downgraded() {
            true => Err(self.hold.lost("the guard was downgraded: use the one that this gave")),
            false => Ok(()),
        }
    }
}

fn wrong_kind() -> Failure {
    Failure::new(ErrorKind::Invalid, "this kind of guard cannot do that")
}

/// Awaits a call that every exclusive guard has, and gives its replies.
macro_rules! exclusive {
    ($guard:expr, $it:ident => $call:expr) => {{
        let replies = match $guard {
            AnyGuard::Mutex($it) => $call.await?,
            AnyGuard::Write($it) => $call.await?,
            AnyGuard::Leader($it) => $call.await?,
            AnyGuard::Once($it) => $call.await?,
            _ => return Err(wrong_kind()),
        };
        Ok(Reply(Value::Array(replies)))
    }};
}

#[pymethods]
impl Guard {
    fn grants(&self) -> Vec<(Name, Option<i64>)> {
        self.hold.grants.iter().map(|(name, fence)| (name.clone(), self.fence.or(*fence))).collect()
    }

    fn is_local(&self) -> bool {
        let is_local =
            |it: &State| matches!(it, State::Open(it) if matches!(**it, AnyGuard::Local(_)));
        self.hold.look(is_local) == Some(true)
    }

    fn is_downgraded(&self) -> bool {
        self.writes_after.is_some_and(|before| before != self.hold.downgrades.load(Relaxed))
    }

    /// Whether the lock is held, in whatever mode.
    fn holds(&self) -> bool {
        self.hold.look(State::is_held) == Some(true)
    }

    fn is_held(&self) -> bool {
        self.holds() && !self.is_downgraded()
    }

    /// Whether the program itself has given the lock up.
    fn is_ended(&self) -> bool {
        self.hold.look(|state| matches!(state, State::Ended(_))) == Some(true)
    }

    fn is_finished(&self) -> bool {
        self.hold.is_finished.load(Relaxed)
    }

    fn loss(&self) -> Option<String> {
        let loss = self.hold.look(State::loss).unwrap_or(Some(Loss::Shutdown));
        loss.map(|loss| format!("{loss:?}"))
    }

    /// For how many more seconds the lock is known to be held.
    fn valid_for(&self) -> f64 {
        let until = self.hold.look(|state| match state {
            State::Open(guard) => Some(guard.valid_until()),
            State::Converting { valid_until, .. } => Some(*valid_until),
            State::Ended(_) => None,
        });
        let until = until.flatten().filter(|_| self.is_held());
        until.map_or(0.0, |until| (until - Instant::now()).as_secs_f64())
    }

    /// Gives `True` when the lock is no longer held: in this guard's mode, or else in any.
    fn lost(&self, py: Python<'_>, in_mode: bool) -> Result<Call> {
        let lost = self.hold.look(|state| match state {
            State::Open(guard) => Some(guard.lost()),
            State::Converting { lost, .. } => Some(lost.clone().boxed()),
            State::Ended(_) => None,
        });
        let Some(mut lost) = lost.flatten().filter(|_| !(in_mode && self.is_downgraded())) else {
            return Ok(Call::new(async { Ok(true) }));
        };
        if in_mode && self.writes_after.is_some() {
            let (writer, downgraded) = oneshot::channel();
            let mut writers = locked(&self.hold.writers);
            writers.retain(|writer| !writer.is_canceled());
            writers.push(writer);
            lost = select(lost, downgraded).map(drop).boxed();
        }
        self.hold.client.call(py, lost.map(|()| Ok(true)))
    }

    fn extend(&self, py: Python<'_>, lease: f64) -> Result<Call> {
        self.check_mode()?;
        let guard = self.hold.get()?;
        self.hold.call(py, async move { Ok(guard.extend(duration(lease)).await?) })
    }

    fn execute(&self, py: Python<'_>, commands: Vec<Words>) -> Result<Call> {
        self.check_mode()?;
        let (guard, commands) = (self.hold.get()?, commands_of(commands));
        self.hold.call(py, async move { exclusive!(&*guard, it => it.execute(commands)) })
    }

    fn commit(&self, py: Python<'_>, commands: Vec<Words>) -> Result<Call> {
        self.check_mode()?;
        let (guard, commands) = (self.hold.finish()?, commands_of(commands));
        self.hold.call(py, async move { exclusive!(guard, it => it.commit(commands)) })
    }

    fn release(&self) {
        self.hold.release();
    }

    fn start_work(&self) {
        if let (Ok(guard), Some(work)) = (self.hold.get(), self.hold.work.get()) {
            locked(work).get_or_insert_with(|| guard.start_work());
        }
    }

    fn end_work(&self) {
        self.hold.work.get().map(|work| locked(work).take());
    }

    /// Keeps the lock for the rest of its lease, unrenewed. Returns how many seconds that is, or
    /// `None` if it is not held.
    fn abandon(&self, py: Python<'_>) -> Result<Option<f64>> {
        if !self.holds() {
            return Ok(None);
        }
        let Ok(guard) = self.hold.get() else { return Ok(None) };
        let left = guard.stop_renewing().unwrap_or_else(|| self.hold.client.settings.lease());
        let hold = self.hold.clone();
        timers::runtime(py)?.spawn(async move {
            tokio::time::sleep(left).await;
            hold.release();
        });
        Ok(Some(left.as_secs_f64()))
    }

    fn unlock(&self, py: Python<'_>) -> Result<Call> {
        let guard = self.hold.get()?;
        self.release();
        self.hold.call(py, async move {
            match Arc::try_unwrap(guard) {
                Ok(guard) => Ok(guard.unlock().await?),
                // The call that shares the guard drops it as it ends.
                Err(guard) if guard.is_held() => Ok(()),
                Err(_) => Err(Failure::new(ErrorKind::Lost, "the hold was lost")),
            }
        })
    }

    fn unlock_after(&self, py: Python<'_>, hold_for: f64) -> Result<Call> {
        let AnyGuard::Mutex(guard) = self.hold.end()? else { return Err(wrong_kind()) };
        self.hold.call(py, async move { Ok(guard.unlock_after(duration(hold_for)).await?) })
    }

    fn detach(&self, py: Python<'_>) -> Result<Call> {
        let AnyGuard::Mutex(guard) = self.hold.end()? else { return Err(wrong_kind()) };
        self.hold.call(py, async move { Ok(guard.detach().await?.to_string()) })
    }

    fn complete(&self, py: Python<'_>) -> Result<Call> {
        let AnyGuard::Once(guard) = self.hold.finish()? else { return Err(wrong_kind()) };
        self.hold.call(py, async move { Ok(guard.complete().await?) })
    }

    /// Upgrades or downgrades. Gives a guard of the same hold if it now has the mode asked for.
    fn convert(&self, py: Python<'_>, to_write: bool) -> Result<Call> {
        self.check_mode()?;
        let hold = self.hold.clone();
        let guard = hold.take(|guard| State::Converting {
            valid_until: guard.valid_until(),
            lost: guard.lost().shared(),
        })?;
        if !to_write {
            // Other readers may enter before the answer comes.
            hold.downgrades.fetch_add(1, Relaxed);
            locked(&hold.writers).clear();
        }
        self.hold.call(py, async move {
            let guard: AnyGuard = match guard {
                AnyGuard::Read(it) if to_write => {
                    it.try_upgrade().await?.map_or_else(Into::into, Into::into)
                }
                AnyGuard::Write(it) if !to_write => it.downgrade().await?.into(),
                unchanged => unchanged,
            };
            let (is_converted, fence) =
                (matches!(guard, AnyGuard::Write(_)) == to_write, guard.fence());
            match &mut *locked(hold.state()?) {
                State::Ended(_) => return Err(hold.released()),
                state => *state = State::Open(guard.into()),
            }
            let writes_after = to_write.then(|| hold.downgrades.load(Relaxed));
            Ok(is_converted.then_some(Self { hold, writes_after, fence }))
        })
    }
}
