//! The commands on keys, sorted sets and channels, in the forms that the scripts use, with Redis's
//! replies.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use redis::Value;

use super::sorted_set::{Scored, SortedSet};
use super::store::{Data, Store, millis};

pub(super) const WRONG_TYPE: &str =
    "WRONGTYPE Operation against a key holding the wrong kind of value";
pub(super) const NOT_A_NUMBER: &str = "ERR value is not an integer or out of range";
pub(super) const UNKNOWN: &str = "ERR unknown command, or a form that the server in memory lacks";

/// The error is the text of an error reply.
pub(super) type Result<T = Value> = std::result::Result<T, &'static str>;

/// All that a command can read or change.
#[derive(Default)]
pub(super) struct Database {
    pub store: Store,
    /// The id of the client on each channel that has one.
    pub listeners: BTreeMap<Vec<u8>, String>,
    /// What was published, each after the id of the client that it is for.
    pub messages: Vec<(String, Vec<u8>)>,
    /// Differs from run to run of the server.
    pub run_id: u64,
    pub clock_micros: u64,
}

impl Database {
    /// The clock stands still between two calls of this, so no command meets an expired key.
    pub(super) fn set_clock(&mut self, clock_micros: u64) {
        self.clock_micros = clock_micros;
        self.store.remove_expired(clock_micros);
    }

    pub(super) fn execute(&mut self, words: &[&[u8]]) -> Result {
        let now = millis(self.clock_micros);
        Ok(match *words {
            [b"TIME"] => {
                let parts = [self.clock_micros / 1_000_000, self.clock_micros % 1_000_000];
                Value::Array(parts.map(digits).into())
            }

            [b"INFO", _] => bulk(format!("run_id:{}\r\n", self.run_id).as_bytes()),

            [b"DEL" | b"UNLINK", ref keys @ ..] => {
                count(keys.iter().filter(|it| self.store.remove(it)).count())
            }
            [b"EXISTS", ref keys @ ..] => {
                count(keys.iter().filter_map(|key| self.store.get(key)).count())
            }
            [b"PTTL" | b"TTL", key] if self.store.get(key).is_none() => Value::Int(-2),
            [b"PTTL", key] => Value::Int(self.store.expiry(key).map_or(-1, |expiry| expiry - now)),
            [b"TTL", key] => {
                Value::Int(self.store.expiry(key).map_or(-1, |expiry| (expiry - now + 500) / 1000))
            }
            [b"PERSIST", key] => {
                count(self.store.expiry(key).is_some() && self.store.set_expiry(key, None))
            }
            [b"EXPIRE", key, time] => {
                self.expire_at(key, now.saturating_add(number(time)?.saturating_mul(1000)))
            }
            [b"PEXPIRE", key, time] => self.expire_at(key, now.saturating_add(number(time)?)),
            [b"PEXPIREAT", key, time] => self.expire_at(key, number(time)?),

            [b"ZADD", key, score, member] => self.add(key, number(score)?, member, false)?,
            [b"ZADD", key, b"GT", score, member] => self.add(key, number(score)?, member, true)?,
            [b"ZREM", key, member] => count(self.change_set(key, |set| set.remove(member))?),
            [b"ZREMRANGEBYSCORE", key, low, high] => {
                let scores = score_range(low, high)?;
                count(self.change_set(key, |set| {
                    let found: Vec<_> = set.by_score(scores).cloned().collect();
                    found.iter().filter(|(_, member)| set.remove(member)).count()
                })?)
            }
            [b"ZSCORE", key, member] => {
                self.sorted_set(key)?.and_then(|set| set.score(member)).map_or(Value::Nil, digits)
            }
            [b"ZCARD", key] => count(self.sorted_set(key)?.map_or(0, SortedSet::len)),
            [b"ZRANGE", key, ref range @ .., b"WITHSCORES"] => {
                let pair = |(score, member): &Scored| [bulk(member), digits(*score)];
                Value::Array(self.range(key, range)?.into_iter().flat_map(pair).collect())
            }
            [b"ZRANGE", key, ref range @ ..] => {
                Value::Array(self.range(key, range)?.iter().map(|(_, it)| bulk(it)).collect())
            }

            [b"PUBSUB", b"NUMSUB", channel] => {
                Value::Array(vec![bulk(channel), count(self.listeners.contains_key(channel))])
            }
            [b"PUBLISH", channel, message] => {
                let listener = self.listeners.get(channel);
                self.messages.extend(listener.map(|id| (id.clone(), message.to_vec())));
                count(listener.is_some())
            }
            // Only the clients of a cluster subscribe to shard channels.
            [b"PUBSUB", b"SHARDNUMSUB", channel] => Value::Array(vec![bulk(channel), count(false)]),
            [b"SPUBLISH", _, _] => count(false),

            _ => return self.execute_on_data(words),
        })
    }

