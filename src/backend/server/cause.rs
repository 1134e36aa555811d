//! Reads a server's error reply. This is the only code that looks at the text of one.

use std::fmt;

use crate::error::ErrorKind;
use crate::hint::{Hint, Setting};

/// Why a command failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The server gave no reply, or none that makes sense.
    Connection,
    /// The keys' slot is at this host and port: for good, or with `asking` for this call.
    Redirect {
        host: String,
        port: u16,
        asking: bool,
    },
    /// The keys' slot is half moved.
    Migrating,
    CrossSlot,
    NoCluster,
    /// The server has not cached the script.
    NoScript,
    /// The server lets a script touch only the keys that its call declares.
    UndeclaredKey,
    NotPrimary,
    /// The server is loading, busy, or short of its cluster.
    NotReady,
    /// The server takes no writes until it has the replicas of its `min-replicas-to-write`.
    NoReplicas,
    TooManyClients,
    /// The credentials are missing or wrong.
    Login,
    /// The server has no password, and so lets in only clients on its own host.
    ProtectedMode,
    /// An ACL forbids the command or one of its keys.
    Denied,
    OutOfMemory,
    /// The server may soon evict keys, so the client asks it for no lock.
    NearlyFull,
    /// The server refuses writes because it cannot write to its disk.
    CannotSave,
    NoResp3,
    UnknownCommand,
    ForbiddenInScript,
    /// A key has the wrong type, or a value that made a script fail.
    ForeignData,
    Other,
}

impl Cause {
    pub(super) fn kind(&self) -> ErrorKind {
        use Cause::*;
        match self {
            Connection
            | Redirect { .. }
            | Migrating
            | CrossSlot
            | NoScript
            | UndeclaredKey
            | NotPrimary
            | NotReady
            | TooManyClients => ErrorKind::Unavailable,
            Login | ProtectedMode | Denied | OutOfMemory | NearlyFull | CannotSave | Other => {
                ErrorKind::Refused
            }
            NoResp3 | UnknownCommand | ForbiddenInScript => ErrorKind::Unsupported,
            NoReplicas => ErrorKind::NotReplicated,
            NoCluster => ErrorKind::Invalid,
            ForeignData => ErrorKind::Conflict,
        }
    }

    /// Whether the connection is of no more use.
    pub(super) fn ends_connection(&self) -> bool {
        matches!(
            self,
            Self::Connection
                | Self::NotPrimary
                | Self::TooManyClients
                | Self::Login
                | Self::ProtectedMode
        )
    }

    /// The cause, where the server's own words do not give it.
    pub(super) fn explanation(&self) -> Option<&'static str> {
        Some(match self {
            Self::CrossSlot => "the keys of one call are in several hash slots",
            Self::NoCluster => "this is no cluster",
            Self::NotPrimary => "this server is a replica, not a primary",
            Self::OutOfMemory => "the server's memory is full",
            Self::CannotSave => {
                "the server cannot save to its disk, and refuses writes until it can"
            }
            Self::NoResp3 => "the server does not speak RESP3",
            Self::ForeignData => "a key holds something that is no lock",
            _ => return None,
        })
    }

    pub(super) fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::NoCluster => Hint::naming("use {}", &[Setting::OneAddress]),
            Self::NotPrimary => {
                Hint::plain("connect to the primary's address, or wait for the failover to end")
            }
            Self::TooManyClients => Hint::plain("close some connections, or raise maxclients"),
            Self::Login => Hint::naming(
                "give a user and password that the server accepts, with {}",
                &[Setting::Credentials],
            ),
            Self::ProtectedMode => Hint::plain("give the server a password"),
            Self::NoReplicas => {
                Hint::plain("bring its replicas back, or lower its min-replicas-to-write")
            }
            Self::Denied => Hint::naming(
                "grant the right with {}; `redlatch check` prints the rule",
                &[Setting::Acl],
            ),
            Self::OutOfMemory => Hint::plain("free some, or raise maxmemory"),
            Self::CannotSave => {
                Hint::plain("see its log, and free disk space or mend its directory's permissions")
            }
            Self::NoResp3 => Hint::plain(
                "Redis 6.2 or later is needed, and any proxy in front of it must pass on HELLO 3",
            ),
            Self::UnknownCommand => Hint::plain(
                "have the server, and any proxy in front of it, offer that command under its own name",
            ),
            _ => return None,
        })
    }

    fn from_code(code: &str, details: &str) -> Option<Self> {
        Some(match code {
            "MOVED" | "ASK" => redirect(details, code == "ASK").unwrap_or(Self::Connection),
            "TRYAGAIN" => Self::Migrating,
            "CROSSSLOT" => Self::CrossSlot,
            "NOSCRIPT" => Self::NoScript,
            "READONLY" | "MASTERDOWN" | "UNBLOCKED" | "REDIRECT" => Self::NotPrimary,
            "LOADING" | "BUSY" | "CLUSTERDOWN" => Self::NotReady,
            "NOREPLICAS" => Self::NoReplicas,
            "NOAUTH" | "WRONGPASS" => Self::Login,
            "DENIED" => Self::ProtectedMode,
            "NOPERM" => Self::Denied,
            "OOM" => Self::OutOfMemory,
            "MISCONF" => Self::CannotSave,
            "NOPROTO" => Self::NoResp3,
            "WRONGTYPE" => Self::ForeignData,
            _ => return None,
        })
    }
}

