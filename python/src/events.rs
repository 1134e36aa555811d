//! What the library's threads need Python to do: log an event, or call a credentials provider.
//!
//! They put it in a queue, which a Python thread empties.

use std::fmt::{Debug, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use pyo3::prelude::*;
use redlatch::Credentials;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata, span};

use crate::convert::{credentials, locked};
use crate::process::PerProcess;

/// When the queue is full, the library's log thread waits, and counts what it has to drop.
const ROOM: usize = 256;
/// How often the Python thread gets to pass on a change of the logger's level.
const LEVEL_INTERVAL: Duration = Duration::from_secs(1);
const LEVELS: [(Level, u32); 4] =
    [(Level::DEBUG, 10), (Level::INFO, 20), (Level::WARN, 30), (Level::ERROR, 40)];

static QUEUE: PerProcess<Queue> = PerProcess::new();
static LOG_LEVEL: AtomicU32 = AtomicU32::new(30);

#[derive(IntoPyObject)]
pub enum Event {
    /// A level, a line of text, and the fields in it.
    Log(u32, String, Vec<(&'static str, Value)>),
    #[pyo3(transparent)]
    Credentials(CredentialsRequest),
    /// Whether more events may follow.
    #[pyo3(transparent)]
    Pause(bool),
}

#[derive(IntoPyObject)]
pub enum Value {
    #[pyo3(transparent)]
    Integer(i128),
    #[pyo3(transparent)]
    Seconds(f64),
    #[pyo3(transparent)]
    Text(String),
}

#[derive(Default)]
struct Line {
    text: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    fn add(&mut self, field: &Field, shown: &dyn Debug, value: Value) {
        let _ = write!(self.text, " {}={shown:?}", field.name());
        self.fields.push((field.name(), value));
    }
}

impl Visit for Line {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, &value, Value::Integer(value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, &value, Value::Integer(value.into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, &value, Value::Text(value.into()));
    }

    /// `tracing` has no type for a duration, so it arrives as text.
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:#?}");
        let time = (field.name() != "lock").then(|| humantime::parse_duration(&text).ok());
        match time.flatten() {
            _ if field.name() == "message" => self.text += &text,
            Some(time) => self.add(field, value, Value::Seconds(time.as_secs_f64())),
            None => self.add(field, value, Value::Text(text)),
        }
    }
}

struct Queue(SyncSender<Event>, Mutex<Receiver<Event>>);

impl Default for Queue {
    fn default() -> Self {
        let (sender, receiver) = sync_channel(ROOM);
        Self(sender, Mutex::new(receiver))
    }
}

fn send(event: Event) {
    if let Some(queue) = QUEUE.get() {
        let _ = queue.0.send(event);
    }
}

/// Waits for the next event without the GIL.
#[pyfunction]
pub fn next_event(py: Python<'_>) -> Event {
    let queue = QUEUE.get_or_default(py);
    py.detach(|| locked(&queue.1).recv_timeout(LEVEL_INTERVAL).unwrap_or(Event::Pause(true)))
}

/// Tells the Python thread to end after the events so far, unless it is too far behind.
#[pyfunction]
pub fn end_events(py: Python<'_>) {
    let _ = QUEUE.get_or_default(py).0.try_send(Event::Pause(false));
}

/// Starts to queue this process's events.
pub fn open_queue(py: Python<'_>) {
    QUEUE.get_or_default(py);
}

/// Leaves out the events below a level of `logging`.
#[pyfunction]
pub fn set_log_level(level: u32) {
    if LOG_LEVEL.swap(level, Relaxed) != level {
        tracing::callsite::rebuild_interest_cache();
    }
}

pub fn subscribe() {
    let _ = tracing::subscriber::set_global_default(Logger);
}

fn python_level(level: &Level) -> u32 {
    LEVELS.iter().find(|(it, _)| it == level).map_or(0, |&(_, number)| number)
}

struct Logger;

impl tracing::Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "redlatch"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        let lowest = LEVELS.iter().find(|(_, number)| *number >= LOG_LEVEL.load(Relaxed));
        Some(lowest.map(|&(level, _)| level).into())
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = Line::default();
        event.record(&mut line);
        send(Event::Log(python_level(event.metadata().level()), line.text, line.fields));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// A connection's wish for credentials.
#[pyclass(frozen)]
pub struct CredentialsRequest {
    #[pyo3(get)]
    provider_id: String,
    reply: Mutex<Option<futures_channel::oneshot::Sender<Result<Credentials, String>>>>,
}

impl CredentialsRequest {
    /// Has a Python thread call the provider.
    pub async fn send(provider_id: String) -> Result<Credentials, String> {
        let (reply, answer) = futures_channel::oneshot::channel();
        send(Event::Credentials(Self { provider_id, reply: Mutex::new(Some(reply)) }));
        answer.await.unwrap_or_else(|_| Err("it was not called".into()))
    }

    fn reply(&self, answer: Result<Credentials, String>) {
        let _ = locked(&self.reply).take().map(|reply| reply.send(answer));
    }
}

#[pymethods]
impl CredentialsRequest {
    fn answer(&self, user: Option<String>, password: String) {
        self.reply(Ok(credentials((user, password))));
    }

    fn fail(&self, cause: String) {
        self.reply(Err(cause));
    }
}
