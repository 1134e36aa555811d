//! The calls that take locks.
//!
//! A handle here is only a description. Each call makes the library's handle from it, on this
//! process's client, so a handle that was made before a `fork` works in the child.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::TryFutureExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use redlatch::internal::{AnyGuard, segment_of};
use redlatch::{Attempt, Client, MaybeLocal, Segmented, Ticket};

use crate::call::Call;
use crate::client::Shared;
use crate::convert::{Result, about_ticket, duration};
use crate::guard::Guard;
use crate::process::PerProcess;
use crate::records;
use crate::watch::Watch;
use crate::worker::Worker;

/// Makes acquisitions nest. Locks that are taken for one owner do not wait for each other.
#[pyclass(frozen, module = "redlatch")]
pub struct Owner(redlatch::Owner);

#[pymethods]
impl Owner {
    #[new]
    fn new() -> Self {
        Self(redlatch::Owner::new())
    }

    /// An owner with a request id, which `inspect` shows.
    #[staticmethod]
    fn named(request_id: String) -> Self {
        Self(redlatch::Owner::named(request_id))
    }

    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(owner_stays())
    }
}

fn owner_stays() -> PyErr {
    PyTypeError::new_err(
        "an Owner cannot be pickled, since holds nest only within one process: \
         make one there, or pass a hold on with `detach`",
    )
}

/// A `with_` call. They are replayed in order, since a later one can undo an earlier one.
#[derive(Clone)]
enum Setting {
    Lease(Duration),
    FixedLease(Duration),
    MaxHold(Duration),
    RequestId(String),
    Owner(redlatch::Owner),
}

/// Applies a handle's settings to a client or an array.
macro_rules! configured {
    ($handle:expr, $base:expr) => {
        $handle.settings.iter().fold($base, |base, setting| match setting {
            Setting::Lease(time) => base.with_lease(*time),
            Setting::FixedLease(time) => base.with_fixed_lease(*time),
            Setting::MaxHold(time) => base.with_max_hold(*time),
            Setting::RequestId(id) => base.with_request_id(id),
            Setting::Owner(owner) => base.with_owner(owner),
        })
    };
}

/// Makes whichever of three calls waits as asked: `None` is one try, and infinity is for ever.
macro_rules! acquire {
    ($wait:expr, $handle:expr, $forever:ident, $once:ident, $timed:ident $(, $argument:expr)?) => {
        match $wait.map(duration) {
            None => $handle.$once($($argument)?).await?,
            Some(Duration::MAX) => Some($handle.$forever($($argument)?).await?),
            Some(wait) => $handle.$timed($($argument,)? wait).await?,
        }
    };
}

struct Array {
    name: Vec<u8>,
    count: u32,
    opened: PerProcess<OnceLock<Segmented>>,
}

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Handle {
    shared: Arc<Shared>,
    settings: Vec<Setting>,
    linger: Duration,
    /// The lock's name, or its key in the array.
    name: Vec<u8>,
    array: Option<Arc<Array>>,
    /// Picks a lock of the array, in place of the key.
    segment: Option<u32>,
}

/// A handle with this process's client.
struct Connected {
    client: Client,
    handle: Handle,
}

impl Connected {
    fn client(&self) -> Client {
        configured!(self.handle, self.client.clone())
    }

    async fn array(&self) -> Result<Option<Segmented>> {
        let Some(array) = &self.handle.array else { return Ok(None) };
        let slot = array.opened.get();
        let opened = match slot.and_then(OnceLock::get) {
            Some(opened) => opened.clone(),
            None => {
                let opened = self.client.segmented(&array.name, array.count).await?;
                let _ = slot.map(|slot| slot.set(opened.clone()));
                opened
            }
        };
        Ok(Some(configured!(self.handle, opened).with_linger(self.handle.linger)))
    }

    async fn mutex(&self) -> Result<redlatch::Mutex> {
        let Handle { name, linger, .. } = &self.handle;
        Ok(match self.array().await? {
            Some(array) => array.mutex(name),
            None => self.client().mutex(name).with_linger(*linger),
        })
    }

    async fn rwlock(&self) -> Result<redlatch::RwLock> {
        let Handle { name, linger, segment, .. } = &self.handle;
        Ok(match self.array().await? {
            Some(array) => array.segment(segment.unwrap_or_else(|| array.segment_of(name))),
            None => self.client().rwlock(name).with_linger(*linger),
        })
    }

