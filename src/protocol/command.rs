//! The data commands that a guard can run, and which of their arguments are keys.

use std::fmt;

use super::value::Value;
use crate::error::{Error, Result};
use crate::limits::{self, check_count};

/// A command for [`execute`](crate::MutexGuard::execute) or [`commit`](crate::MutexGuard::commit).
///
/// ```
/// # use redlatch::Command;
/// let sale = [
///     Command::new("HINCRBY", "stock").arg("sku-7").arg(-1),
///     Command::new("LMOVE", "orders:open").key("orders:paid").arg("LEFT").arg("RIGHT"),
/// ];
/// ```
///
/// Keys are the server's own, so the client's prefix is not added. Arguments are only ever data.
/// These commands are accepted, in upper or lower case:
///
/// | For | Commands |
/// |---|---|
#[doc = listed!(rows)]
///
/// A call takes at most 1,000 commands, 4,096 arguments in each, and 16 MiB. A mistake is reported
/// as [`Invalid`](crate::ErrorKind::Invalid) by the call that would run the command.
#[derive(Clone)]
#[must_use = "a command does nothing until a guard runs it"]
pub struct Command {
    name: String,
    /// The first key, and all that follows it. `None` stands for a value that is no argument.
    arguments: Vec<Option<Vec<u8>>>,
}

impl Command {
    /// The command of this name, on `key`.
    pub fn new(name: impl AsRef<str>, key: impl AsRef<[u8]>) -> Self {
        Self { name: name.as_ref().to_ascii_uppercase(), arguments: Vec::new() }.key(key)
    }

    /// Adds an argument: text, bytes or an integer.
    pub fn arg(mut self, value: impl Into<Value>) -> Self {
        self.arguments.push(match value.into() {
            Value::Bytes(bytes) => Some(bytes),
            Value::Int(number) => Some(number.to_string().into()),
            Value::Nil | Value::Array(_) => None,
        });
        self
    }

    /// Adds another key, for a command that takes several.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        self.arg(key.as_ref())
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Its name and its arguments.
    pub(crate) fn words(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.name.as_bytes()).chain(self.arguments())
    }

    /// They are told by the command's name, so one that was added with `arg` is among them.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let (step, most) = match self.name() {
            "MSET" | "MSETNX" => (2, usize::MAX),
            "MGET" | "DEL" | "UNLINK" | "EXISTS" | "SINTER" | "SUNION" | "SDIFF" => (1, usize::MAX),
            "RENAME" | "RENAMENX" | "LMOVE" | "RPOPLPUSH" | "SMOVE" => (1, 2),
            _ => (1, 1),
        };
        self.arguments().step_by(step).take(most)
    }

    /// Whether a server whose memory is full refuses it.
    pub(crate) fn needs_memory(&self) -> bool {
        listed!(needs_memory, self.name()) == Some(true)
    }

    /// Whether its reply is a counter, which can be larger than Lua counts exactly.
    pub(crate) fn is_counter(&self) -> bool {
        matches!(self.name(), "INCR" | "INCRBY" | "DECR" | "DECRBY" | "HINCRBY")
    }

    /// Says that `error` is about this command, the one at `index` of its call.
    pub(crate) fn blame(&self, index: usize, error: &Error) -> Error {
        error.at(format_args!("command {} ({self:?})", index + 1))
    }

    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.arguments.iter().flatten().map(Vec::as_slice)
    }

    fn check(&self) -> Result<()> {
        if listed!(needs_memory, self.name()).is_none() {
            let cause = "it is not among the data commands that the docs of `Command` list";
            return Err(Error::invalid(cause));
        } else if self.arguments.contains(&None) {
            return Err(Error::invalid("an argument must be text, bytes or an integer"));
        }
        check_count("the number of arguments", self.arguments.len(), limits::ARGUMENTS)
    }
}

/// Takes the commands of one call, if they are within the limits and `check_key` passes their keys.
pub(crate) fn collect(
    commands: impl IntoIterator<Item = Command>,
    check_key: impl Fn(&[u8]) -> Result<()>,
) -> Result<Vec<Command>> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for (index, command) in commands.into_iter().enumerate() {
        bytes += command.words().map(<[u8]>::len).sum::<usize>();
        check_count("the number of commands", index + 1, limits::COMMANDS)?;
        check_count("the commands' size in bytes", bytes, limits::COMMAND_BYTES)?;
        let checked = command.check().and_then(|()| command.keys().try_for_each(&check_key));
        checked.map_err(|error| command.blame(index, &error))?;
        all.push(command);
    }
    Ok(all)
}

/// Shows the start of the name and of the key. The other arguments may be large, or secret.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start =
            |word: &[u8]| String::from_utf8_lossy(&word[..word.len().min(200)]).into_owned();
        let key = self.arguments().next().unwrap_or_default();
        write!(f, "{} {:?}", start(self.name.as_bytes()).escape_debug(), start(key))
    }
}

/// The one list of commands, for the docs and for the code. In each row, those that need no memory
/// come before the bar.
macro_rules! listed {
    (@rows; $($kind:literal: $($free:ident)* | $($growing:ident)*;)*) => {
        concat!($(
            "| ", $kind, " |",
            $(" `", stringify!($free), "`",)* $(" `", stringify!($growing), "`",)* " |\n",
        )*)
    };
    (@needs_memory $name:expr; $($kind:literal: $($free:ident)* | $($growing:ident)*;)*) => {
        match $name {
            $($(stringify!($free))|* => Some(false),)*
            $($(stringify!($growing) => Some(true),)*)*
            _ => None,
        }
    };
    ($purpose:ident $(, $name:expr)?) => {
        listed! { @$purpose $($name)?;
            "keys": DEL UNLINK EXISTS TYPE RENAME RENAMENX EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST
                TTL PTTL |;
            "strings": GET MGET GETDEL GETEX GETRANGE STRLEN GETBIT BITCOUNT | SET SETNX SETEX PSETEX
                MSET MSETNX GETSET SETRANGE SETBIT APPEND INCR INCRBY INCRBYFLOAT DECR DECRBY;
            "hashes": HGET HMGET HGETALL HKEYS HVALS HLEN HSTRLEN HEXISTS HDEL | HSET HSETNX HMSET
                HINCRBY HINCRBYFLOAT;
            "lists": LRANGE LINDEX LPOS LLEN LPOP RPOP LREM LTRIM | LPUSH RPUSH LPUSHX RPUSHX LINSERT
                LSET LMOVE RPOPLPUSH;
            "sets": SMEMBERS SISMEMBER SMISMEMBER SCARD SRANDMEMBER SINTER SUNION SDIFF SREM SPOP
                SMOVE | SADD;
            "sorted sets": ZRANGE ZRANGEBYSCORE ZREVRANGE ZSCORE ZMSCORE ZRANK ZREVRANK ZCARD ZCOUNT ZREM
                ZPOPMIN ZPOPMAX ZREMRANGEBYRANK ZREMRANGEBYSCORE | ZADD ZINCRBY;
            "streams": XRANGE XREVRANGE XLEN XACK XDEL XTRIM | XADD;
        }
    };
}
use listed;
