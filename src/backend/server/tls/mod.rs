//! Connections over TLS.
//!
//! The handshake is made here because the `redis` crate can neither check a name other than the
//! host's nor trust a single certificate.

mod invalid;
mod options;
mod pem;
mod pin;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::future::select_ok;
pub(crate) use options::TlsOptions;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisError};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::fault::{Fault, was_closed};
use super::shared::Shared;
use crate::error::{Error, ErrorKind};
use crate::hint::{Hint, Setting};

const NO_TLS: &str = "if this port has no TLS, use redis:// or the TLS port";

/// Whom a client trusts, and what it shows of itself.
#[derive(Clone)]
pub(super) struct Tls {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
    /// Whether a handshake has succeeded, after which silence is no sign of a port with no TLS.
    has_shaken_hands: Arc<AtomicBool>,
}

impl Tls {
    /// Whoever sets an option does not mean to talk in the clear, so a plain URL must have none.
    pub(super) fn for_url(options: &TlsOptions, is_tls: bool) -> Result<Option<Self>, Error> {
        if is_tls {
            let connector = Arc::new(options.config()?).into();
            let server_name = options.parse_server_name()?;
            Ok(Some(Self { connector, server_name, has_shaken_hands: Arc::default() }))
        } else if *options == TlsOptions::default() {
            Ok(None)
        } else {
            let hint = Hint::plain("begin it with rediss://, or leave those settings out");
            Err(invalid::bad_settings("the URL is for a connection with no TLS").with_hint(hint))
        }
    }

    /// Connects and logs in. The current runtime drives the socket until the last clone of the
    /// connection is dropped.
    pub(super) async fn connect(
        &self,
        info: &ConnectionInfo,
        config: AsyncConnectionConfig,
        shared: &Shared,
    ) -> Result<MultiplexedConnection, Fault> {
        let stream = self.handshake(info.addr(), shared).await?;
        let connected =
            MultiplexedConnection::new_with_config(info.redis_settings(), stream, config);
        let (connection, driver) = connected.await.map_err(|error| match tls_error(&error) {
            Some(cause) => Fault::unsent(explain(cause)),
            None if was_closed(&error) => Fault::from_connecting(&error).with_hint(Hint::naming(
                "unless the server is going down, it wants a client certificate ({}), or a proxy \
                 here has no RESP3 and must be bypassed or upgraded",
                &[Setting::TlsCertificate],
            )),
            None => Fault::from_connecting(&error),
        })?;
        tokio::spawn(driver);
        Ok(connection)
    }

    async fn handshake(
        &self,
        address: &ConnectionAddr,
        shared: &Shared,
    ) -> Result<TlsStream<TcpStream>, Fault> {
        let (start, timeout) = (Instant::now(), shared.response_timeout);
        let (name, socket) =
            self.open(address).await.map_err(|error| Fault::from_connecting(&error.into()))?;
        let handshake = self.connector.connect(name, socket);
        // A plain port takes the handshake for the start of a command, and waits for the rest. That
        // must be reported before the caller's own timeout, by which no login could follow anyway.
        let outcome = if self.has_shaken_hands.load(Relaxed) || start.elapsed() > timeout / 4 {
            handshake.await
        } else {
            let limit = (timeout - timeout / 5).saturating_sub(start.elapsed());
            shared.background.timeout(limit, handshake).await.ok_or_else(|| {
                let cause = "TLS: the port is open, but the handshake got no answer in time";
                Fault::unsent(Error::unavailable(cause).with_hint(Hint::plain(NO_TLS)))
            })?
        };
        let stream = outcome.map_err(|error| {
            Fault::unsent(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(cause) => explain(cause),
                None => {
                    Error::unavailable(format_args!("TLS: the handshake was cut off ({error})"))
                        .with_hint(
                            (!self.has_shaken_hands.load(Relaxed)).then(|| Hint::plain(NO_TLS)),
                        )
                        .caused_by(error)
                }
            })
        })?;
        self.has_shaken_hands.store(true, Relaxed);
        Ok(stream)
    }

    /// Gives the socket, and the name that its certificate must have.
    async fn open(&self, address: &ConnectionAddr) -> io::Result<(ServerName<'static>, TcpStream)> {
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
        socket.set_zero_linger()?;
        Ok((name, socket))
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

    let refused = |cure, settings| (ErrorKind::Refused, Some(Hint::naming(cure, settings)));
    let mut problem = cause.to_string();
    let (kind, hint) = match cause {
        InvalidCertificate(Certificate::ApplicationVerificationFailure) => {
            problem = "the server's certificate is not the pinned one".to_owned();
            refused("give its own to {}", &[Setting::TlsPin])
        }
        InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => refused("give {} a name that the certificate has", &[Setting::TlsServerName]),
        InvalidCertificate(
            Certificate::Expired
            | Certificate::ExpiredContext { .. }
            | Certificate::NotValidYet
            | Certificate::NotValidYetContext { .. },
        ) => refused("renew the certificate, or set this machine's clock right", &[]),
        InvalidCertificate(_) => {
            problem += ": the server's certificate is not trusted";
            refused(
                "give its issuer's certificate to {}, or a self-signed one to {}",
                &[Setting::TlsCa, Setting::TlsPin],
            )
        }
        AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA
            | Alert::DecryptError,
        ) => refused(
            "give {} a client certificate that the server trusts",
            &[Setting::TlsCertificate],
        ),
        // This is also how TLS 1.2 asks for a missing client certificate.
        AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion) | PeerIncompatible(_) => {
            refused(
                "the server must offer TLS 1.2 or 1.3 with a modern cipher, and may want a client \
                 certificate ({})",
                &[Setting::TlsCertificate],
            )
        }
        // A proxy with no server behind it may answer in the clear for a while.
        InvalidMessage(_) => (ErrorKind::Unavailable, Some(Hint::plain(NO_TLS))),
        _ => (ErrorKind::Unavailable, None),
    };
    // The names in a certificate are the server's text.
    let message = format!("TLS: {}", problem.replace(char::is_control, "?"));
    Error::new(kind, message).with_hint(hint).caused_by(cause.clone())
}