    fn election(&self) -> redlatch::Election {
        self.client().election(&self.handle.name)
    }

    fn guard(&self, guard: impl Into<AnyGuard>) -> Guard {
        Guard::new(guard.into(), self.handle.shared.clone())
    }
}

impl Handle {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (settings, linger, name) = (Vec::new(), Duration::ZERO, Vec::new());
        Self { shared, settings, linger, name, array: None, segment: None }
    }

    pub fn election(&self, py: Python<'_>) -> Result<redlatch::Election> {
        Ok(self.bind(py)?.election())
    }

    /// Makes a call whose errors name the lock.
    pub fn call<T>(
        &self,
        py: Python<'_>,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let name = self.name.clone();
        self.shared.call(py, future.map_err(|failure| failure.about([name])))
    }

    fn with(&self, setting: Setting) -> Self {
        let mut handle = self.clone();
        handle.settings.push(setting);
        handle
    }

    fn bind(&self, py: Python<'_>) -> Result<Connected> {
        if let Some(array) = &self.array {
            array.opened.get_or_default(py);
        }
        Ok(Connected { handle: self.clone(), client: self.shared.client(py)? })
    }
}

/// Starts a call with the handle bound to this process's client.
macro_rules! call {
    ($handle:expr, $py:ident, |$bound:ident| $body:expr) => {{
        let $bound = $handle.bind($py)?;
        $handle.call($py, async move { Ok($body) })
    }};
}

#[pymethods]
impl Handle {
    fn with_lease(&self, lease: f64) -> Self {
        self.with(Setting::Lease(duration(lease)))
    }

    fn with_fixed_lease(&self, lease: f64) -> Self {
        self.with(Setting::FixedLease(duration(lease)))
    }

    fn with_max_hold(&self, max_hold: f64) -> Self {
        self.with(Setting::MaxHold(duration(max_hold)))
    }

    fn with_request_id(&self, id: String) -> Self {
        self.with(Setting::RequestId(id))
    }

    fn with_owner(&self, owner: &Owner) -> Self {
        self.with(Setting::Owner(owner.0.clone()))
    }

    fn with_linger(&self, linger: f64) -> Self {
        Self { linger: duration(linger), ..self.clone() }
    }

    fn named(&self, name: Vec<u8>) -> Self {
        Self { name, ..self.clone() }
    }

    fn segment(&self, index: u32) -> Self {
        Self { segment: Some(index), ..self.clone() }
    }

    fn segment_of(&self, key: &[u8]) -> Option<u32> {
        Some(segment_of(key, NonZeroU32::new(self.array.as_ref()?.count)?))
    }

    fn array(&self, name: Vec<u8>, count: u32) -> Self {
        Self {
            array: Some(Array { name, count, opened: PerProcess::new() }.into()),
            ..self.clone()
        }
    }

