//! The hash slots that one primary has.

use std::iter::once;
use std::ops::RangeInclusive;

use crate::protocol::keys::{Key, Namespace, SLOTS, slot_of};

pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=SLOTS as u16 - 1;

/// Steps through all slots in an order that every client knows. A reshard moves the lowest slots
/// first, and should seldom move the record of a grace.
const STRIDE: usize = 10_007;

#[derive(Clone, Default)]
pub(super) struct Slots {
    /// Sorted.
    ranges: Vec<RangeInclusive<u16>>,
    /// The slot for the keys that are about the primary itself, and the one that would follow it. A
    /// prefix with a hash tag puts all keys on one node of a cluster, and the others have none.
    pub for_record: Vec<u16>,
}

impl Slots {
    pub(super) fn unsharded() -> Self {
        Self { ranges: vec![ALL_SLOTS], for_record: vec![0] }
    }

    pub(super) fn of_cluster(ranges: Vec<RangeInclusive<u16>>, names: &Namespace) -> Self {
        let mut slots = Self { ranges, for_record: Vec::new() };
        slots.for_record = if names.has_hash_tag() {
            [slot_of(names.prefix())].into_iter().filter(|&slot| slots.contain(slot)).collect()
        } else {
            let shuffled = (1..=SLOTS).map(|nth| (nth * STRIDE % SLOTS) as u16);
            shuffled.filter(|&slot| slots.contain(slot)).take(2).collect()
        };
        slots
    }

    pub(super) fn have(&self, key: &Key) -> bool {
        self.ranges == [ALL_SLOTS] || self.contain(key.slot())
    }

    pub(super) fn contain(&self, slot: u16) -> bool {
        let index = self.ranges.partition_point(|range| *range.end() < slot);
        self.ranges.get(index).is_some_and(|range| range.contains(&slot))
    }
}

/// Gives the slots that a `new` map leaves out to their owners in the `old`. Both are sorted.
///
/// Around a failover, a node may know of no owner for some slots. A client that forgot the old one
/// would stop looking at it, and would not take the next for its successor, so it would not reclaim.
pub(super) fn fill_gaps<T: Clone>(
    new: &mut Vec<(RangeInclusive<u16>, T)>,
    old: &[(RangeInclusive<u16>, T)],
) {
    let after = |range: &RangeInclusive<u16>| range.end().saturating_add(1);
    let starts = once(0).chain(new.iter().map(|(range, _)| after(range)));
    let ends = new.iter().map(|(range, _)| *range.start()).chain([SLOTS as u16]);
    let gaps: Vec<_> = starts.zip(ends).filter(|(start, end)| start < end).collect();
    for (start, end) in gaps {
        for (range, owner) in old {
            let (start, end) = (start.max(*range.start()), end.min(after(range)));
            new.extend((start < end).then(|| (start..=end - 1, owner.clone())));
        }
    }
    new.sort_by_key(|(range, _)| *range.start());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_with_no_owner_keep_their_last_one() {
        let old = [(0..=99, 'a'), (100..=199, 'b'), (200..=16383, 'c')];
        let filled = |mut new| {
            fill_gaps(&mut new, &old);
            new
        };
        assert_eq!(filled(vec![(ALL_SLOTS, 'x')]), [(ALL_SLOTS, 'x')]);
        assert_eq!(filled(vec![old[0].clone(), old[2].clone()]), old);
        assert_eq!(
            filled(vec![(50..=60, 'x')]),
            [(0..=49, 'a'), (50..=60, 'x'), (61..=99, 'a'), old[1].clone(), old[2].clone()]
        );
    }
}
