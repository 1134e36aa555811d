//! The options that other clients read from a URL, and which of them must not be ignored.
//!
//! An option is refused if it asks for another place or more safety than the client has. All
//! others are ignored, unknown ones too, so that one URL can serve several clients.

use redis::{ConnectionAddr, ConnectionInfo};

use crate::backend::server::access::{Access, Login};
use crate::error::{Error, Result};
use crate::hint::{Hint, Setting};

/// What an option asks for.
#[derive(Clone, Copy)]
enum Topic {
    Database,
    Prefix,
    Host,
    Port,
    Address,
    PrimaryName,
    Sentinel,
    User,
    Password,
    Replicas,
    Tls,
    Scheme,
    Authority,
    Identity,
    ServerName,
    TlsVersion,
    Revocation,
}

impl Topic {
    /// `name` has only lower-case letters and digits, since clients differ in the rest.
    fn of(name: &str) -> Option<Self> {
        // Symfony's option holds the primary's name.
        if name == "redissentinel" {
            return Some(Self::PrimaryName);
        }
        let name = name.strip_prefix("redis").unwrap_or(name);
        let about_tls = name.strip_prefix("ssl").or(name.strip_prefix("tls"));
        let is_harmless = ["timeout", "retry", "skip", "insecure", "allowinvalid", "selfsigned"];
        if is_harmless.iter().any(|word| name.contains(word)) {
            return None;
        }
        Some(match name {
            "db" | "database" | "dbindex" | "dbnum" | "dbnumber" | "databaseid"
            | "defaultdatabase" | "select" | "virtualhost" => Self::Database,
            "prefix" | "keyprefix" | "globalkeyprefix" | "namespace" => Self::Prefix,
            "host" | "hostname" => Self::Host,
            "port" => Self::Port,
            "addr" | "addrs" | "address" | "addresses" | "hosts" | "node" | "nodes" | "path"
            | "socket" | "socketpath" | "unixsocket" | "unixsocketpath" => Self::Address,
            "master"
            | "mastername"
            | "masterset"
            | "primaryname"
            | "servicename"
            | "sentinelmaster"
            | "sentinelmasterid"
            | "sentinelmastername"
            | "sentinelservicename" => Self::PrimaryName,
            _ if name.starts_with("sentinel") => Self::Sentinel,
            "user" | "username" => Self::User,
            "pass" | "password" | "passwd" | "pwd" | "auth" | "authpass" => Self::Password,
            "minreplicas" => Self::Replicas,
            "usessl" | "usetls" | "enablessl" | "enabletls" | "starttls" | "secure" => Self::Tls,
            "scheme" => Self::Scheme,
            _ => match about_tls.unwrap_or(name) {
                "ca" | "cacert" | "cacerts" | "cacertfile" | "cacertpath" | "cadata" | "cafile"
                | "capath" | "rootcert" | "truststore" | "peerfingerprint" => Self::Authority,
                "cert" | "certfile" | "keyfile" | "clientcert" | "clientkey" | "localcert"
                | "localpk" | "keystore" => Self::Identity,
                "key" if about_tls.is_some() => Self::Identity,
                "host" | "sni" | "servername" | "peername" => Self::ServerName,
                "minversion" | "version" | "protocols" if about_tls.is_some() => Self::TlsVersion,
                "validateocsp"
                | "validateocspstapled"
                | "crl"
                | "crlfile"
                | "checkcertificaterevocation" => Self::Revocation,
                "verifypeer" | "rejectunauthorized" => Self::Tls,
                _ => about_tls.map(|_| Self::Tls)?,
            },
        })
    }
}

/// What the client will use, from the rest of the URL and from the builder.
pub(super) struct Applied<'a> {
    pub info: &'a ConnectionInfo,
    pub access: &'a Access,
}

