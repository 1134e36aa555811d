//! Ordered maps for the things of one lock, which mostly has one of each, and now and then 100,000.

use std::collections::BTreeMap;
use std::time::Instant;

/// A [`BTreeMap`] with its first entry outside the tree. Plain trees, whose first node has room for
/// eleven entries, add about 600 bytes to the heap of each held lock.
#[derive(Debug)]
pub(super) struct SmallMap<K, V> {
    first: Option<(K, V)>,
    rest: BTreeMap<K, V>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self { first: None, rest: BTreeMap::new() }
    }
}

impl<K: Copy + Ord, V> SmallMap<K, V> {
    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// The key must be new.
    pub(super) fn insert(&mut self, key: K, value: V) {
        let later = match &self.first {
            Some((first, _)) if *first < key => Some((key, value)),
            _ => self.first.replace((key, value)),
        };
        if let Some((key, value)) = later {
            self.rest.insert(key, value);
        }
    }

    pub(super) fn get(&self, key: K) -> Option<&V> {
        let (first, value) = self.first.as_ref()?;
        if *first == key { Some(value) } else { self.rest.get(&key) }
    }

    pub(super) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let (first, value) = self.first.as_mut()?;
        if *first == key { Some(value) } else { self.rest.get_mut(&key) }
    }

    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        if self.first.as_ref()?.0 != key {
            return self.rest.remove(&key);
        }
        let removed = self.first.take().map(|(_, value)| value);
        if !self.rest.is_empty() {
            self.first = self.rest.pop_first();
        }
        removed
    }

    pub(super) fn first(&self) -> Option<(K, &V)> {
        self.first.as_ref().map(|(key, value)| (*key, value))
    }

    pub(super) fn last(&self) -> Option<&V> {
        self.rest.last_key_value().map(|(_, value)| value).or(Some(self.first()?.1))
    }

    pub(super) fn keys(&self) -> impl DoubleEndedIterator<Item = K> {
        self.first.iter().map(|(key, _)| key).chain(self.rest.keys()).copied()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.first.iter().map(|(_, value)| value).chain(self.rest.values())
    }

    /// The entries whose keys are `start` or above.
    pub(super) fn from(&self, start: K) -> impl Iterator<Item = (K, &V)> {
        let rest = self.rest.range(start..).map(|(key, value)| (*key, value));
        self.first().filter(|(first, _)| start <= *first).into_iter().chain(rest)
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = V> {
        self.first.into_iter().map(|(_, value)| value).chain(self.rest.into_values())
    }
}

/// A map whose values each have a timer.
#[derive(Debug)]
pub(super) struct TimedMap<K, V> {
    values: SmallMap<K, (V, Option<Instant>)>,
    timers: SmallMap<(Instant, K), ()>,
}

impl<K, V> Default for TimedMap<K, V> {
    fn default() -> Self {
        Self { values: SmallMap::default(), timers: SmallMap::default() }
    }
}

impl<K: Copy + Ord, V> TimedMap<K, V> {
    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub(super) fn insert(&mut self, key: K, value: V, timer: Option<Instant>) {
        self.values.insert(key, (value, timer));
        self.move_timer(key, None, timer);
    }

    pub(super) fn get(&self, key: K) -> Option<&V> {
        self.values.get(key).map(|(value, _)| value)
    }

    /// Changes a value. `change` gives a result, and the value's new timer.
    pub(super) fn update<R>(
        &mut self,
        key: K,
        change: impl FnOnce(&mut V) -> (R, Option<Instant>),
    ) -> Option<R> {
        let (value, timer) = self.values.get_mut(key)?;
        let (result, new) = change(value);
        let old = std::mem::replace(timer, new);
        if old != new {
            self.move_timer(key, old, new);
        }
        Some(result)
    }

    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        let (value, timer) = self.values.remove(key)?;
        self.move_timer(key, timer, None);
        Some(value)
    }

    pub(super) fn last(&self) -> Option<&V> {
        self.values.last().map(|(value, _)| value)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.values.values().map(|(value, _)| value)
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|((at, _), ())| at)
    }

    /// Clears a timer that is due, and returns its key.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<K> {
        let ((_, key), ()) = self.timers.first().filter(|((at, _), ())| *at <= now)?;
        self.update(key, |_| (key, None))
    }

    fn move_timer(&mut self, key: K, from: Option<Instant>, to: Option<Instant>) {
        if let Some(at) = from {
            self.timers.remove((at, key));
        }
        if let Some(at) = to {
            self.timers.insert((at, key), ());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::seeded(256))]

        #[test]
        fn a_small_map_behaves_as_a_tree(keys in prop::collection::vec(0..24_u8, 0..200)) {
            let (mut map, mut tree) = (SmallMap::default(), BTreeMap::new());
            for (value, key) in keys.into_iter().enumerate() {
                let removed = tree.remove(&key);
                prop_assert_eq!(map.remove(key), removed);
                if removed.is_none() {
                    map.insert(key, value);
                    tree.insert(key, value);
                }
                prop_assert_eq!((map.len(), map.get(key)), (tree.len(), tree.get(&key)));
                prop_assert_eq!(map.last(), tree.values().last());
                prop_assert!(map.values().eq(tree.values()));
                prop_assert!(map.from(key).eq(tree.range(key..).map(|(key, it)| (*key, it))));
            }
        }

        #[test]
        fn timers_fire_in_order(steps in prop::collection::vec((0..24_u8, 0..50_u64), 0..200)) {
            let start = Instant::now();
            let at = |millis| start + std::time::Duration::from_millis(millis);
            let (mut map, mut timers) = (TimedMap::default(), BTreeMap::new());
            for (key, millis) in steps {
                timers.insert(key, at(millis));
                if millis % 5 == 0 {
                    map.remove(key);
                    timers.remove(&key);
                } else if map.update(key, |()| ((), Some(at(millis)))).is_none() {
                    map.insert(key, (), Some(at(millis)));
                }
                prop_assert_eq!(map.next_timer(), timers.values().min().copied());
            }
            let mut due: Vec<_> = timers.into_iter().filter(|(_, it)| *it <= at(25)).collect();
            due.sort_by_key(|&(key, at)| (at, key));
            let fired = std::iter::from_fn(|| map.pop_due(at(25)));
            prop_assert!(fired.eq(due.into_iter().map(|(key, _)| key)));
        }
    }
}
