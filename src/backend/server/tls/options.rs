//! Turns a builder's TLS options into a rustls configuration.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

use super::pin::Pinned;
use crate::error::{Error, Result};

/// The options as the application gave them. Certificates and keys are PEM.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct TlsOptions {
    pub authorities: Option<Vec<u8>>,
    pub pin: Option<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub server_name: Option<String>,
}

impl TlsOptions {
    pub(super) fn config(&self) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(bad_settings)?;
        let builder = match (&self.pin, &self.authorities) {
            (Some(_), Some(_)) => {
                return Err(bad_settings("give either `tls_pin` or `tls_ca`, not both"));
            }
            (Some(pem), None) => {
                let pinned = Pinned::new(certificates(pem)?, builder.crypto_provider())
                    .map_err(bad_settings)?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(pinned))
            }
            (None, Some(pem)) => {
                let mut roots = RootCertStore::empty();
                let added = certificates(pem)?.into_iter().try_for_each(|root| roots.add(root));
                added.map_err(bad_settings)?;
                builder.with_root_certificates(roots)
            }
            (None, None) => builder.with_root_certificates(system_roots()),
        };
        let mut config = match &self.identity {
            Some((chain, key)) => {
                // The parser's error may quote a line of the key.
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| bad_settings("the key must be PEM text with no passphrase"));
                builder.with_client_auth_cert(certificates(chain)?, key?).map_err(bad_settings)?
            }
            None => builder.with_no_client_auth(),
        };
        // Sessions are stored by name, and the nodes that share a name do not share sessions.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(super) fn parse_server_name(&self) -> Result<Option<ServerName<'static>>> {
        let parse = |name: &String| ServerName::try_from(name.trim().to_owned());
        self.server_name.as_ref().map(parse).transpose().map_err(|_| {
            bad_settings("the server name must be like cache.example.com, with no port and no `*`")
        })
    }
}

pub(super) fn bad_settings(cause: impl Display) -> Error {
    Error::invalid(format_args!("bad TLS settings: {cause}"))
}

/// The process's default provider, which becomes `ring` if there is none.
fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring builds anywhere; a program can install a post-quantum provider first"
    )]
    let ring = rustls::crypto::ring::default_provider;
    let _ = ring().install_default();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| ring().into())
}

/// Never empty.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    parsed.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::invalid("a TLS certificate must be PEM text: a file's content, not its path")
    })
}

/// Reads the system's store once, unless nothing is found there.
fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    ROOTS.get().cloned().unwrap_or_else(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let roots = Arc::new(roots);
        if roots.is_empty() { roots } else { ROOTS.get_or_init(|| roots).clone() }
    })
}