/// Errors with no code of their own, by how they start. A key or an argument that the server quotes
/// comes later in the text, so it cannot match.
const OPENINGS: &[(&str, Cause)] = &[
    ("ACL failure in script", Cause::Denied),
    ("The user executing the script", Cause::Denied),
    ("unknown command", Cause::UnknownCommand),
    ("Unknown command", Cause::UnknownCommand),
    ("Unknown Redis command", Cause::UnknownCommand),
    ("This Redis command is not allowed from script", Cause::ForbiddenInScript),
    ("This Valkey command is not allowed from script", Cause::ForbiddenInScript),
    ("WAIT cannot be used with", Cause::NotPrimary),
    // Dragonfly has no code for it.
    ("Out of memory", Cause::OutOfMemory),
    ("max number of clients", Cause::TooManyClients),
    ("This instance has cluster support disabled", Cause::NoCluster),
    ("Cluster mode is not enabled", Cause::NoCluster),
    ("script tried accessing undeclared key", Cause::UndeclaredKey),
    ("Script attempted to access key '", Cause::UndeclaredKey),
    ("Script attempted to access keys that do not hash", Cause::CrossSlot),
    // These go on to say that the key is on another node, or that the cluster is down.
    ("Script attempted to access a ", Cause::NotReady),
    ("Script attempted to execute a ", Cause::NotReady),
    ("Lua script attempted to access a ", Cause::NotReady),
    ("Lua script attempted to execute a ", Cause::NotReady),
    // The `redis` crate drops the code from the reply to its SELECT.
    ("Redis is busy", Cause::NotReady),
    ("Redis is loading", Cause::NotReady),
    ("Valkey is busy", Cause::NotReady),
    ("Valkey is loading", Cause::NotReady),
    // Lua names the line of an error of its own, such as arithmetic on a missing value.
    ("user_script:", Cause::ForeignData),
];

/// An error reply, which becomes the [`source`](std::error::Error::source) of an error.
#[derive(Clone, Debug)]
pub(super) struct ErrorReply {
    pub cause: Cause,
    /// Whether a script had begun to run.
    pub is_from_script: bool,
    text: String,
}

impl ErrorReply {
    pub(super) fn parse(text: &str) -> Self {
        let text = text.trim_end();
        let (mut inner, mut is_from_script) = (text, has_script_suffix(text));
        loop {
            if let Some(rest) = strip_script_prefix(inner) {
                (inner, is_from_script) = (rest, true);
            } else if let Some(rest) =
                ["ERR ", "-", "Invalid argument: "].iter().find_map(|word| inner.strip_prefix(word))
            {
                inner = rest;
            } else {
                break;
            }
        }
        let (code, details) = inner.split_once(' ').unwrap_or((inner, ""));
        let by_opening = || OPENINGS.iter().find(|(opening, _)| inner.starts_with(opening));
        let cause = Cause::from_code(code, details)
            .or_else(|| by_opening().map(|(_, cause)| cause.clone()))
            .unwrap_or(Cause::Other);
        // A server that does not know a command quotes its arguments, which hold holders' tokens.
        let text = text.split(", with args beginning with").next().unwrap_or(text).to_owned();
        Self { cause, is_from_script, text }
    }

