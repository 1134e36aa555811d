//! The scripts' replies and messages as values.

use std::cmp::Reverse;
use std::time::Duration;

use redis::{Value, from_redis_value};

use super::super::fault::Fault;
use super::data;
use super::envelope::{Envelope, Via};
use super::inspection::{millis, read_page, read_record, read_summary};
use crate::clock::FOREVER;
use crate::error::{Error, ErrorKind};
use crate::protocol::fence::checked_fence;
use crate::protocol::grace::Sighting;
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::Namespace;
use crate::protocol::reply::{Busy, Demand, News, Notice, Reply, Seniority};
use crate::protocol::request::{Op, Request, Wait};
use crate::protocol::token::HolderToken;

/// What came of each request in a batch.
pub(in super::super) type Verdicts = Vec<Result<Reply, Fault>>;

impl Envelope<'_> {
    /// Reads a script's reply, which must have an entry for each request.
    pub(in super::super) fn replies(
        &self,
        requests: &[Request],
        reply: Value,
    ) -> Result<Verdicts, Fault> {
        let read = |(request, entry): (&Request, Value)| match entry {
            Value::BulkString(text) => {
                let mut fault = Fault::from_text(&String::from_utf8_lossy(&text));
                // A script is not rolled back.
                fault.failure.may_have_run = true;
                Err(fault)
            }
            Value::Int(-1) if matches!(request.op, Op::Array { .. }) => {
                Err(Fault::from_text("WRONGTYPE"))
            }
            entry => match (&request.op, entry) {
                (Op::Execute { commands, .. }, Value::Array(entry)) if entry.len() < 3 => {
                    data::outcome(commands, entry).ok_or_else(unexpected)?
                }
                (op, entry) => self.reply(op, entry).ok_or_else(unexpected),
            },
        };
        match reply {
            Value::Array(entries) if entries.len() == requests.len() => {
                Ok(requests.iter().zip(entries).map(read).collect())
            }
            _ => Err(unexpected()),
        }
    }

    fn reply(&self, op: &Op, entry: Value) -> Option<Reply> {
        // A hold that could not hear a recall must behave as if it had.
        let is_deaf = |lingers: &bool| *lingers && !self.hears_messages();
        let unwanted = |lingers| if is_deaf(lingers) { Demand::Patient } else { Demand::None };
        Some(match (op, entry) {
            (op, Value::Array(ref entry))
                if let [Value::BulkString(word), Value::Int(left), Value::Int(last_grant)] =
                    &entry[..]
                    && word == b"grace" =>
            {
                // A server that remembers a later grant had the hold, so it was removed before.
                let was_removed = match op {
                    Op::Release { confirmed, .. } => *confirmed < u64::try_from(*last_grant).ok(),
                    op => matches!(op, Op::ReleaseTicket { .. }),
                };
                let left = Duration::from_micros(u64::try_from(*left).ok()?).min(FOREVER);
                if was_removed { Reply::NotHeld } else { Reply::Recovering(left) }
            }
            (Op::Acquire { lingers, .. }, Value::Int(fence)) => {
                Reply::Granted(checked_fence(fence)?, unwanted(lingers), 0)
            }
            (Op::Acquire { wait, lingers, .. }, Value::Array(entry)) => match entry.as_slice() {
                [Value::Int(fence), Value::BulkString(demand), Value::Int(at), ..] => {
                    let demand = match demand.first() {
                        Some(&letter) => read_demand(letter)?.max(Demand::Patient),
                        None => unwanted(lingers),
                    };
                    Reply::Granted(checked_fence(*fence)?, demand, at.unsigned_abs())
                }
                &[Value::Int(left), Value::Int(place), Value::Int(holder), Value::Int(at)] => {
                    let busy = self.busy(*wait, left, place.try_into().ok()?, holder == 1);
                    Reply::Busy(Busy {
                        has_recalled: holder == 2,
                        queued_at: at.unsigned_abs(),
                        ..busy
                    })
                }
                _ => return None,
            },
            (Op::Convert { .. }, Value::Int(0)) => Reply::NotHeld,
            (Op::Convert { .. }, Value::Int(-1)) => Reply::Busy(Busy::default()),
            (Op::Convert { .. }, Value::Int(fence)) => {
                Reply::Granted(checked_fence(fence)?, Demand::Hurried, 0)
            }
            (Op::Renew { .. } | Op::Reclaim { .. } | Op::Transfer { .. }, Value::Int(0)) => {
                Reply::NotHeld
            }
            (Op::Renew { lingers, .. }, Value::Int(at))
                if is_deaf(lingers) || (*lingers && at < 0) =>
            {
                Reply::Recalled(at.unsigned_abs())
            }
            (
                Op::Renew { .. } | Op::Reclaim { .. } | Op::Transfer { .. } | Op::Complete { .. },
                Value::Int(at),
            ) if at != 0 => Reply::Confirmed(at.unsigned_abs()),
            (Op::Inspect | Op::Glance { .. }, page) => {
                Reply::Seen(Box::new(read_page(page)?.into_snapshot()))
            }
            (Op::ReadPage { .. }, page) => Reply::Page(Box::new(read_page(page)?)),
            (Op::Peek { .. }, summary) => Reply::Summary(read_summary(summary)?.map(Box::new)),
            (Op::Roster { .. }, entry @ Value::Array(_)) => {
                let (rank, workers, place) = from_redis_value(entry).ok()?;
                Reply::Seniority((rank < workers).then_some(Seniority { rank, workers, place })?)
            }
            (Op::Record { .. }, record) => Reply::Record(read_record(record)?),
            (Op::Array { .. }, Value::Int(count)) => Reply::Count(count.try_into().ok()?),
            (Op::ForceUnlock { .. }, Value::Int(0)) => Reply::Outdated,
            (_, Value::Int(0)) => Reply::NotHeld,
            (_, Value::Int(1)) => Reply::Done,
            _ => return None,
        })
    }

    fn busy(&self, wait: Wait, left: i64, place: u64, is_foreign: bool) -> Busy {
        // A key still exists in the millisecond of its expiry.
        let expiry = millis(left).map(|left| left + Duration::from_millis(1));
        let must_subscribe = wait != Wait::No && self.contact.is_none_or(|it| !it.is_subscribed);
        Busy {
            ask_in: if must_subscribe { Some(Duration::ZERO) } else { expiry },
            place,
            poll: is_foreign || self.contact.is_some_and(|it| it.via == Via::Polling),
            ..Busy::default()
        }
    }
}

