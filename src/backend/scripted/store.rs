//! A server's keys, with their values and expiries.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::mem::replace;
use std::sync::Arc;

use super::sorted_set::SortedSet;

/// Two stores with the same keys, values and expiries are equal, however they came by them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    entries: BTreeMap<Arc<[u8]>, Entry>,
    /// The keys that have an expiry, soonest first.
    expiries: BTreeSet<(i64, Arc<[u8]>)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Entry {
    data: Data,
    /// The last millisecond in which the key exists.
    expiry: Option<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Data {
    String(Vec<u8>),
    SortedSet(SortedSet),
    Hash(BTreeMap<Vec<u8>, Vec<u8>>),
    List(VecDeque<Vec<u8>>),
}

impl Data {
    pub(super) fn is_empty_collection(&self) -> bool {
        match self {
            Self::String(_) => false,
            Self::SortedSet(set) => set.len() == 0,
            Self::Hash(fields) => fields.is_empty(),
            Self::List(items) => items.is_empty(),
        }
    }
}

impl Store {
    /// The keys that exist at this time, in order.
    pub(crate) fn keys(&self, clock_micros: u64) -> Vec<Vec<u8>> {
        let live = self.entries.iter().filter(|(_, entry)| entry.is_live(clock_micros));
        live.map(|(key, _)| key.to_vec()).collect()
    }

    /// The value of a key, if it is a string that exists at this time.
    pub(crate) fn string(&self, key: &[u8], clock_micros: u64) -> Option<&[u8]> {
        match &self.entries.get(key).filter(|entry| entry.is_live(clock_micros))?.data {
            Data::String(value) => Some(value),
            _ => None,
        }
    }

    /// The last millisecond in which a key exists, if it has an expiry.
    pub(crate) fn expiry(&self, key: &[u8]) -> Option<i64> {
        self.entries.get(key)?.expiry
    }

    /// Returns whether the key was there.
    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        let Some((key, entry)) = self.entries.remove_entry(key) else {
            return false;
        };
        if let Some(expiry) = entry.expiry {
            self.expiries.remove(&(expiry, key));
        }
        true
    }

    /// Removes the keys whose time is past, so that a clock that steps back does not revive them.
    pub(crate) fn remove_expired(&mut self, clock_micros: u64) {
        while self.expiries.first().is_some_and(|(expiry, _)| *expiry < millis(clock_micros))
            && let Some((_, key)) = self.expiries.pop_first()
        {
            self.entries.remove(&key);
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&Data> {
        self.entries.get(key).map(|entry| &entry.data)
    }

    /// A key's value, which is `empty` with no expiry if the key is new.
    pub(super) fn get_or(&mut self, key: &[u8], empty: Data) -> &mut Data {
        &mut self.entries.entry(key.into()).or_insert(Entry { data: empty, expiry: None }).data
    }

    /// Sets or clears a key's expiry, and returns whether the key is there.
    pub(super) fn set_expiry(&mut self, key: &[u8], expiry: Option<i64>) -> bool {
        let Some(entry) = self.entries.get_mut(key) else {
            return false;
        };
        let old = replace(&mut entry.expiry, expiry);
        if old != expiry {
            let key = Arc::<[u8]>::from(key);
            if let Some(old) = old {
                self.expiries.remove(&(old, key.clone()));
            }
            self.expiries.extend(expiry.map(|expiry| (expiry, key)));
        }
        true
    }
}

impl Entry {
    fn is_live(&self, clock_micros: u64) -> bool {
        self.expiry.is_none_or(|expiry| expiry >= millis(clock_micros))
    }
}

pub(super) fn millis(clock_micros: u64) -> i64 {
    (clock_micros / 1000) as i64
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.entries.iter().map(|(key, it)| (text(key), (&it.data, it.expiry)));
        f.debug_map().entries(entries).finish()
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String(value) => text(value).fmt(f),
            Self::SortedSet(set) => {
                f.debug_map().entries(set.iter().map(|(score, it)| (text(it), score))).finish()
            }
            Self::List(items) => f.debug_list().entries(items.iter().map(|it| text(it))).finish(),
            Self::Hash(fields) => {
                f.debug_map().entries(fields.iter().map(|(a, b)| (text(a), text(b)))).finish()
            }
        }
    }
}

fn text(bytes: &[u8]) -> impl fmt::Debug {
    String::from_utf8_lossy(bytes)
}
