//! The common commands on strings, hashes and lists, with Redis's replies.

use std::collections::{BTreeMap, VecDeque};

use redis::Value;

use super::commands::{
    Database, NOT_A_NUMBER, Result, UNKNOWN, WRONG_TYPE, bulk, bulk_or_nil, count, number,
};
use super::store::{Data, millis};

const BAD_EXPIRY: &str = "ERR invalid expire time in 'set' command";
const OVERFLOW: &str = "ERR increment or decrement would overflow";

type Hash = BTreeMap<Vec<u8>, Vec<u8>>;
type List = VecDeque<Vec<u8>>;

impl Database {
    pub(super) fn execute_on_data(&mut self, words: &[&[u8]]) -> Result {
        match words {
            [[b'H', ..], key, ..] => self.change(key, Data::Hash(Hash::new()), |data| match data {
                Data::Hash(hash) => on_hash(hash, words),
                _ => Err(WRONG_TYPE),
            }),
            [[b'L', ..] | b"RPUSH" | b"RPOP", key, ..] => {
                self.change(key, Data::List(List::new()), |data| match data {
                    Data::List(list) => on_list(list, words),
                    _ => Err(WRONG_TYPE),
                })
            }
            _ => self.on_string(words),
        }
    }

    fn on_string(&mut self, words: &[&[u8]]) -> Result {
        Ok(match *words {
            [b"GET", key] => bulk_or_nil(self.string(key)?),
            [b"MGET", ref keys @ ..] => {
                let value = |key: &&[u8]| bulk_or_nil(self.string(key).unwrap_or(None));
                Value::Array(keys.iter().map(value).collect())
            }
            [b"STRLEN", key] => count(self.string(key)?.map_or(0, <[u8]>::len)),
            [b"GETDEL", key] => {
                let value = bulk_or_nil(self.string(key)?);
                self.store.remove(key);
                value
            }
            [b"SET", key, value, ref options @ ..] => self.set(key, value, options)?,
            [b"GETSET", key, value] => self.set(key, value, &[b"GET"])?,
            [b"SETEX", key, time, value] => self.set(key, value, &[b"EX", time])?,
            [b"PSETEX", key, time, value] => self.set(key, value, &[b"PX", time])?,
            [b"SETNX", key, value] => count(self.set(key, value, &[b"NX"])? == Value::Okay),
            [b"MSET", ref pairs @ ..] if pairs.len() % 2 == 0 => {
                pairs.chunks(2).try_for_each(|pair| self.set(pair[0], pair[1], &[]).map(drop))?;
                Value::Okay
            }
            [b"SETRANGE", key, _, b""] => self.on_string(&[b"STRLEN", key])?,
            [b"SETRANGE", key, offset, part] => {
                let start = usize::from(u16::try_from(number(offset)?).map_err(|_| UNKNOWN)?);
                let value = self.string_mut(key)?;
                value.resize(value.len().max(start + part.len()), 0);
                value[start..start + part.len()].copy_from_slice(part);
                count(value.len())
            }
            [b"APPEND", key, part] => {
                let value = self.string_mut(key)?;
                value.extend(part);
                count(value.len())
            }
            [b"INCR", key] => self.add_to(key, 1)?,
            [b"DECR", key] => self.add_to(key, -1)?,
            [b"INCRBY", key, step] => self.add_to(key, number(step)?)?,
            [b"DECRBY", key, step] => {
                self.add_to(key, number(step)?.checked_neg().ok_or(OVERFLOW)?)?
            }
            _ => return Err(UNKNOWN),
        })
    }

