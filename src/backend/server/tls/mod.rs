//! Connections over TLS.
//!
//! The handshake is made here because the `redis` crate can neither check a name other than the
//! host's nor trust a single certificate.

mod options;
mod pin;

use std::io;
use std::sync::Arc;

use futures_util::future::select_ok;
pub(crate) use options::TlsOptions;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisError};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::fault::Fault;
use crate::error::{Error, ErrorKind};

/// Whom a client trusts, and what it shows of itself.
#[derive(Clone)]
pub(super) struct Tls {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Whoever sets an option does not mean to talk in the clear, so a plain URL must have none.
    pub(super) fn for_url(options: &TlsOptions, is_tls: bool) -> Result<Option<Self>, Error> {
        if is_tls {
            let connector = Arc::new(options.config()?).into();
            Ok(Some(Self { connector, server_name: options.parse_server_name()? }))
        } else if *options == TlsOptions::default() {
            Ok(None)
        } else {
            Err(options::bad_settings("they need a rediss:// URL"))
        }
    }

    /// Connects and logs in. The current runtime drives the socket until the last clone of the
    /// connection is dropped.
    pub(super) async fn connect(
        &self,
        info: &ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, Fault> {
        let connecting = async {
            let stream = self.handshake(info.addr()).await?;
            MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await
        };
        let (connection, driver) = connecting.await.map_err(|error| match tls_error(&error) {
            Some(cause) => Fault::unsent(explain(cause)),
            None => Fault::from_connecting(&error),
        })?;
        tokio::spawn(driver);
        Ok(connection)
    }

    async fn handshake(&self, address: &ConnectionAddr) -> io::Result<TlsStream<TcpStream>> {
        let ConnectionAddr::TcpTls { host, port, .. } = address else {
            return Err(io::Error::other("TLS needs a host and a port"));
        };
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.clone()).map_err(io::Error::other)?,
        };
        // A name's addresses are tried together, so that a dead one costs no time.
        let attempts: Vec<_> = lookup_host((host.as_str(), *port))
            .await?
            .map(|address| Box::pin(TcpStream::connect(address)))
            .collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        let (socket, _) = select_ok(attempts).await?;
        socket.set_nodelay(true)?;
        self.connector.connect(name, socket).await
    }
}

/// Finds what rustls reported. In TLS 1.3 a server rejects the client's certificate only after the
/// handshake, so the report may have passed through the `redis` crate.
fn tls_error(error: &RedisError) -> Option<&rustls::Error> {
    let source = std::error::Error::source(error)?;
    let shared = source.downcast_ref::<Arc<dyn std::error::Error + Send + Sync>>();
    let io: &io::Error = shared.map_or(source, |shared| &**shared).downcast_ref()?;
    io.get_ref()?.downcast_ref()
}

/// Names the cause of a failed handshake, and the cure.
fn explain(cause: &rustls::Error) -> Error {
    use AlertDescription as Alert;
    use CertificateError as Certificate;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};

    let refused = |cure: &str| (ErrorKind::Refused, format!("TLS: {cause}: {cure}"));
    let (kind, message) = match cause {
        InvalidCertificate(Certificate::ApplicationVerificationFailure) => (
            ErrorKind::Refused,
            "TLS: the server's certificate is not the pinned one: give its own to `tls_pin`".into(),
        ),
        InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => refused("give `tls_server_name` a name that the certificate has"),
        InvalidCertificate(
            Certificate::Expired
            | Certificate::ExpiredContext { .. }
            | Certificate::NotValidYet
            | Certificate::NotValidYetContext { .. },
        ) => refused("renew the certificate, or set this machine's clock right"),
        InvalidCertificate(_) => refused(
            "the server's certificate is not trusted; give its issuer's certificate to `tls_ca`, \
             or a self-signed one to `tls_pin`",
        ),
        AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA
            | Alert::DecryptError,
        ) => refused("give `tls_identity` a client certificate that the server trusts"),
        // This is also how TLS 1.2 asks for a missing client certificate.
        AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion) | PeerIncompatible(_) => {
            refused(
                "the server must offer TLS 1.2 or 1.3 with a modern cipher, and may want a client \
                 certificate (`tls_identity`)",
            )
        }
        // A proxy with no server behind it may answer in the clear for a while.
        InvalidMessage(_) => (
            ErrorKind::Unavailable,
            format!("TLS: {cause}: if this port has no TLS, use redis:// or the TLS port"),
        ),
        _ => (ErrorKind::Unavailable, format!("TLS: {cause}")),
    };
    // The names in a certificate are the server's text.
    Error::new(kind, message.replace(char::is_control, "?")).caused_by(cause.clone())
}
