//! The hash slots that one primary has.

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