    fn string(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        match self.store.get(key) {
            Some(Data::String(value)) => Ok(Some(value)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn string_mut(&mut self, key: &[u8]) -> Result<&mut Vec<u8>> {
        let data = self.store.get_or(key, Data::String(Vec::new()));
        if let Data::String(value) = data { Ok(value) } else { Err(WRONG_TYPE) }
    }

    fn set(&mut self, key: &[u8], value: &[u8], options: &[&[u8]]) -> Result {
        let (mut expiry, mut old, mut applies) = (None, None, true);
        let (exists, mut options) = (self.store.get(key).is_some(), options.iter());
        while let Some(option) = options.next() {
            let is = |name: &str| option.eq_ignore_ascii_case(name.as_bytes());
            if is("NX") || is("XX") {
                applies = exists == is("XX");
            } else if is("PX") || is("EX") {
                let time = number(options.next().ok_or(UNKNOWN)?)?;
                let time = time.checked_mul(if is("EX") { 1000 } else { 1 }).filter(|it| *it > 0);
                expiry = Some(millis(self.clock_micros).saturating_add(time.ok_or(BAD_EXPIRY)?));
            } else if is("KEEPTTL") {
                expiry = self.store.expiry(key);
            } else if is("GET") {
                old = Some(bulk_or_nil(self.string(key)?));
            } else {
                return Err(UNKNOWN);
            }
        }
        if applies {
            *self.store.get_or(key, Data::String(Vec::new())) = Data::String(value.to_vec());
            self.store.set_expiry(key, expiry);
        }
        Ok(old.unwrap_or(if applies { Value::Okay } else { Value::Nil }))
    }

    fn add_to(&mut self, key: &[u8], step: i64) -> Result {
        let total = sum(self.string(key)?, step)?;
        *self.string_mut(key)? = total.to_string().into();
        Ok(Value::Int(total))
    }
}

fn on_hash(hash: &mut Hash, words: &[&[u8]]) -> Result {
    let get = |hash: &Hash, field: &[u8]| bulk_or_nil(hash.get(field).map(Vec::as_slice));
    Ok(match *words {
        [b"HGET", _, field] => get(hash, field),
        [b"HMGET", _, ref fields @ ..] if !fields.is_empty() => {
            Value::Array(fields.iter().map(|field| get(hash, field)).collect())
        }
        [b"HGETALL", _] => array(hash.iter().flat_map(|(field, value)| [field, value])),
        [b"HKEYS", _] => array(hash.keys()),
        [b"HVALS", _] => array(hash.values()),
        [b"HLEN", _] => count(hash.len()),
        [b"HEXISTS", _, field] => count(hash.contains_key(field)),
        [b"HSETNX", _, field, _] if hash.contains_key(field) => count(false),
        [name @ (b"HSET" | b"HMSET"), _, ref pairs @ ..]
        | [name @ b"HSETNX", _, ref pairs @ ..]
            if pairs.len() == 2
                || (name != b"HSETNX" && pairs.len() > 2 && pairs.len() % 2 == 0) =>
        {
            let is_new = |pair: &&[&[u8]]| hash.insert(pair[0].into(), pair[1].into()).is_none();
            let added = pairs.chunks(2).filter(is_new).count();
            if name == b"HMSET" { Value::Okay } else { count(added) }
        }
        [b"HDEL", _, ref fields @ ..] if !fields.is_empty() => {
            count(fields.iter().filter_map(|field| hash.remove(*field)).count())
        }
        [b"HINCRBY", _, field, step] => {
            let total = sum(hash.get(field).map(Vec::as_slice), number(step)?)?;
            hash.insert(field.into(), total.to_string().into());
            Value::Int(total)
        }
        _ => return Err(UNKNOWN),
    })
}

fn on_list(list: &mut List, words: &[&[u8]]) -> Result {
    let length = list.len() as i64;
    let index = |word| number(word).map(|at| if at < 0 { at + length } else { at });
    let range = |first, last| -> Result<_> {
        let start = index(first)?.clamp(0, length);
        Ok(start as usize..index(last)?.saturating_add(1).clamp(start, length) as usize)
    };
    let pop =
        |list: &mut List, name| if name == b"LPOP" { list.pop_front() } else { list.pop_back() };
    Ok(match *words {
        [name @ (b"LPUSH" | b"RPUSH"), _, ref items @ ..] if !items.is_empty() => {
            let push = if name == b"LPUSH" { List::push_front } else { List::push_back };
            items.iter().for_each(|item| push(list, item.to_vec()));
            count(list.len())
        }
        [name @ (b"LPOP" | b"RPOP"), _] => bulk_or_nil(pop(list, name).as_deref()),
        [b"LPOP" | b"RPOP", _, _] if list.is_empty() => Value::Nil,
        [name @ (b"LPOP" | b"RPOP"), _, most] => {
            let most = usize::try_from(number(most)?).map_err(|_| NOT_A_NUMBER)?;
            array(&std::iter::from_fn(|| pop(list, name)).take(most).collect::<Vec<_>>())
        }
        [b"LLEN", _] => count(list.len()),
        [b"LINDEX", _, at] => {
            let item = usize::try_from(index(at)?).ok().and_then(|at| list.get(at));
            bulk_or_nil(item.map(Vec::as_slice))
        }
        [b"LRANGE", _, first, last] => array(list.range(range(first, last)?)),
        [b"LTRIM", _, first, last] => {
            *list = list.drain(range(first, last)?).collect();
            Value::Okay
        }
        _ => return Err(UNKNOWN),
    })
}

fn sum(digits: Option<&[u8]>, step: i64) -> Result<i64> {
    digits.map_or(Ok(0), number)?.checked_add(step).ok_or(OVERFLOW)
}

fn array<'a>(items: impl IntoIterator<Item = &'a Vec<u8>>) -> Value {
    Value::Array(items.into_iter().map(|item| bulk(item)).collect())
}
