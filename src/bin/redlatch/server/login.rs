//! The user and the password. The password has no flag, since `ps` shows flags to everybody.

use std::env::{self, VarError};
use std::ffi::OsString;

use redis::IntoConnectionInfo;
use redlatch::Credentials;

use super::file;
use crate::exit::Failure;
use crate::processes;

pub const PASSWORD_VARIABLE: &str = "REDLATCH_PASSWORD";

#[derive(clap::Args)]
pub struct Login {
    /// The ACL user, whose password is in REDLATCH_PASSWORD or --password-file
    #[arg(long, global = true, env = "REDLATCH_USER")]
    user: Option<String>,
    /// Read the password from this file, in place of REDLATCH_PASSWORD
    #[arg(long, global = true, env = "REDLATCH_PASSWORD_FILE", value_name = "FILE")]
    #[arg(value_hint = clap::ValueHint::FilePath)]
    password_file: Option<OsString>,
}

impl Login {
    /// Compose files set variables to the empty string, so empty settings count as unset.
    pub fn password(&self, urls: &[String]) -> Result<Option<String>, Failure> {
        if let Some(path) = self.password_file.as_ref().filter(|path| !path.is_empty()) {
            return file::password("--password-file", path.as_ref()).map(Some);
        }
        // An ACL user with `nopass` still logs in with a password, and the empty one will do.
        let needs_one = self.user().is_some() || urls.iter().any(|url| has_user_alone(url));
        match env::var(PASSWORD_VARIABLE) {
            Ok(password) => Ok(Some(password).filter(|it| needs_one || !it.is_empty())),
            Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => Err(Failure::usage("REDLATCH_PASSWORD is not UTF-8")),
        }
    }

    pub fn credentials(&self, password: Option<String>) -> Result<Option<Credentials>, Failure> {
        match (self.user(), password) {
            (Some(user), Some(password)) => Ok(Some(Credentials::new(user, password))),
            (Some(_), None) => {
                let note = note(None);
                Err(Failure::usage(format!(
                    "--user needs REDLATCH_PASSWORD or --password-file{note}"
                )))
            }
            (None, password) => Ok(password.map(Credentials::password)),
        }
    }

    fn user(&self) -> Option<&str> {
        self.user.as_deref().filter(|user| !user.is_empty())
    }
}

/// The likely cause of a refused login with this password, to end a message with.
pub fn note(password: Option<&str>) -> &'static str {
    let is_nested =
        || env::var_os("REDLATCH_FENCE").is_some() || processes::enclosing_tools().next().is_some();
    match password {
        Some(it) if it.trim() != it => "; note that the password starts or ends with white space",
        Some(it) if it.starts_with(['"', '\'']) && it.ends_with(['"', '\'']) => {
            "; note that the password has quotes around it"
        }
        None if is_nested() => {
            "; the command of a `run` does not inherit REDLATCH_PASSWORD, so set \
             REDLATCH_PASSWORD_FILE for nested calls"
        }
        _ => "",
    }
}

fn has_user_alone(url: &str) -> bool {
    url.into_connection_info().is_ok_and(|info| {
        info.redis_settings().username().is_some() && info.redis_settings().password().is_none()
    })
}
