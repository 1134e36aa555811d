//! The server in memory.

use std::sync::Arc;

use pyo3::prelude::*;
use redlatch::{Client, ErrorKind, testing};

use crate::convert::{Failure, Result};
use crate::data::{Reply, Words, command};
use crate::process::Unshared;

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Server(Arc<Unshared<testing::Server>>);

impl Server {
    pub fn get(&self) -> Result<&testing::Server> {
        let cause = "a server in memory does not survive a fork: use a real one across processes";
        self.0.get().ok_or_else(|| Failure::new(ErrorKind::Closed, cause))
    }

    pub fn inflict(&self, fault: &str, client: &Client) -> Result<()> {
        match fault {
            "cut" => self.get()?.cut(client),
            "heal" => self.get()?.heal(client),
            _ => self.get()?.kill(client),
        }
        Ok(())
    }
}

#[pymethods]
impl Server {
    #[new]
    fn new() -> Self {
        Self(Unshared::new(testing::Server::new()).into())
    }

    fn execute(&self, words: Words) -> Result<Reply> {
        Ok(Reply(self.get()?.execute(command(words))?))
    }

    fn stop(&self) -> Result<()> {
        self.get().map(testing::Server::stop)
    }

    fn start(&self) -> Result<()> {
        self.get().map(testing::Server::start)
    }

    fn restart(&self) -> Result<()> {
        self.get().map(testing::Server::restart)
    }

    fn wipe(&self) -> Result<()> {
        self.get().map(testing::Server::wipe)
    }
}
