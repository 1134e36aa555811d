//! The events that are yet to happen, in the order of their times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::plan::Micros;

pub struct Agenda<T> {
    /// Each event's time, serial number and slot. Events are large, so they stay out of the heap.
    order: BinaryHeap<Reverse<(Micros, u64, usize)>>,
    slots: Vec<Option<T>>,
    free_slots: Vec<usize>,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { order: BinaryHeap::new(), slots: Vec::new(), free_slots: Vec::new() }
    }

    /// Events of one time happen in the order of their serial numbers.
    pub fn add(&mut self, at: Micros, serial: u64, event: T) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.order.push(Reverse((at, serial, slot)));
    }

    pub fn take_next(&mut self) -> Option<(Micros, T)> {
        let Reverse((at, _, slot)) = self.order.pop()?;
        self.free_slots.push(slot);
        Some((at, self.slots[slot].take()?))
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }
}
