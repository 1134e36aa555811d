//! A client's settings, from which each process makes a client of its own.

use std::time::Duration;

use pyo3::prelude::*;
use redlatch::{Client, ClientBuilder};

use crate::convert::{Login, credentials, duration};
use crate::events::CredentialsRequest;

/// The library's limit on a label.
const LABEL_BYTES: usize = 256;
const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// Each option that is `None` keeps the library's default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    pub topology: String,
    pub urls: Vec<String>,
    pub primary_name: String,
    /// For the default label.
    program: String,
    /// By which Python finds the credentials provider. The function itself stays there, where the
    /// garbage collector can see a cycle through it.
    provider_id: Option<String>,
    prefix: Option<Vec<u8>>,
    lease: Option<f64>,
    turn: Option<f64>,
    response_timeout: Option<f64>,
    outage_limit: Option<f64>,
    recovery_grace: Option<f64>,
    min_replicas: Option<u32>,
    allow_eviction: Option<bool>,
    label: Option<String>,
    credentials: Option<Login>,
    sentinel_credentials: Option<Login>,
    tls_ca: Option<Vec<u8>>,
    tls_pin: Option<Vec<u8>>,
    tls_server_name: Option<String>,
    tls_identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Settings {
    pub fn builder(&self) -> ClientBuilder {
        let mut builder = Client::builder().label(self.default_label());
        macro_rules! set {
            ($convert:expr => $($option:ident),*) => {$(
                if let Some(value) = self.$option.clone() {
                    builder = builder.$option($convert(value));
                }
            )*};
        }
        set!(duration => lease, turn, response_timeout, outage_limit, recovery_grace);
        set!(credentials => credentials, sentinel_credentials);
        set!(std::convert::identity => prefix, min_replicas, label, tls_ca, tls_pin, tls_server_name);
        if self.allow_eviction == Some(true) {
            builder = builder.allow_eviction();
        }
        if let Some((certificate, key)) = self.tls_identity.clone() {
            builder = builder.tls_identity(certificate, key);
        }
        match self.provider_id.clone() {
            Some(id) => builder.credentials_provider(move || CredentialsRequest::send(id.clone())),
            None => builder,
        }
    }

    pub fn lease(&self) -> Duration {
        self.lease.map_or(DEFAULT_LEASE, duration)
    }

    pub fn has_servers(&self) -> bool {
        !self.urls.is_empty()
    }

    /// As the command's: `host:pid program`.
    fn default_label(&self) -> String {
        let (host, process) = (gethostname::gethostname(), std::process::id());
        let mut label = format!("{}:{process} {}", host.display(), self.program);
        label.truncate(label.floor_char_boundary(LABEL_BYTES));
        label
    }
}

/// The seconds in a duration with units, as the command reads it.
#[pyfunction]
pub fn parse_duration(text: &str) -> Option<f64> {
    humantime::parse_duration(text).ok().map(|it| it.as_secs_f64())
}
