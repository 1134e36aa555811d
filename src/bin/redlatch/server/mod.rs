//! The flags that say where the locks live, and connecting there.

mod file;
mod login;
pub mod slips;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use redlatch::{Client, ClientBuilder, ErrorKind, Setting};

use crate::duration;
use crate::exit::Failure;
pub use login::PASSWORD_VARIABLE;

const DEFAULT_GRACE: &str = "2s";

#[derive(clap::Args)]
pub struct Server {
    /// redis://, rediss:// or redis+unix:// address; repeat it, or separate several with spaces
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true)]
    url: Vec<String>,
    /// The addresses are nodes of a Redis Cluster
    #[arg(long, global = true)]
    cluster: bool,
    /// The addresses are sentinels that watch this primary
    #[arg(long, global = true, value_name = "PRIMARY")]
    sentinel: Option<String>,
    /// The addresses are independent servers, of which a majority must agree
    #[arg(long, global = true)]
    quorum: bool,
    /// What every key and channel starts with
    #[arg(long, global = true, env = "REDLATCH_PREFIX", default_value = "lock:")]
    pub prefix: String,
    /// Replicas that must confirm each grant
    #[arg(long, global = true, value_name = "COUNT", default_value_t = 0)]
    pub min_replicas: u32,
    /// Take locks even on a server that is about to evict keys, which can give a lock two holders
    #[arg(long, global = true)]
    pub allow_eviction: bool,
    /// How long a server that has restarted grants nothing, so that holders can reclaim their locks
    #[arg(long, global = true, env = "REDLATCH_RECOVERY_GRACE", value_name = "DURATION")]
    #[arg(default_value = DEFAULT_GRACE, value_parser = parse_grace)]
    pub recovery_grace: Duration,
    /// How long connecting, or one answer, may take; raise it on a slow link
    #[arg(long, global = true, value_name = "DURATION", default_value = "2s")]
    #[arg(value_parser = duration::parse_timeout)]
    response_timeout: Duration,
    #[command(flatten)]
    login: login::Login,
    /// Trust this certificate authority (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Trust exactly this server certificate (PEM), such as a self-signed one
    #[arg(long, global = true, value_name = "FILE")]
    tls_pin: Option<PathBuf>,
    /// Check certificates for this name, in place of the host that is connected to
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Present this client certificate (PEM)
    #[arg(long, global = true, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's private key (PEM)
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Server {
    pub async fn connect(&self) -> Result<Client, Failure> {
        self.connect_with(Client::builder()).await
    }

    pub async fn connect_with(&self, builder: ClientBuilder) -> Result<Client, Failure> {
        self.target(builder)?.connect().await
    }

    /// Checks the flags, and reads the files that they name.
    pub fn target(&self, builder: ClientBuilder) -> Result<Target, Failure> {
        let urls = self.urls()?;
        let topology = self.topology(urls.len())?;
        let mut builder = self
            .with_tls(builder)?
            .prefix(&self.prefix)
            .min_replicas(self.min_replicas)
            .recovery_grace(self.recovery_grace)
            .response_timeout(self.response_timeout);
        if self.allow_eviction {
            builder = builder.allow_eviction();
        }
        let password = self.login.password(&urls)?;
        let login_note = login::note(password.as_deref());
        if let Some(credentials) = self.login.credentials(password)? {
            builder = builder.credentials(credentials);
        }
        let response_timeout = self.response_timeout;
        Ok(Target { builder, response_timeout, urls, topology, login_note })
    }

    /// Splits at white space, but only where another URL begins.
    fn urls(&self) -> Result<Vec<String>, Failure> {
        let mut urls = Vec::new();
        for text in &self.url {
            let words: Vec<_> = text.split_whitespace().collect();
            for url in words.chunk_by(|_, next| !next.contains("://")) {
                if url.len() > 1 && url[0].contains("://") {
                    return Err(Failure::usage(if url[1..].iter().any(|it| it.contains('@')) {
                        "the URL has a space in its user or password, which must be \
                         percent-encoded: write %20"
                    } else {
                        "a URL is followed by something that is no URL: begin each address with \
                         redis://, and write a space within one as %20"
                    }));
                }
                // The library says what is wrong with text that is no URL at all.
                urls.push(url.join(" "));
            }
        }
        Ok(urls)
    }

    fn topology(&self, addresses: usize) -> Result<Topology, Failure> {
        match (addresses, self.cluster, &self.sentinel, self.quorum) {
            (0, ..) => Err("no server: give --url or set REDIS_URL"),
            (1, false, None, false) => Ok(Topology::Single),
            (_, false, None, false) => {
                Err("several addresses need --cluster, --sentinel or --quorum")
            }
            (_, true, None, false) => Ok(Topology::Cluster),
            (_, false, Some(primary), false) => Ok(Topology::Sentinel(primary.clone())),
            (_, false, None, true) => Ok(Topology::Quorum),
            _ => Err("give only one of --cluster, --sentinel and --quorum"),
        }
        .map_err(Failure::usage)
    }

    fn with_tls(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        if let Some(authority) = &self.cacert {
            builder = builder.tls_ca(file::pem("--cacert", authority)?);
        }
        if let Some(certificate) = &self.tls_pin {
            builder = builder.tls_pin(file::pem("--tls-pin", certificate)?);
        }
        if let Some(name) = &self.tls_server_name {
            builder = builder.tls_server_name(name);
        }
        if let (Some(cert), Some(key)) = (&self.cert, &self.key) {
            builder = builder.tls_identity(file::pem("--cert", cert)?, file::pem("--key", key)?);
        }
        Ok(builder)
    }
}

/// An empty variable counts as unset. Clap would blame the flag for a bad one.
fn parse_grace(text: &str) -> Result<Duration, String> {
    let text = if text.trim().is_empty() { DEFAULT_GRACE } else { text };
    duration::parse_timeout(text)
        .and_then(|_| duration::parse_within(text, Duration::ZERO..=30 * duration::DAY))
        .map_err(|cause| format!("{cause} (the flag's variable is REDLATCH_RECOVERY_GRACE)"))
}

enum Topology {
    Single,
    Cluster,
    Sentinel(String),
    Quorum,
}

/// All that is needed to connect, as often as it takes.
pub struct Target {
    pub builder: ClientBuilder,
    pub response_timeout: Duration,
    /// Never empty.
    urls: Vec<String>,
    topology: Topology,
    /// What to add if the server refuses the login.
    login_note: &'static str,
}

impl Target {
    pub async fn connect(&self) -> Result<Client, Failure> {
        let (builder, urls, start) = (self.builder.clone(), &self.urls, Instant::now());
        let connected = match &self.topology {
            Topology::Single => builder.connect(&urls[0]).await,
            Topology::Cluster => builder.connect_cluster(urls).await,
            Topology::Sentinel(primary) => builder.connect_sentinel(urls, primary).await,
            Topology::Quorum => builder.connect_quorum(urls).await,
        };
        connected.map_err(|error| {
            let is_silence =
                error.kind() == ErrorKind::Unavailable && start.elapsed() >= self.response_timeout;
            let note = match error.hint() {
                None if is_silence => {
                    "; check the address and any firewall, or on a slow link raise --response-timeout"
                }
                Some(hint) if hint.settings().contains(&Setting::Credentials) => self.login_note,
                _ => "",
            };
            let mut failure = Failure::from(error);
            failure.message += note;
            failure
        })
    }
}
