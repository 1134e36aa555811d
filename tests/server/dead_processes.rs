//! Holders and waiters in other processes, killed or frozen.

use std::time::Instant;

use testkit::{Process, eventually_async};

use crate::child;
use crate::rig::{NAME, Rig};
use crate::support::{LONG, await_waiters, ms, secs, within};

/// Puts `count` processes in the line of the busy lock.
async fn line_up(rig: &Rig, count: usize) -> Vec<Process> {
    let ahead = rig.b.inspect(NAME).await.unwrap().waiters.len();
    let children = (0..count).map(|_| child::spawn(&rig.server, "write", LONG)).collect();
    await_waiters(&rig.b, NAME, ahead + count).await;
    children
}

#[tokio::test]
async fn killed_waiters_are_skipped() {
    let rig = Rig::start().await;
    let guard = rig.b_enters().await;
    let children = line_up(&rig, 10).await;
    let last = rig.wait(&rig.a).await;
    children.iter().for_each(Process::kill);
    guard.unlock().await.unwrap();
    // Their entries would last for at least a second and a half.
    let _guard = within(secs(1), "the last waiter enters", last.granted()).await;
}

#[tokio::test]
async fn a_line_of_the_cancelled_the_killed_and_the_frozen_costs_one_delay() {
    let rig = Rig::start().await;
    let guard = rig.b_enters().await;
    let mut quitters = Vec::new();
    for _ in 0..10 {
        quitters.push(rig.wait(&rig.client().await).await);
    }
    let killed = line_up(&rig, 5).await;
    let frozen = line_up(&rig, 8).await;
    let last = rig.wait(&rig.a).await;

    for quitter in quitters {
        quitter.cancel().await;
    }
    killed.iter().for_each(Process::kill);
    frozen.iter().for_each(Process::freeze);
    guard.unlock().await.unwrap();
    let _guard = within(secs(5), "the last waiter enters", last.granted()).await;
}

#[tokio::test]
async fn a_waiter_that_slept_through_its_grant_does_not_use_it() {
    let rig = Rig::start().await;
    let guard = rig.b_enters().await;
    let sleeper = line_up(&rig, 1).await.remove(0);
    let next = rig.wait(&rig.a).await;
    sleeper.freeze();
    guard.unlock().await.unwrap();
    let next = within(secs(5), "the next waiter enters", next.granted()).await;

    sleeper.thaw();
    await_waiters(&rig.b, NAME, 1).await;
    let fence = next.fence();
    next.unlock().await.unwrap();
    assert!(sleeper.expect_line("fence").parse::<i64>().unwrap() > fence);
}

#[tokio::test]
async fn a_killed_holder_costs_its_lease() {
    let rig = Rig::start().await;
    let holder = child::holder(&rig.server, "write", secs(2));
    let waiter = rig.wait(&rig.a).await;
    holder.kill();
    let killed = Instant::now();
    let lease_left = rig.b.inspect(NAME).await.unwrap().holders[0].lease_left.unwrap();
    let _guard = waiter.granted().await;
    assert!((lease_left - ms(10)..secs(3)).contains(&killed.elapsed()));
}

#[tokio::test]
async fn a_holder_stopped_past_its_lease_knows_it_and_spares_the_next() {
    let rig = Rig::start().await;
    let holder = child::holder(&rig.server, "write", secs(1));
    holder.freeze();
    let next = rig.b.mutex(NAME).lock().await.unwrap();
    holder.send_line("unlock");
    holder.thaw();
    assert_eq!(holder.expect_line("ended"), "held=false Err(Lost)");
    holder.wait();
    next.unlock().await.unwrap();
    assert!(!rig.is_taken());
}

#[tokio::test]
async fn a_killed_readers_share_lapses_while_another_renews() {
    let rig = Rig::start().await;
    let alive = rig.a.rwlock(NAME).with_lease(ms(1500)).read().await.unwrap();
    let dead = child::holder(&rig.server, "read", ms(1500));
    let readers = async || rig.b.inspect(NAME).await.unwrap().holders.len();
    assert_eq!(readers().await, 2);
    dead.kill();
    eventually_async("the share lapses", async || readers().await == 1).await;
    alive.unlock().await.unwrap();
    assert!(!rig.is_taken());
}
