//! Locks as a table for people, with notes below it.

use std::io;
use std::time::Duration;

use redlatch::{LockInfo, Mode};

use super::deadlock::Cycle;
use crate::{duration, text};

pub fn render(locks: &[&LockInfo], cycles: &[Cycle]) -> io::Result<String> {
    let mut all_rows = vec!["NAME\tSTATE\tMODE\tLEASE\tFOR\tFENCE\tCLIENT".to_owned()];
    all_rows.extend(locks.iter().flat_map(|lock| rows(lock)));
    let leaders = locks.iter().filter_map(|lock| leader_note(lock)).collect();
    let notes = [Some(leaders), grace_note(locks), clock_note(locks)].into_iter().flatten();
    let notes = notes.chain(cycles.iter().map(deadlock_note)).filter(|note| !note.is_empty());
    Ok(notes.fold(text::table(&all_rows)?, |page, note| page + "\n" + &note))
}

/// One for each holder and each waiter, and one for the record of a job that is done.
fn rows(lock: &LockInfo) -> Vec<String> {
    let name = text::printable(&lock.name);
    let mut rows = Vec::new();
    if let Some(done) = &lock.done {
        let (left, age) = (duration::format(done.remembered_for), duration::format(done.age));
        let client = text::party(&done.label, done.request_id.as_deref());
        rows.push(format!("{name}\tdone\t-\t{left}\t{age}\t{}\t{client}", done.fence));
    } else if lock.holders.is_empty() {
        rows.push(format!("{name}\tfree\t-\t-\t-\t-\t-"));
    }
    for holder in &lock.holders {
        let mode = lock.mode.map_or("-".to_owned(), |it| mode(it, holder.weight));
        let lease = holder.lease_left.map_or("no expiry".to_owned(), duration::format);
        let fence = holder.fence.map_or("-".to_owned(), |fence| fence.to_string());
        let (held_for, client) = (time(holder.held_for), text::holder(holder));
        rows.push(format!("{name}\theld\t{mode}\t{lease}\t{held_for}\t{fence}\t{client}"));
    }
    for (place, waiter) in (1..).zip(&lock.waiters) {
        let (mode, waited) = (mode(waiter.mode, waiter.weight), time(waiter.waited));
        let client = text::party(&waiter.label, waiter.request_id.as_deref());
        rows.push(format!("{name}\twaiting #{place}\t{mode}\t-\t{waited}\t-\t{client}"));
    }
    rows
}

fn mode(mode: Mode, weight: u32) -> String {
    match (mode, weight) {
        (Mode::Permit, 1) => "1 permit".to_owned(),
        (Mode::Permit, _) => format!("{weight} permits"),
        _ => text::mode(mode).to_owned(),
    }
}

fn time(known: Option<Duration>) -> String {
    known.map_or("-".to_owned(), duration::format)
}

fn leader_note(lock: &LockInfo) -> Option<String> {
    let leader = lock.leader.as_ref()?;
    let (name, value) = (text::printable(&lock.name), text::printable(&leader.value));
    Some(format!("The leader of {name} is \"{value}\", in term {}.\n", leader.term))
}

pub fn grace_note(locks: &[&LockInfo]) -> Option<String> {
    let grace = text::grace(locks.iter().filter_map(|lock| lock.grace_left).max()?);
    Some(format!("A lock that looks free may be held: {grace}.\n"))
}

/// A server expires keys by its wall clock, so a step back lengthens the leases that it spans.
fn clock_note(locks: &[&LockInfo]) -> Option<String> {
    let behind = duration::format(locks.iter().filter_map(|lock| lock.clock_behind).max()?);
    let affected = locks.iter().filter(|lock| lock.clock_behind.is_some());
    let names = text::first_few(affected.map(|lock| text::printable(&lock.name)));
    Some(format!(
        "The server's clock has stepped back: it is {behind} behind the grant of {names}.\n\
         A dead holder can keep its lock that much longer than its lease.\n\
         Once you know that the holder is dead, run: redlatch unlock --force NAME\n"
    ))
}

fn deadlock_note(cycle: &Cycle) -> String {
    let mut note = "Possible deadlock:\n".to_owned();
    for (step, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        let [waiter, holder] = [step.request_id, next.request_id].map(text::printable);
        let name = text::printable(step.waits_for);
        note += &format!("  [{waiter}] waits for {name}, held by [{holder}]\n");
    }
    note
}
