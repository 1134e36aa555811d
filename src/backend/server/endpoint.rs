//! Where a server is, and how to be let in.

use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion};

use super::access::{Access, Login};
use super::credentials::Credentials;
#[cfg(feature = "tls")]
use super::tls::Tls;
use super::url;
use crate::error::{Error, Result};

/// One server's address, with all that is needed to connect to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    info: ConnectionInfo,
    pub(super) login: Option<Login>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Tls>,
}

impl Endpoint {
    /// Also starts the thread of the credentials provider, if there is one.
    pub(crate) fn parse(url: &str, access: &Access) -> Result<Self> {
        let info = url::parse(url, access)?;
        #[cfg(feature = "tls")]
        let tls = Tls::for_url(&access.tls, matches!(info.addr(), ConnectionAddr::TcpTls { .. }))?;
        if let Some(Login::Provided(provider)) = &access.login {
            provider.start()?;
        }
        let settings = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        // Closing resets the connection. Otherwise the kernel would go on sending requests, whose
        // grants nobody would hear of.
        let tcp = TcpSettings::default().set_nodelay(true).set_linger_time(Duration::ZERO);
        let info = info.set_redis_settings(settings).set_tcp_settings(tcp);
        Ok(Self {
            info,
            login: access.login.clone(),
            #[cfg(feature = "tls")]
            tls,
        })
    }

    /// Another server of the same deployment. An empty `host` is this one's.
    pub(super) fn at(&self, host: &str, port: u16) -> Self {
        let mut address = self.info.addr().clone();
        match &mut address {
            ConnectionAddr::Tcp(old_host, old_port)
            | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } => {
                *old_port = port;
                if !host.is_empty() {
                    host.clone_into(old_host);
                }
            }
            _ => address = ConnectionAddr::Tcp(host.to_owned(), port),
        }
        Self { info: self.info.clone().set_addr(address), ..self.clone() }
    }

    /// The sentinels, and a template for the primary, which is in the first URL's database.
    pub(crate) fn for_sentinels(
        urls: Vec<Self>,
        sentinel_access: &Access,
    ) -> Result<(Vec<Self>, Self)> {
        let (sentinels, mut primaries): (Vec<_>, Vec<_>) =
            urls.into_iter().map(|url| url.split_for_sentinel(sentinel_access)).unzip();
        let primary = primaries.swap_remove(0);
        let database = |endpoint: &Self| endpoint.info.redis_settings().db();
        if primaries.iter().any(|other| ![0, database(&primary)].contains(&database(other))) {
            return Err(Error::invalid(format_args!(
                "only the first sentinel's URL chooses the database, which is {}: write the same \
                 in all of them. A fleet must change its database all at once",
                database(&primary)
            )));
        }
        Ok((sentinels, primary))
    }

    /// Splits a sentinel's URL into the sentinel, which has no databases, and a template for the
    /// primary, which has credentials of its own.
    fn split_for_sentinel(self, sentinel_access: &Access) -> (Self, Self) {
        let settings = self.info.redis_settings().clone();
        let anonymous = redis::RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        let primary = self.info.clone().set_redis_settings(anonymous.set_db(settings.db()));
        let mut sentinel = self.clone();
        sentinel.info = sentinel.info.set_redis_settings(settings.set_db(0));
        sentinel.login.clone_from(&sentinel_access.login);
        (sentinel, Self { info: primary, ..self })
    }

    /// The error for a server that would have two votes.
    pub(crate) fn listed_twice(address: &str) -> Error {
        Error::invalid("this server is in the quorum twice").at(address)
    }

    pub(crate) fn address(&self) -> String {
        self.info.addr().to_string()
    }

    /// What to connect with: these credentials, or else those of the URL.
    pub(super) fn connection_info(&self, credentials: Option<Credentials>) -> ConnectionInfo {
        let Some(Credentials { user, password }) = credentials else {
            return self.info.clone();
        };
        let settings = self.info.redis_settings().clone().set_password(password);
        let settings = match user {
            Some(user) => settings.set_username(user),
            None => settings,
        };
        self.info.clone().set_redis_settings(settings)
    }
}
