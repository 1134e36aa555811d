//! The errors for TLS settings that cannot be used.

use std::fmt::Display;

use crate::error::Error;
use crate::hint::{Hint, Setting};

pub(super) fn bad_settings(cause: impl Display) -> Error {
    Error::invalid(format_args!("bad TLS settings: {cause}"))
}

/// For PEM text that is sound, around something that is no certificate.
pub(super) fn bad_certificate(error: rustls::Error, source: &'static [Setting; 1]) -> Error {
    bad_settings(format_args!("the certificate cannot be decoded ({error})"))
        .with_hint(Hint::naming("give {} a whole X.509 version 3 certificate", source))
}

pub(super) fn bad_identity(error: rustls::Error) -> Error {
    let (cause, cure) = match error {
        rustls::Error::InvalidCertificate(_) => {
            return bad_certificate(error, &[Setting::TlsCertificate]);
        }
        rustls::Error::InconsistentKeys(_) => {
            ("the key is not the certificate's", "give {} the key of the first certificate")
        }
        _ => ("the key cannot be decoded", "give {} a whole RSA, ECDSA or Ed25519 key"),
    };
    bad_settings(cause).with_hint(Hint::naming(cure, &[Setting::TlsKey]))
}
