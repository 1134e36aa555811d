//! The cure that an error advises, in a form that a front end can put in its own words.

use std::fmt::{self, Display};

/// What to do about an [`Error`](crate::Error).
///
/// It displays with the names of this library's methods. A program that takes the same settings
/// from flags or a file can have it [`spelled`](Self::spelled) with its own names.
#[derive(Clone, Debug)]
pub struct Hint {
    /// Has a `{}` for each of the settings.
    text: String,
    settings: &'static [Setting],
}

/// A choice of the application's that a [`Hint`] can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Setting {
    /// Connecting to one address.
    OneAddress,
    /// Connecting to a cluster.
    Cluster,
    /// Connecting through sentinels.
    Sentinel,
    /// Connecting to a quorum.
    Quorum,
    /// What every key starts with.
    Prefix,
    /// The user and the password.
    Credentials,
    /// The user's rights on the server.
    Acl,
    /// How many replicas must confirm a grant.
    MinReplicas,
    /// Taking locks on a server that is about to evict keys.
    AllowEviction,
    /// The certificate authorities to trust.
    TlsCa,
    /// The one server certificate to trust.
    TlsPin,
    /// The client's certificate.
    TlsCertificate,
    /// The key of the client's certificate.
    TlsKey,
    /// The name to check certificates for.
    TlsServerName,
}

impl Setting {
    /// The method of [`ClientBuilder`](crate::ClientBuilder) that makes this choice, or for
    /// [`Acl`](Self::Acl) the server's command.
    pub fn method(self) -> &'static str {
        match self {
            Self::OneAddress => "connect",
            Self::Cluster => "connect_cluster",
            Self::Sentinel => "connect_sentinel",
            Self::Quorum => "connect_quorum",
            Self::Prefix => "prefix",
            Self::Credentials => "credentials",
            Self::Acl => "ACL SETUSER",
            Self::MinReplicas => "min_replicas",
            Self::AllowEviction => "allow_eviction",
            Self::TlsCa => "tls_ca",
            Self::TlsPin => "tls_pin",
            Self::TlsCertificate | Self::TlsKey => "tls_identity",
            Self::TlsServerName => "tls_server_name",
        }
    }
}

impl Hint {
    /// The settings that it names, in order.
    pub fn settings(&self) -> &[Setting] {
        self.settings
    }

    /// The text, with each setting as `name` gives it. With `None`, a setting keeps its method's
    /// name.
    pub fn spelled<'a>(&self, name: impl Fn(Setting) -> Option<&'a str>) -> String {
        let mut pieces = self.text.splitn(self.settings.len() + 1, "{}");
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for (&setting, piece) in self.settings.iter().zip(pieces) {
            text += &name(setting).map_or_else(|| format!("`{}`", setting.method()), str::to_owned);
            text += piece;
        }
        text
    }

    /// `template` has a `{}` for each of the settings.
    pub(crate) fn naming(template: &'static str, settings: &'static [Setting]) -> Self {
        debug_assert_eq!(template.matches("{}").count(), settings.len());
        Self { text: template.to_owned(), settings }
    }

    /// For advice that names no setting.
    pub(crate) fn plain(text: impl Display) -> Self {
        Self { text: text.to_string(), settings: &[] }
    }
}

impl Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(|_| None))
    }
}