    /// Parses a reply to `HELLO 3 AUTH <user> <password>`, and drops whatever may quote that.
    pub(super) fn parse_login(text: &str) -> Self {
        let mut reply = Self::parse(text);
        if matches!(reply.cause, Cause::UnknownCommand | Cause::Other) {
            let word = reply.text.to_ascii_lowercase().find("auth ");
            let quote = reply.text.find(['\'', '"', '`']);
            let end = word.into_iter().chain(quote).min().unwrap_or(reply.text.len());
            reply.text = reply.text[..end].trim_end().to_owned();
        }
        if reply.cause == Cause::UnknownCommand {
            reply.cause = Cause::NoResp3;
        }
        reply
    }
}

impl fmt::Display for ErrorReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.chars().try_for_each(|letter| match letter {
            '\'' | '"' => write!(f, "{letter}"),
            _ => write!(f, "{}", letter.escape_debug()),
        })
    }
}

impl std::error::Error for ErrorReply {}

/// Redis 6.2, Kvrocks and Dragonfly put the script's hash and line in front of its error.
fn strip_script_prefix(text: &str) -> Option<&str> {
    let after_call = || {
        let rest = text.strip_prefix("Error ").unwrap_or(text);
        Some(rest.strip_prefix("running script (call to ")?.split_once("): ")?.1)
    };
    let after_line = || {
        let rest = text.strip_prefix("@user_script:").or(text.strip_prefix("=[C]:"))?;
        let (line, rest) = rest.split_once(": ")?;
        line.trim().parse::<i32>().is_ok().then_some(rest)
    };
    after_call().or_else(after_line)
}

/// Redis 7 and later, and Valkey, put the line at the end.
fn has_script_suffix(text: &str) -> bool {
    text.trim_end_matches(|letter: char| letter == '.' || letter.is_ascii_digit())
        .ends_with(" on @user_script:")
}

/// Reads `<slot> <host>:<port>`.
fn redirect(details: &str, asking: bool) -> Option<Cause> {
    let (host, port) = details.split(' ').nth(1)?.rsplit_once(':')?;
    Some(Cause::Redirect { host: host.to_owned(), port: port.parse().ok()?, asking })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_servers_wrapping_of_a_scripts_error_is_read() {
        let redis_6 = "ERR Error running script (call to f_a8e0): @user_script:1: ";
        let kvrocks = "ERR running script (call to f_bac8): @user_script:1: ";
        for (text, cause) in [
            (format!("{redis_6}@user_script: 1: -READONLY You can't write"), Cause::NotPrimary),
            (format!("{redis_6}user_script:1: attempt to index local 'x'"), Cause::ForeignData),
            (format!("{redis_6}-ERR script tried accessing undeclared key"), Cause::UndeclaredKey),
            (format!("{kvrocks}Invalid argument: WRONGTYPE Operation"), Cause::ForeignData),
            (format!("{kvrocks}Script attempted to access key 'a' which"), Cause::UndeclaredKey),
            (format!("{redis_6}-ERR Out of memory"), Cause::OutOfMemory),
            ("=[C]: -1: -OOM command not allowed\r\n".into(), Cause::OutOfMemory),
            ("ERR READONLY You can't script: 9795, on @user_script:1.".into(), Cause::NotPrimary),
            (
                "ERR This Redis command is not allowed from script script: on @user_script:13."
                    .into(),
                Cause::ForbiddenInScript,
            ),
        ] {
            let reply = ErrorReply::parse(&text);
            assert_eq!((reply.cause, reply.is_from_script), (cause, true), "{text}");
        }
    }

    #[test]
    fn a_quoted_name_never_decides_the_cause() {
        for name in ["ACL", "READONLY", "OOM x", "unknown command", "@user_script:1: MOVED 1 a:1"] {
            for (text, cause) in [
                (format!("NOPERM No permissions to access the '{name}' key"), Cause::Denied),
                (format!("ERR bad key {name}"), Cause::Other),
                (format!("ERR CROSSSLOT Keys in request (key='{name}')"), Cause::CrossSlot),
                (format!("Script attempted to access key '{name}' which"), Cause::UndeclaredKey),
            ] {
                let reply = ErrorReply::parse(&text);
                assert_eq!((reply.cause, reply.is_from_script), (cause, false), "{text}");
            }
        }
    }

    #[test]
    fn a_reply_that_quotes_the_login_loses_the_password() {
        for text in [
            "ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'me' 'hunter2'",
            "ERR unsupported: hello 3 auth me hunter2",
            "ERR Syntax error in HELLO option 'hunter2'",
        ] {
            let reply = ErrorReply::parse_login(text);
            assert!(!format!("{reply} {reply:?}").contains("hunter2"), "{reply:?}");
        }
    }
}
