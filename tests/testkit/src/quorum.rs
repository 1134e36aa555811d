//! Independent servers.

use std::ops::Deref;

use crate::{Server, ServerBuilder};

/// Five servers that know nothing of each other. Index it, or iterate over it, as a slice.
#[derive(Debug)]
pub struct Quorum([Server; 5]);

impl Quorum {
    /// Starts five servers with default options.
    pub fn start() -> Self {
        Self::start_with(Server::builder())
    }

    /// Starts five servers with these options, such as `Server::builder().proxied()`.
    pub fn start_with(options: ServerBuilder) -> Self {
        Self(std::array::from_fn(|_| options.start()))
    }

    /// The URL of each server.
    pub fn urls(&self) -> Vec<String> {
        self.iter().map(Server::url).collect()
    }
}

impl Deref for Quorum {
    type Target = [Server];

    fn deref(&self) -> &[Server] {
        &self.0
    }
}
