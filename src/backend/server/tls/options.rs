//! Turns a builder's TLS options into a rustls configuration.

use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};

use super::invalid::{bad_certificate, bad_identity, bad_settings};
use super::pem;
use super::pin::Pinned;
use crate::error::Result;
use crate::hint::{Hint, Setting};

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
                let hint = Hint::naming("give either {} or {}", &[Setting::TlsPin, Setting::TlsCa]);
                return Err(bad_settings("a pin leaves no use for an authority").with_hint(hint));
            }
            (Some(text), None) => {
                let found = pem::certificates(text, &[Setting::TlsPin])?;
                let pinned = Pinned::new(found, builder.crypto_provider())?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(pinned))
            }
            (None, Some(text)) => {
                let mut roots = RootCertStore::empty();
                for root in pem::certificates(text, &[Setting::TlsCa])? {
                    roots.add(root).map_err(|error| bad_certificate(error, &[Setting::TlsCa]))?;
                }
                builder.with_root_certificates(roots)
            }
            (None, None) => builder.with_root_certificates(system_roots()),
        };
        let mut config = match &self.identity {
            Some((chain, key)) => {
                let chain = pem::certificates(chain, &[Setting::TlsCertificate])?;
                builder.with_client_auth_cert(chain, pem::key(key)?).map_err(bad_identity)?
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
            let cure = "give {} a name like cache.example.com, with no port and no `*`";
            bad_settings("the server name cannot be read")
                .with_hint(Hint::naming(cure, &[Setting::TlsServerName]))
        })
    }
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