/// Reads `[<letter>]<request>:<fence>:<length of token>:<token><key>`. The letter is the demand
/// of a hand-over, or `r` for a recall. A message with none means "ask again".
pub(in super::super) fn notice(message: &[u8], names: &Namespace) -> Option<Notice> {
    let (letter, message) = match message.split_first()? {
        (&letter, rest) if letter.is_ascii_lowercase() => (Some(letter), rest),
        _ => (None, message),
    };
    let mut parts = message.splitn(4, |&byte| byte == b':');
    let mut number = || str::from_utf8(parts.next()?).ok()?.parse::<u64>().ok();
    let (request, fence, length) = (number()?, number()?, number()?);
    let (token, key) = parts.next()?.split_at_checked(length.try_into().ok()?)?;
    let news = match (letter.and_then(read_demand), checked_fence(fence)) {
        (Some(demand), Some(fence)) => {
            News::HandedOver { request: RequestNumber(request), fence, demand }
        }
        _ if letter == Some(b'r') => News::Recalled,
        _ => News::AskAgain,
    };
    let token = HolderToken::new(str::from_utf8(token).ok()?);
    Some(Notice { key: names.recognise(key)?, token, news })
}

/// For each acquire of a batch, whether its reply says that it found its grant already made.
pub(in super::super) fn earlier_grants(reply: &Value) -> Vec<bool> {
    let says_so = |entry: &Value| matches!(entry.as_sequence(), Some([_, _, _, Value::Int(1)]));
    reply.as_sequence().unwrap_or_default().iter().map(says_so).collect()
}

/// Reads the answer to a look at the record of the grace.
pub(in super::super) fn sighting(reply: Value) -> Result<Sighting, Fault> {
    let (now, began, ends) = from_redis_value(reply).map_err(|_| unexpected())?;
    Ok(Sighting { now, began, ends })
}

fn read_demand(letter: u8) -> Option<Demand> {
    match letter {
        b'n' => Some(Demand::None),
        b'p' => Some(Demand::Patient),
        b'a'..=b'd' => Some(Demand::Timed(Reverse(4 << (letter - b'a')))),
        b'h' => Some(Demand::Hurried),
        _ => None,
    }
}

pub(in super::super) fn unexpected() -> Fault {
    Fault::broken(Error::new(ErrorKind::Conflict, "the reply is not that of a lock"))
}

pub(in super::super) fn text(value: &Value) -> String {
    redis::from_redis_value_ref(value).unwrap_or_default()
}

/// One value of a reply that is a map.
pub(in super::super) fn field(map: &Value, name: &str) -> Option<String> {
    map.as_map_iter()?.find(|(key, _)| text(key) == name).map(|(_, value)| text(value))
}
