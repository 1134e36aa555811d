//! The flags that say where the locks live.

use std::path::{Path, PathBuf};
use std::{env, fs};

use redlatch::{Client, ClientBuilder, Credentials};

use crate::exit::{self, Failure};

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
    /// The ACL user, whose password is in REDLATCH_PASSWORD
    #[arg(long, global = true, env = "REDLATCH_USER")]
    user: Option<String>,
    /// Trust this certificate authority (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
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
        let urls: Vec<_> = self.url.iter().flat_map(|urls| urls.split_whitespace()).collect();
        if urls.is_empty() {
            return Err(usage("no server: give --url or set REDIS_URL"));
        }
        let builder = self.configure(builder)?;
        Ok(match (self.cluster, &self.sentinel, self.quorum) {
            (false, None, false) if urls.len() == 1 => builder.connect(urls[0]).await?,
            (false, None, false) => {
                return Err(usage("several addresses need --cluster, --sentinel or --quorum"));
            }
            (true, None, false) => builder.connect_cluster(urls).await?,
            (false, Some(primary), false) => builder.connect_sentinel(urls, primary).await?,
            (false, None, true) => builder.connect_quorum(urls).await?,
            _ => return Err(usage("give only one of --cluster, --sentinel and --quorum")),
        })
    }

    fn configure(&self, builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        let mut builder = builder.prefix(&self.prefix).min_replicas(self.min_replicas);
        // The password has no flag, since every user of the host can read a command line.
        builder = match (&self.user, env::var("REDLATCH_PASSWORD").ok()) {
            (Some(user), Some(password)) => builder.credentials(Credentials::new(user, password)),
            (None, Some(password)) => builder.credentials(Credentials::password(password)),
            (Some(_), None) => return Err(usage("--user needs REDLATCH_PASSWORD")),
            (None, None) => builder,
        };
        if let Some(authority) = &self.cacert {
            builder = builder.tls_ca(read(authority)?);
        }
        if let (Some(cert), Some(key)) = (&self.cert, &self.key) {
            builder = builder.tls_identity(read(cert)?, read(key)?);
        }
        Ok(builder)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    fs::read(path).map_err(|error| usage(&format!("cannot read {}: {error}", path.display())))
}

fn usage(message: &str) -> Failure {
    Failure::new(exit::USAGE, message)
}