    fn expire_at(&mut self, key: &[u8], expiry: i64) -> Value {
        let is_past = expiry <= millis(self.clock_micros);
        count(if is_past {
            self.store.remove(key)
        } else {
            self.store.set_expiry(key, Some(expiry))
        })
    }

    fn sorted_set(&self, key: &[u8]) -> Result<Option<&SortedSet>> {
        match self.store.get(key) {
            Some(Data::SortedSet(set)) => Ok(Some(set)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn add(&mut self, key: &[u8], score: i64, member: &[u8], only_raises: bool) -> Result {
        self.change_set(key, |set| {
            let old = set.score(member);
            if !only_raises || old < Some(score) {
                set.insert(member, score);
            }
            count(old.is_none())
        })
    }

    fn range(&self, key: &[u8], range: &[&[u8]]) -> Result<Vec<&Scored>> {
        let Some(set) = self.sorted_set(key)? else {
            return Ok(Vec::new());
        };
        Ok(match range {
            [first, last] => set.by_rank(number(first)?, number(last)?),
            [low, high, b"BYSCORE"] => set.by_score(score_range(low, high)?).collect(),
            [low, high, b"BYSCORE", b"LIMIT", b"0", most] => {
                let most = usize::try_from(number(most)?).unwrap_or(usize::MAX);
                set.by_score(score_range(low, high)?).take(most).collect()
            }
            _ => return Err(UNKNOWN),
        })
    }

    fn change_set<T>(&mut self, key: &[u8], change: impl FnOnce(&mut SortedSet) -> T) -> Result<T> {
        self.change(key, Data::SortedSet(SortedSet::default()), |data| match data {
            Data::SortedSet(set) => Ok(change(set)),
            _ => Err(WRONG_TYPE),
        })
    }

    /// A missing key counts as `empty`, and a collection that ends up empty is removed.
    pub(super) fn change<T>(
        &mut self,
        key: &[u8],
        empty: Data,
        change: impl FnOnce(&mut Data) -> T,
    ) -> T {
        let data = self.store.get_or(key, empty);
        let result = change(data);
        if data.is_empty_collection() {
            self.store.remove(key);
        }
        result
    }
}

pub(super) fn number(word: &[u8]) -> Result<i64> {
    str::from_utf8(word).ok().and_then(|text| text.parse().ok()).ok_or(NOT_A_NUMBER)
}

/// Reads two bounds, each of which leaves its own score out if it starts with `(`.
fn score_range(low: &[u8], high: &[u8]) -> Result<RangeInclusive<i64>> {
    let bound = |word: &[u8], inwards: i64| match word {
        b"-inf" => Ok(i64::MIN),
        b"+inf" => Ok(i64::MAX),
        [b'(', score @ ..] => number(score).map(|score| score.saturating_add(inwards)),
        score => number(score),
    };
    Ok(bound(low, 1)?..=bound(high, -1)?)
}

pub(super) fn count(count: impl Into<usize>) -> Value {
    Value::Int(count.into() as i64)
}

pub(super) fn bulk(bytes: &[u8]) -> Value {
    Value::BulkString(bytes.to_vec())
}

pub(super) fn bulk_or_nil(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Nil, bulk)
}

fn digits(number: impl itoa::Integer) -> Value {
    bulk(itoa::Buffer::new().format(number).as_bytes())
}
