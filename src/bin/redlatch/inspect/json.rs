//! Locks as JSON. A fence is a string, because many readers would round a number that large.

use std::collections::HashMap;
use std::time::Duration;

use redlatch::{Holder, LockInfo, Waiter};
use serde_json::{Value, json};

use super::deadlock::Cycle;
use crate::text;

pub fn locks(locks: &[&LockInfo], cycles: &[Cycle]) -> Value {
    let mut in_cycles = HashMap::new();
    for (number, cycle) in (1..).zip(cycles) {
        for (step, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            let link =
                json!({"cycle": number, "waiter": step.request_id, "holder": next.request_id});
            in_cycles.insert(step.waits_for, link);
        }
    }
    Value::from_iter(locks.iter().map(|info| {
        let mut object = lock(info);
        if let Some(link) = in_cycles.remove(&info.name[..]) {
            object["possible_deadlock"] = link;
        }
        object
    }))
}

pub fn lock(lock: &LockInfo) -> Value {
    let mut object = json!({
        "name": String::from_utf8_lossy(&lock.name),
        "mode": lock.mode.map(text::mode),
        "holders": Value::from_iter(lock.holders.iter().map(holder)),
        "waiters": Value::from_iter(lock.waiters.iter().map(waiter)),
    });
    if str::from_utf8(&lock.name).is_err() {
        object["name_bytes"] = json!(lock.name);
    }
    if let Some(leader) = &lock.leader {
        object["leader"] = json!({"value": leader.value, "term": leader.term.to_string()});
    }
    if let Some(done) = &lock.done {
        object["done"] = json!({
            "label": done.label,
            "request_id": done.request_id,
            "fence": done.fence.to_string(),
            "age_ms": millis(done.age),
            "remembered_for_ms": millis(done.remembered_for),
        });
    }
    if let Some(left) = lock.grace_left {
        object["grace_left_ms"] = json!(millis(left));
    }
    if let Some(behind) = lock.clock_behind {
        object["clock_behind_ms"] = json!(millis(behind));
    }
    object
}

fn holder(holder: &Holder) -> Value {
    json!({
        "label": holder.label,
        "request_id": holder.request_id,
        "lease_left_ms": holder.lease_left.map(millis),
        "foreign": holder.foreign,
        "fence": holder.fence.map(|fence| fence.to_string()),
        "held_for_ms": holder.held_for.map(millis),
        "weight": holder.weight,
    })
}

fn waiter(waiter: &Waiter) -> Value {
    json!({
        "label": waiter.label,
        "request_id": waiter.request_id,
        "mode": text::mode(waiter.mode),
        "waited_ms": waiter.waited.map(millis),
        "weight": waiter.weight,
    })
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
