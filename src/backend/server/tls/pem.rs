//! Reads certificates and keys, and says what is wrong with PEM text that cannot be read.

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::invalid::bad_settings;
use crate::error::{Error, Result};
use crate::hint::{Hint, Setting};

/// Never empty. `source` is the one setting that the text was given to.
pub(super) fn certificates(
    text: &[u8],
    source: &'static [Setting; 1],
) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(pem::Error::NoItemsFound),
        parsed => parsed,
    }
    .map_err(|error| explain(&error, text, "certificate", source))
}

pub(super) fn key(text: &[u8]) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(text).map_err(|error| {
        if String::from_utf8_lossy(text).contains("ENCRYPTED") {
            let cure = "give {} a key with none, as `openssl pkey` writes it";
            bad_settings("the key has a passphrase")
                .with_hint(Hint::naming(cure, &[Setting::TlsKey]))
        } else {
            explain(&error, text, "private key", &[Setting::TlsKey])
        }
    })
}

/// The parser's own message may quote a line of a key.
fn explain(error: &pem::Error, text: &[u8], wanted: &str, source: &'static [Setting]) -> Error {
    let text = String::from_utf8_lossy(text);
    let is_indented =
        |line: &str| line.starts_with([' ', '\t']) && line.trim().starts_with("-----");
    let is_joined = |line: &str| line.contains("-----BEGIN ") && line.contains("-----END ");
    let (fault, cure) = match error {
        _ if !text.contains("-----BEGIN ") => {
            ("has no -----BEGIN line", "give {} PEM text: a file's content, not its path")
        }
        _ if text.lines().any(is_joined) => {
            ("has lost its line breaks", "give {} the text as it was issued")
        }
        _ if text.lines().any(is_indented) => {
            ("is indented", "give {} lines with no white space at their start")
        }
        pem::Error::MissingSectionEnd { .. } => {
            ("is cut short, with no -----END line", "give {} the whole text")
        }
        pem::Error::NoItemsFound => (
            "has no block of that kind",
            "give {} the right file, with nothing before its -----BEGIN",
        ),
        _ => ("is damaged", "give {} the text as it was issued"),
    };
    bad_settings(format_args!("the PEM text of the {wanted} {fault}"))
        .with_hint(Hint::naming(cure, source))
}