    /// The calls that make this handle from its client's, each as a method and its arguments.
    fn recipe<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let timed = |method, time: &Duration| (method, time.as_secs_f64()).into_pyobject(py);
        let mut calls =
            vec![("named", &self.name).into_pyobject(py), timed("with_linger", &self.linger)];
        calls.extend(self.array.iter().map(|it| ("array", &it.name, it.count).into_pyobject(py)));
        calls.extend(self.segment.map(|index| ("segment", index).into_pyobject(py)));
        calls.extend(self.settings.iter().map(|setting| match setting {
            Setting::Lease(time) => timed("with_lease", time),
            Setting::FixedLease(time) => timed("with_fixed_lease", time),
            Setting::MaxHold(time) => timed("with_max_hold", time),
            Setting::RequestId(id) => ("with_request_id", id).into_pyobject(py),
            Setting::Owner(_) => Err(owner_stays()),
        }));
        calls.into_iter().collect()
    }

    /// Checks an array's count against its record.
    fn open(&self, py: Python<'_>) -> Result<Call> {
        call!(self, py, |it| drop(it.array().await?))
    }

    fn worker(&self, py: Python<'_>) -> Result<Call> {
        call!(self, py, |it| it.array().await?.map(|array| Worker::new(it.handle, &array)))
    }

    fn lock(&self, py: Python<'_>, wait: Option<f64>) -> Result<Call> {
        call!(self, py, |it| {
            let mutex = it.mutex().await?;
            acquire!(wait, mutex, lock, try_lock, try_lock_for).map(|guard| it.guard(guard))
        })
    }

    fn lock_or_local(&self, py: Python<'_>, wait: f64) -> Result<Call> {
        call!(self, py, |it| match it.mutex().await?.try_lock_or_local_for(duration(wait)).await? {
            Some(MaybeLocal::Distributed(guard)) => Some(it.guard(guard)),
            Some(MaybeLocal::Local(guard)) => Some(it.guard(guard)),
            _ => None,
        })
    }

    fn read(&self, py: Python<'_>, wait: Option<f64>) -> Result<Call> {
        call!(self, py, |it| {
            let rwlock = it.rwlock().await?;
            acquire!(wait, rwlock, read, try_read, try_read_for).map(|guard| it.guard(guard))
        })
    }

    fn write(&self, py: Python<'_>, wait: Option<f64>) -> Result<Call> {
        call!(self, py, |it| {
            let rwlock = it.rwlock().await?;
            acquire!(wait, rwlock, write, try_write, try_write_for).map(|guard| it.guard(guard))
        })
    }

    fn is_locked(&self, py: Python<'_>) -> Result<Call> {
        call!(self, py, |it| it.rwlock().await?.is_locked().await?)
    }

    fn lock_many(&self, py: Python<'_>, names: Vec<Vec<u8>>, wait: f64) -> Result<Call> {
        call!(self, py, |it| {
            let taken = match it.array().await? {
                Some(array) => array.try_lock_many_for(names, duration(wait)).await?,
                None => it.client().try_lock_many_for(names, duration(wait)).await?,
            };
            taken.map(|guard| it.guard(guard))
        })
    }

    fn resume(&self, py: Python<'_>, ticket: &str) -> Result<Call> {
        let ticket: Ticket = ticket.parse()?;
        call!(self, py, |it| {
            let resumed = it.client().resume(&ticket).await;
            it.guard(resumed.map_err(about_ticket(&it.client, &ticket))?)
        })
    }

    fn acquire(&self, py: Python<'_>, limit: u32, weight: u32, wait: Option<f64>) -> Result<Call> {
        call!(self, py, |it| {
            let permits = it.client().semaphore(&it.handle.name, limit);
            acquire!(wait, permits, acquire_many, try_acquire_many, try_acquire_many_for, weight)
                .map(|permit| it.guard(permit))
        })
    }

    fn available_permits(&self, py: Python<'_>, limit: u32) -> Result<Call> {
        call!(self, py, |it| {
            it.client().semaphore(&it.handle.name, limit).available_permits().await?
        })
    }

    fn campaign(&self, py: Python<'_>, value: String) -> Result<Call> {
        call!(self, py, |it| it.guard(it.election().campaign(value).await?))
    }

    fn leader(&self, py: Python<'_>) -> Result<Call> {
        call!(self, py, |it| it.election().leader().await?.map(records::Leader::from))
    }

    fn watch(&self) -> Watch {
        Watch::new(self.clone())
    }

    /// Gives a guard if the job is due, and says whether it is done.
    fn begin(&self, py: Python<'_>, remember: f64, wait: Option<f64>) -> Result<Call> {
        call!(self, py, |it| {
            let once = it.client().once(&it.handle.name, duration(remember));
            let attempt = match wait.map(duration) {
                None => once.try_begin().await?,
                Some(Duration::MAX) => once.begin().await?.map_or(Attempt::Done, Attempt::Due),
                Some(wait) => once.try_begin_for(wait).await?,
            };
            match attempt {
                Attempt::Due(guard) => (Some(it.guard(guard)), false),
                other => (None, matches!(other, Attempt::Done)),
            }
        })
    }

    fn wait_done(&self, py: Python<'_>, remember: f64) -> Result<Call> {
        call!(self, py, |it| {
            it.client().once(&it.handle.name, duration(remember)).wait_done().await?;
            true
        })
    }

    fn forget(&self, py: Python<'_>, remember: f64) -> Result<Call> {
        call!(self, py, |it| it.client().once(&it.handle.name, duration(remember)).forget().await?)
    }
}
