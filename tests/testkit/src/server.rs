//! One server process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{
    Connection, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo, RedisResult, ToRedisArgs,
    Value,
};
use tempfile::TempDir;

use crate::grace::{self, DEFAULT_PREFIX};
use crate::server_builder::{LOG, SOCKET};
use crate::{HOST, Port, Process, Proxy, ServerBuilder, WAIT_LIMIT, eventually};

/// A server with no persistence, on a free loopback port.
///
/// It runs the program that `REDIS_SERVER` names, or else `redis-server` or `valkey-server`.
#[derive(Debug)]
pub struct Server {
    process: Mutex<Process>,
    proxy: Option<Proxy>,
    pub(crate) port: Port,
    dir: TempDir,
    pub(crate) options: ServerBuilder,
}

impl Server {
    /// Starts a server with default options.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Options for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    pub(crate) fn launch(options: ServerBuilder) -> Self {
        let dir = TempDir::with_prefix("testkit-").expect("a temporary directory");
        let port = Port::reserve();
        let proxy = options.proxied.then(|| Proxy::start(port.number()));
        let announced = proxy.as_ref().map_or(port.number(), Proxy::port);
        let process = Mutex::new(options.spawn(dir.path(), &port, announced));
        let server = Self { process, proxy, port, dir, options };
        server.await_start();
        if server.options.replica {
            server.await_sync();
        } else if !server.options.has_first_grace {
            // A sentinel refuses this, as does a node until its cluster is formed.
            let _ = server.try_cmd::<Value>(&grace::skip(DEFAULT_PREFIX, 0));
        }
        server
    }

    fn await_start(&self) {
        eventually("the server answers", || {
            assert!(self.is_running(), "the server exited:\n{}", self.log());
            self.try_cmd::<Value>(&["PING"]).is_ok()
        });
    }

    /// The port for clients: the proxy's, if the server is [proxied](ServerBuilder::proxied).
    pub fn port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.port.number(), Proxy::port)
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        format!("{HOST}:{}", self.port())
    }

    /// `redis://127.0.0.1:port`, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The path of the [Unix socket](ServerBuilder::unix_socket).
    pub fn socket_path(&self) -> PathBuf {
        self.dir().join(SOCKET)
    }

    /// The URL of the [Unix socket](ServerBuilder::unix_socket).
    pub fn unix_url(&self) -> String {
        format!("redis+unix://{}", self.socket_path().display())
    }

    /// The proxy in front of a [proxied](ServerBuilder::proxied) server.
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the server is proxied")
    }

    /// The server's temporary directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir().join(LOG)).unwrap_or_default()
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.process.lock().id()
    }

    /// Whether the process lives, frozen or not.
    pub fn is_running(&self) -> bool {
        self.process.lock().exit_status().is_none()
    }

    /// Ends the server with SIGKILL. Its port stays reserved.
    pub fn kill(&self) {
        self.process.lock().kill();
    }

    /// Kills the server if it lives, and starts it again, empty, on the same port.
    pub fn restart(&self) {
        self.kill();
        // A replica's sync leaves a snapshot too.
        let _ = std::fs::remove_file(self.dir().join("dump.rdb"));
        self.restart_from_snapshot();
    }

    /// Kills the server if it lives, and starts it again with the data of its last SAVE.
    pub fn restart_from_snapshot(&self) {
        self.kill();
        *self.process.lock() = self.options.spawn(self.dir(), &self.port, self.port());
        self.await_start();
    }

    /// Makes the server one whose grace is over, for clients with this prefix.
    pub fn skip_grace(&self, prefix: &str) {
        self.try_cmd::<Value>(&grace::skip(prefix, 0)).expect("the server takes writes");
    }

    /// Stops the process: connections stay open, and nothing is answered.
    pub fn freeze(&self) {
        self.process.lock().freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.process.lock().thaw();
    }

    /// Also listens for TLS, and returns that port. Each PEM text goes to a file in
    /// [`dir`](Self::dir) that is named as its option, such as `tls-ca-cert-file`.
    pub fn serve_tls(&self, certificate: &str, key: &str, authority: &str) -> Port {
        for (option, pem) in
            [("tls-cert-file", certificate), ("tls-key-file", key), ("tls-ca-cert-file", authority)]
        {
            let path = self.dir().join(option);
            std::fs::write(&path, pem).expect("the directory is writable");
            self.run(&["CONFIG", "SET", option, &path.to_string_lossy()]);
        }
        let port = Port::reserve();
        self.run(&["CONFIG", "SET", "tls-port", &port.number().to_string()]);
        port
    }

    /// A new blocking connection as the default user, past any proxy.
    pub fn connection(&self) -> RedisResult<Connection> {
        let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(password) = &self.options.password {
            settings = settings.set_password(password);
        }
        let info = (HOST, self.port.number()).into_connection_info()?;
        let client = redis::Client::open(info.set_redis_settings(settings))?;
        let connection = client.get_connection_with_timeout(WAIT_LIMIT)?;
        connection.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(connection)
    }

    /// Runs a command on a new connection. The words may be strings or bytes.
    pub fn try_cmd<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        for word in words {
            command.arg(word);
        }
        command.query(&mut self.connection()?)
    }

    /// Runs a command that must succeed: `let ttl: i64 = server.cmd(&["PTTL", key])`.
    #[track_caller]
    pub fn cmd<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_cmd(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} on {}: {error}", self.address()),
        }
    }

    /// Runs a command that must succeed, and ignores the reply.
    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.cmd::<Value>(words);
    }

    /// Every key of database 0, sorted. Bytes that are not UTF-8 are replaced.
    pub fn keys(&self) -> Vec<String> {
        let keys: Vec<Vec<u8>> = self.cmd(&["KEYS", "*"]);
        let mut keys: Vec<String> =
            keys.iter().map(|key| String::from_utf8_lossy(key).into()).collect();
        keys.sort();
        keys
    }

    /// The same without the record of the grace, which a client writes as it connects.
    pub fn keys_but_grace(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| !key.ends_with("}grace")).collect()
    }

    /// The fields of one section of INFO.
    pub fn info(&self, section: &str) -> BTreeMap<String, String> {
        let text: String = self.cmd(&["INFO", section]);
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Calls by lower-case command name, with those that scripts made and this crate's own.
    pub fn command_counts(&self) -> BTreeMap<String, u64> {
        let count = |(name, stats): (String, String)| {
            let calls = stats.strip_prefix("calls=")?.split(',').next()?.parse().ok()?;
            Some((name.strip_prefix("cmdstat_")?.to_owned(), calls))
        };
        self.info("commandstats").into_iter().filter_map(count).collect()
    }

    /// How often one command has been called.
    pub fn calls(&self, command: &str) -> u64 {
        self.command_counts().remove(&command.to_lowercase()).unwrap_or(0)
    }

    /// How many scripts have been called, with the deletions that newer servers get for a release.
    pub fn script_calls(&self) -> u64 {
        let counts = self.command_counts();
        ["eval", "evalsha", "delex", "delifeq"].iter().filter_map(|name| counts.get(*name)).sum()
    }

    /// Its command that deletes a key with a given value, if it has one.
    pub fn conditional_delete(&self) -> Option<&'static str> {
        let info = |name| self.cmd::<Vec<Value>>(&["COMMAND", "INFO", name]);
        ["DELEX", "DELIFEQ"].into_iter().find(|name| info(name) != [Value::Nil])
    }

    /// Sets a memory limit of which 93 % is in use. No key is added or evicted.
    pub fn fill(&self) {
        // A script's text takes up memory on any node of a cluster.
        self.run(&["SCRIPT", "LOAD", &format!("return 0 --{}", " ".repeat(16 << 20))]);
        let memory = self.info("memory");
        let bytes = |field: &str| memory[field].parse::<u64>().expect("a number");
        let used = bytes("used_memory") - bytes("mem_not_counted_for_evict");
        self.run(&["CONFIG", "SET", "maxmemory", &(used * 100 / 93).to_string()]);
    }

    /// Sets the command counts back to zero.
    pub fn reset_stats(&self) {
        self.run(&["CONFIG", "RESETSTAT"]);
    }

    /// The user and system CPU time that the server has used.
    pub fn cpu(&self) -> Duration {
        let info = self.info("cpu");
        let seconds = |field: &str| info[field].parse::<f64>().expect("seconds");
        Duration::from_secs_f64(seconds("used_cpu_user") + seconds("used_cpu_sys"))
    }

    /// Whether the server runs and is no replica.
    pub fn is_primary(&self) -> bool {
        self.is_running() && self.info("replication")["role"] == "master"
    }

    /// Waits until this replica's link to its primary is up.
    pub fn await_sync(&self) {
        eventually("the replica is in sync", || {
            self.info("replication").get("master_link_status").is_some_and(|link| link == "up")
        });
    }

    /// Waits until `replica` has all that this primary has written so far.
    pub fn await_replication(&self, replica: &Server) {
        let offset = |server: &Server| -> u64 {
            server.info("replication")["master_repl_offset"].parse().expect("an offset")
        };
        replica.await_sync();
        let written = offset(self);
        eventually("the replica catches up", || offset(replica) >= written);
    }
}
