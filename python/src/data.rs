//! Data commands and their replies, on their way between Python and Rust.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use redlatch::{Command, Value};

/// A command's name, its key and its other arguments.
pub type Words = (String, Vec<u8>, Vec<Vec<u8>>);

pub fn command((name, key, arguments): Words) -> Command {
    arguments.into_iter().fold(Command::new(name, key), Command::arg)
}

pub fn commands_of(all: Vec<Words>) -> Vec<Command> {
    all.into_iter().map(command).collect()
}

pub struct Reply(pub Value);

impl<'py> IntoPyObject<'py> for Reply {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0 {
            Value::Int(number) => number.into_bound_py_any(py),
            Value::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
            Value::Array(items) => Ok(PyList::new(py, items.into_iter().map(Self))?.into_any()),
            _ => Ok(py.None().into_bound(py)),
        }
    }
}
