//! A server's configuration, and starting it.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{HOST, Process, Server};

pub(crate) const LOG: &str = "server.log";
pub(crate) const SOCKET: &str = "redis.sock";

/// Options for a [`Server`]. One builder can start any number of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    args: Vec<String>,
    sentinel_config: Option<String>,
    unix_socket: bool,
    pub(crate) password: Option<String>,
    pub(crate) proxied: bool,
    pub(crate) replica: bool,
    pub(crate) has_first_grace: bool,
}

impl ServerBuilder {
    /// Adds command-line arguments, such as `["--maxmemory", "10mb"]`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Requires a password of the default user. [`Server::url`] leaves it out.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.args(["--requirepass", password])
    }

    /// Listens on a Unix socket too: see [`Server::unix_url`].
    pub fn unix_socket(mut self) -> Self {
        self.unix_socket = true;
        self
    }

    /// Replicates `primary`, through its proxy if it has one. Starting waits for the first sync.
    pub fn replica_of(mut self, primary: &Server) -> Self {
        self.replica = true;
        self.args(["--replicaof", HOST, &primary.port().to_string()])
    }

    /// Puts a [`Proxy`](crate::Proxy) in front: see [`Server::proxy`]. The server announces the
    /// proxy's port as its own, so replicas and sentinels go through it as clients do. Only the
    /// cluster bus and the [`Server`]'s own commands go around it.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Starts with no data, so that the first client waits out a grace as it does in real use.
    /// Otherwise the server starts as one whose grace is over, until it restarts or is replaced.
    pub fn with_first_grace(mut self) -> Self {
        self.has_first_grace = true;
        self
    }

    pub(crate) fn sentinel(mut self, config: String) -> Self {
        self.sentinel_config = Some(config);
        self
    }

    /// Starts a server, and waits until it answers.
    pub fn start(&self) -> Server {
        Server::launch(self.clone())
    }

    pub(crate) fn spawn(&self, dir: &Path, port: &crate::Port, announced: u16) -> Process {
        let mut command = Command::new(binary());
        if let Some(config) = &self.sentinel_config {
            let path = dir.join("sentinel.conf");
            fs::write(&path, config).expect("the server's directory is writable");
            command.arg(path).arg("--sentinel");
        } else {
            command.args(["--save", "", "--appendonly", "no"]);
            command.args(["--repl-diskless-sync", "no", "--repl-ping-replica-period", "1"]);
        }
        command.args(["--bind", HOST, "--port", &port.number().to_string()]);
        if self.proxied {
            command.args(["--replica-announce-port", &announced.to_string()]);
            command.args(["--cluster-announce-port", &announced.to_string()]);
            command.args(["--cluster-announce-bus-port", &port.bus().to_string()]);
        }
        if self.unix_socket {
            command.arg("--unixsocket").arg(dir.join(SOCKET));
        }
        if let (Some(password), None) = (&self.password, &self.sentinel_config) {
            command.args(["--masterauth", password]);
        }
        command.arg("--dir").arg(dir).args(&self.args);

        let log = File::create(dir.join(LOG)).expect("the server's directory is writable");
        command.stderr(log.try_clone().expect("a spare file descriptor"));
        command.stdout(log).stdin(Stdio::null());
        Process::spawn(command)
    }
}

fn binary() -> OsString {
    let on_path = |name: &&str| {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|dir| dir.join(name).is_file())
    };
    let installed = || ["redis-server", "valkey-server"].into_iter().find(on_path);
    env::var_os("REDIS_SERVER")
        .filter(|name| !name.is_empty())
        .or_else(|| installed().map(Into::into))
        .expect("no redis-server or valkey-server on PATH: run scripts/test, or set REDIS_SERVER")
}