impl Applied<'_> {
    pub(super) fn check(&self, name: &str, value: &str) -> Result<()> {
        // PHP's clients write `host[a:6379]`, `auth[]` and `ssl[cafile]`.
        let shown = name.split('[').next().unwrap_or_default();
        let topic = [name, shown].into_iter().find_map(|name| Topic::of(&letters_and_digits(name)));
        // A template leaves an option empty when its variable is not set.
        match topic.filter(|_| !value.is_empty()) {
            Some(topic) if !self.gives(topic, value) => {
                let error =
                    Error::invalid(format_args!("the URL's option {shown:?} is not applied"));
                Err(error.with_hint(self.cure(topic, value)))
            }
            _ => Ok(()),
        }
    }

    /// Whether the client does what the option asks for, or something safer.
    fn gives(&self, topic: Topic, value: &str) -> bool {
        let (settings, address) = (self.info.redis_settings(), self.info.addr());
        let (host, port) = match address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                (host.as_str(), Some(*port))
            }
            _ => ("", None),
        };
        let word = letters_and_digits(value);
        let is_off = matches!(
            word.as_str(),
            "0" | "false"
                | "no"
                | "off"
                | "none"
                | "certnone"
                | "optional"
                | "certoptional"
                | "disable"
                | "disabled"
                | "f"
                | "n"
        );
        let is_tls = matches!(address, ConnectionAddr::TcpTls { .. });
        // The builder's credentials take the place of any in the URL.
        let logs_in = self.access.login.is_some();
        let names_user = match &self.access.login {
            Some(Login::Fixed(credentials)) => credentials.user.is_some(),
            login => login.is_some(),
        };
        match topic {
            Topic::Database => value.trim().parse() == Ok(settings.db()),
            Topic::Prefix => self.access.prefix.starts_with(value.as_bytes()),
            Topic::Host => value.eq_ignore_ascii_case(host),
            Topic::Port => port.is_some() && value.parse().ok() == port,
            Topic::Address => value.eq_ignore_ascii_case(&address.to_string()),
            Topic::PrimaryName => is_off || self.access.primary_name.as_deref() == Some(value),
            Topic::Sentinel => is_off || self.access.primary_name.is_some(),
            Topic::Replicas | Topic::Revocation => is_off,
            Topic::User => names_user || value == settings.username().unwrap_or("default"),
            Topic::Password => logs_in || Some(value) == settings.password(),
            Topic::Tls => is_tls || is_off,
            Topic::Scheme => is_tls || !matches!(word.as_str(), "tls" | "ssl" | "rediss"),
            // Python writes TLS 1.3 as its number on the wire.
            Topic::TlsVersion => {
                is_tls && !(word.ends_with("13") && !word.contains("12") || word == "772")
            }
            #[cfg(feature = "tls")]
            Topic::Authority if is_tls => {
                self.access.tls.authorities.is_some() || self.access.tls.pin.is_some()
            }
            #[cfg(feature = "tls")]
            Topic::Identity if is_tls => self.access.tls.identity.is_some(),
            #[cfg(feature = "tls")]
            Topic::ServerName if is_tls => {
                value.eq_ignore_ascii_case(self.access.tls.server_name.as_deref().unwrap_or(host))
            }
            Topic::Authority | Topic::Identity | Topic::ServerName => is_off,
        }
    }

    fn cure(&self, topic: Topic, value: &str) -> Hint {
        let address = self.info.addr();
        let is_unix = matches!(address, ConnectionAddr::Unix(_));
        let is_tls = matches!(address, ConnectionAddr::TcpTls { .. });
        match topic {
            Topic::Database => {
                let wanted = value.trim().parse().map_or("N".to_owned(), |db: u16| db.to_string());
                let spelling = match (is_unix, is_tls) {
                    (true, _) => format!("redis+unix://{address}?db={wanted}"),
                    (_, true) => format!("rediss://{address}/{wanted}"),
                    _ => format!("redis://{address}/{wanted}"),
                };
                Hint::plain(format_args!(
                    "write the database as in {spelling}, or remove the option to stay in \
                     database {}. Clients in two databases do not exclude each other, so a fleet \
                     must change its database all at once",
                    self.info.redis_settings().db()
                ))
            }
            Topic::Prefix => Hint::naming(
                "use {}, or remove the option. Clients with two prefixes do not exclude each other, \
                 so a fleet must change its prefix all at once",
                &[Setting::Prefix],
            ),
            Topic::Host | Topic::Port | Topic::Address => Hint::naming(
                "write the server as redis://host:port or redis+unix:///path, or use {} with one \
                 URL for each node. A fleet must change its server all at once",
                &[Setting::Cluster],
            ),
            Topic::PrimaryName | Topic::Sentinel => Hint::naming(
                "use {} with the primary's name, and one URL for each sentinel. A sentinel's \
                 password is written redis://user:password@host",
                &[Setting::Sentinel],
            ),
            Topic::User | Topic::Password if is_unix => Hint::naming(
                "write redis+unix:///path?user=name&pass=password, or use {}",
                &[Setting::Credentials],
            ),
            Topic::User | Topic::Password => {
                Hint::naming("write redis://user:password@host, or use {}", &[Setting::Credentials])
            }
            Topic::Replicas => Hint::naming("use {}", &[Setting::MinReplicas]),
            Topic::TlsVersion if is_tls => Hint::plain(
                "TLS 1.2 and 1.3 are both offered, so set the least version on the server, and \
                 remove the option",
            ),
            Topic::Revocation => Hint::naming(
                "revocation is not checked, so remove the option; {} trusts one certificate alone",
                &[Setting::TlsPin],
            ),
            Topic::Authority => Hint::naming(
                "give the certificate to {} or {}, with a rediss:// URL",
                &[Setting::TlsCa, Setting::TlsPin],
            ),
            Topic::Identity => Hint::naming(
                "give the certificate to {}, with its key and a rediss:// URL",
                &[Setting::TlsCertificate],
            ),
            Topic::ServerName => {
                Hint::naming("give the name to {}, with a rediss:// URL", &[Setting::TlsServerName])
            }
            Topic::Tls | Topic::Scheme | Topic::TlsVersion => {
                Hint::plain("for TLS, begin the URL with rediss://")
            }
        }
    }
}

fn letters_and_digits(text: &str) -> String {
    text.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "")
}
