//! Data commands and their replies, as `lua/execute.lua` reads and gives them.

use redis::Value as Raw;

use super::super::cause::{Cause, ErrorReply};
use super::super::fault::Fault;
use crate::error::{Error, ErrorKind, Result};
use crate::hint::{Hint, Setting};
use crate::protocol::command::Command;
use crate::protocol::reply::Reply;
use crate::protocol::value::Value;

/// Lua may have rounded an integer of this size.
const INEXACT: u64 = 1 << 53;

pub(super) fn list_of(commands: &[Command]) -> Vec<u8> {
    let mut list = Vec::new();
    let mut add = |item: &[u8]| {
        list.extend((item.len() as u32).to_be_bytes());
        list.extend(item);
    };
    for command in commands {
        add(itoa::Buffer::new().format(command.words().count()).as_bytes());
        command.words().for_each(&mut add);
    }
    list
}

/// Reads an answer of one or two items, which is not about the hold or a grace. Gives `None` if it
/// makes no sense.
pub(super) fn outcome(commands: &[Command], mut entry: Vec<Raw>) -> Option<Result<Reply, Fault>> {
    let replies = match entry.as_mut_slice() {
        [Raw::Array(replies)] if replies.len() == commands.len() => {
            let read = |(index, (command, reply)): (_, (&Command, _))| {
                read_reply(command, reply).map_err(|error| command.blame(index, &error))
            };
            commands.iter().zip(replies.drain(..)).enumerate().map(read).collect()
        }
        [Raw::Int(0), Raw::BulkString(text)] => {
            return Some(Err(Fault::from_text(&String::from_utf8_lossy(text)).before_sending()));
        }
        [Raw::Int(number @ 1..), Raw::BulkString(text)] => {
            let index = *number as usize - 1;
            let error = read_error(&String::from_utf8_lossy(text));
            Err(commands.get(index)?.blame(index, &error))
        }
        _ => return None,
    };
    Some(Ok(Reply::Executed(replies)))
}

/// The reply to one command.
pub(crate) fn read_reply(command: &Command, reply: Raw) -> Result<Value> {
    let value = read_value(reply)?;
    Ok(value.as_int().filter(|_| command.is_counter()).map_or(value, Value::Int))
}

fn read_value(reply: Raw) -> Result<Value> {
    Ok(match reply {
        Raw::Nil | Raw::Boolean(false) => Value::Nil,
        Raw::Int(number) if number.unsigned_abs() < INEXACT => Value::Int(number),
        Raw::BulkString(bytes) => Value::Bytes(bytes),
        Raw::Okay => "OK".into(),
        Raw::SimpleString(text) => text.into(),
        Raw::Array(items) => {
            Value::Array(items.into_iter().map(read_value).collect::<Result<_>>()?)
        }
        _ => {
            let cause = "all the commands ran, but this one's reply cannot be given exactly";
            return Err(Error::unsupported(cause));
        }
    })
}

/// The error of one command. It is never one that says to try again, since those before it have run.
pub(crate) fn read_error(text: &str) -> Error {
    let reply = ErrorReply::parse(text);
    let (kind, hint) = match reply.cause {
        Cause::Denied => {
            let cure = "grant the command and its keys with {}";
            (ErrorKind::Refused, Some(Hint::naming(cure, &[Setting::Acl])))
        }
        Cause::ForeignData => (ErrorKind::Conflict, None),
        Cause::UnknownCommand | Cause::ForbiddenInScript => (ErrorKind::Unsupported, None),
        _ => (ErrorKind::Refused, None),
    };
    Error::new(kind, &reply).with_hint(hint).caused_by(reply)
}
