//! Names, durations and errors on their way between Python and Rust.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use redlatch::{Client, Credentials, ErrorKind, Setting, Ticket};

pub type Result<T> = std::result::Result<T, Failure>;

/// An error that can be made without the GIL. Its kind names a class of `redlatch._errors`.
pub struct Failure {
    kind: ErrorKind,
    pub message: String,
    hint: Option<String>,
    names: Vec<Name>,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), hint: None, names: Vec::new() }
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.kind == kind
    }

    /// Says which locks it is about, unless that is known.
    pub fn about(mut self, names: impl IntoIterator<Item = Vec<u8>>) -> Self {
        if self.names.is_empty() {
            self.names.extend(names.into_iter().filter(|name| !name.is_empty()).map(Name));
        }
        self
    }
}

impl From<redlatch::Error> for Failure {
    fn from(error: redlatch::Error) -> Self {
        let Some(hint) = error.hint().map(|hint| hint.spelled(in_python)) else {
            return Self::new(error.kind(), error);
        };
        let failure = Self::new(error.kind(), format!("{}: {hint}", error.problem()));
        Self { hint: Some(hint), ..failure }
    }
}

/// The settings that Python does not name as the Rust builder does.
fn in_python(setting: Setting) -> Option<&'static str> {
    match setting {
        Setting::OneAddress => Some("`Client(url)`"),
        Setting::Cluster => Some("`Client.connect_cluster`"),
        Setting::Sentinel => Some("`Client.connect_sentinel`"),
        Setting::Quorum => Some("`Client.connect_quorum`"),
        Setting::AllowEviction => Some("`allow_eviction=True`"),
        _ => None,
    }
}

pub fn about_ticket(client: &Client, ticket: &Ticket) -> impl FnOnce(redlatch::Error) -> Failure {
    |error| Failure::from(error).about(redlatch::internal::name_of_ticket(client, ticket))
}

impl From<Failure> for PyErr {
    /// Only Python's own threads get here, as a method returns.
    fn from(Failure { kind, message, hint, names }: Failure) -> Self {
        let arguments = (format!("{kind:?}"), message, hint, names);
        Python::attach(|py| {
            let errors = py.import("redlatch._errors");
            let error = errors.and_then(|it| it.call_method1("of_kind", arguments));
            error.map_or_else(|failed| failed, Self::from_value)
        })
    }
}

/// A lock's name. Python sees a `str`, with bytes that are not UTF-8 escaped as in file names.
#[derive(Clone)]
pub struct Name(pub Vec<u8>);

impl<'py> IntoPyObject<'py> for Name {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let bytes = PyBytes::new(py, &self.0);
        PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogateescape"))
    }
}

/// A user, if it is not the default one, and a password.
pub type Login = (Option<String>, String);

pub fn credentials((user, password): Login) -> Credentials {
    match user {
        Some(user) => Credentials::new(user, password),
        None => Credentials::password(password),
    }
}

/// The Python side has refused what is negative or no number, so only what is too long can fail.
pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
