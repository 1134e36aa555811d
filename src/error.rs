//! What can go wrong.

use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use crate::hint::Hint;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. A busy lock is not a failure: the `try_` calls give `Ok(None)` for it.
///
/// The message names the lock, the server and the cause, and never a password. It ends with the
/// [`hint`](Self::hint), if there is one. Where the server or the network reported the cause,
/// [`source`](std::error::Error::source) gives that report.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    hint: Option<Arc<Hint>>,
    source: Option<Source>,
    is_worth_repeating: bool,
}

/// The wrapper keeps [`Error`] usable across `catch_unwind`, as a bare trait object would not.
type Source = Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>;

/// The kinds of [`Error`] that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server could not be reached, or did not answer in time. Trying again may work.
    Unavailable,
    /// The server said no: wrong credentials, a missing ACL right, or full memory.
    Refused,
    /// The hold is gone, so another process may have had the lock since.
    Lost,
    /// An argument or option is malformed or past a limit.
    Invalid,
    /// The server holds something else: another segment count, or a key that is no lock.
    Conflict,
    /// Too few replicas confirmed the grant or renewal in time, or the server has too few to take
    /// writes.
    NotReplicated,
    /// An owner asked to write while it reads, and would have waited for itself.
    Deadlock,
    /// This topology or build cannot do that.
    Unsupported,
    /// The client was shut down, or cannot work: it was made before a `fork`, or its thread died.
    Closed,
    /// The call ran out of time behind the client's other work, while the server was answering.
    /// Trying again may work.
    Overloaded,
    /// The server is in its [grace](crate::ClientBuilder::recovery_grace) after a restart or a
    /// failover, and grants nothing while holders reclaim their locks. Trying again will work.
    Recovering,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may work a little later, with nothing changed: the server was away
    /// or recovering, the client was overloaded, or replicas lagged. A web service answers these
    /// with 503, and the rest with 500.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{NotReplicated, Overloaded, Recovering, Unavailable};
        matches!(self.kind, Unavailable | Overloaded | NotReplicated | Recovering)
    }

    /// The message without its hint.
    pub fn problem(&self) -> &str {
        &self.message
    }

    /// What to do about it, where the cause has a known cure.
    pub fn hint(&self) -> Option<&Hint> {
        self.hint.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string().into();
        let is_worth_repeating = kind == ErrorKind::Unavailable;
        Self { kind, message, hint: None, source: None, is_worth_repeating }
    }

    /// Has the client wait this failure out as it does an outage.
    pub(crate) fn worth_repeating(self) -> Self {
        Self { is_worth_repeating: true, ..self }
    }

    /// Keeps the report that this error was made from, which must not quote a password.
    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(Box::new(source)))), ..self }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn silence() -> Self {
        Self::unavailable("no answer in time")
    }

    pub(crate) fn lost() -> Self {
        Self::new(ErrorKind::Lost, "the hold was lost")
    }

    pub(crate) fn overloaded() -> Self {
        let cause = "the time ran out behind this client's other work; the server is answering";
        Self::new(ErrorKind::Overloaded, cause)
    }

    pub(crate) fn recovering(left: Duration) -> Self {
        let message = format_args!(
            "the server is new to redlatch, or has restarted, failed over or been emptied. It grants \
             no lock for {} ms more, so that holders can reclaim theirs",
            left.as_millis().max(1)
        );
        Self::new(ErrorKind::Recovering, message)
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is shut down")
    }

    /// Whether the server could not be reached.
    pub(crate) fn is_unavailable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    /// Whether the client sends the request again, for as long as its caller waits.
    pub(crate) fn is_worth_repeating(&self) -> bool {
        self.is_worth_repeating
    }

    /// Says where the failure happened.
    pub(crate) fn at(&self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message).into(), ..self.clone() }
    }

    /// Adds what else is known.
    pub(crate) fn with_note(&self, note: impl Display) -> Self {
        Self { message: format!("{}: {note}", self.message).into(), ..self.clone() }
    }

    /// Gives the cure, in place of any earlier one.
    pub(crate) fn with_hint(self, hint: impl Into<Option<Hint>>) -> Self {
        Self { hint: hint.into().map(Arc::new), ..self }
    }

    /// Says which lock the failure is about.
    pub(crate) fn about(&self, key: &impl Display) -> Self {
        self.at(format_args!("lock {key}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint().map_or(Ok(()), |hint| write!(f, ": {hint}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_deref()?.0)
    }
}
