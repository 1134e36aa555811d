//! A counter for each lock, which writers read and then write with data commands, and its invariants.

use std::sync::Arc;

use ahash::AHashMap;

use super::excuses::Excuse;
use super::network::Batch;
use super::plan::{Feature, Micros};
use super::process::{TokenId, lock_of};
use super::task::Guard;
use super::world::World;
use crate::error::ErrorKind;
use crate::protocol::command::Command;
use crate::protocol::reply::{Notice, Outcome, Reply};
use crate::protocol::request::{Op, Request, Then};
use crate::protocol::value::Value;

#[derive(Default)]
pub struct Counters {
    /// By the number that is the key of each one's last command.
    calls: AHashMap<u64, DataCall>,
    /// When the server last lost data.
    lost_at: Option<Micros>,
    /// When each guard's read ran.
    reads: AHashMap<u64, Micros>,
}

/// One call of data commands.
struct DataCall {
    guard: u64,
    token: TokenId,
    /// What it takes the counter to be, if it overwrites that.
    expects: Option<i64>,
    sent: Micros,
    has_run: bool,
    told: Told,
}

/// What a call's task has heard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    Nothing,
    Ran,
    MayHaveRun,
    DidNotRun,
}

impl Counters {
    pub fn note_loss(&mut self, now: Micros) {
        self.lost_at = Some(now);
    }
}

impl Guard {
    pub async fn read_counter(&self) -> Option<i64> {
        self.starts(Feature::Writes);
        let count = self.execute(Command::new("GET", self.counter()), None, Then::Stay).await?;
        Some(count.as_int().unwrap_or(0))
    }

    /// Adds one to the `count` that it has read. The guards of one owner do not exclude each other,
    /// so they leave the adding to the server.
    pub async fn write_counter(&self, count: i64, then: Then) -> Option<()> {
        self.starts(Feature::Writes);
        let has_owner = self.task.world.borrow().checker.calls[&self.id].owner.is_some();
        let (command, expects) = match has_owner {
            true => (Command::new("INCR", self.counter()), None),
            false => (Command::new("GETSET", self.counter()).arg(count + 1), Some(count)),
        };
        self.execute(command, expects, then).await?;
        self.task.world.borrow_mut().totals.updates += 1;
        Some(())
    }

    fn counter(&self) -> String {
        format!("count:{}", self.lock)
    }

    async fn execute(&self, command: Command, expects: Option<i64>, then: Then) -> Option<Value> {
        let number = self.task.world.borrow_mut().begin_data_call(self.id, expects);
        let commands = Arc::from([command, Command::new("EXISTS", number.to_string())]);
        let call = self.task.call(self.lock, |lock, caller, cx| {
            lock.execute(&self.state, commands, then, caller, cx)
        });
        let noted = async {
            let result = call.await;
            let told = match result.as_ref().map_err(|error| error.kind()) {
                Ok(_) => Told::Ran,
                Err(ErrorKind::Unavailable) => Told::MayHaveRun,
                Err(_) => Told::DidNotRun,
            };
            let world = &mut *self.task.world.borrow_mut();
            let call = world.checker.counters.calls.get_mut(&number).unwrap();
            call.told = told;
            call.check_answer();
            result
        };
        match self.task.allow(noted).await? {
            Reply::Executed(Ok(mut replies)) => Some(replies.swap_remove(0)),
            other => panic!("a command failed: {other:?}"),
        }
    }
}

impl DataCall {
    fn check_answer(&self) {
        let wrong = if self.has_run { Told::DidNotRun } else { Told::Ran };
        assert!(self.told != wrong, "a guard is misled about its commands: guard {}", self.guard);
    }
}

impl World {
    /// Takes note that data commands leave their client's connection.
    pub fn note_carried(&mut self, batch: &Batch) {
        for number in batch.requests.iter().filter_map(number_of) {
            self.checker.counters.calls.get_mut(&number).unwrap().sent = self.now;
        }
    }

    /// Serves a batch of data commands with `serve`, and checks those that ran.
    pub fn watch_commands(
        &mut self,
        requests: &[Request],
        serve: impl FnOnce(&mut Self) -> (Vec<Outcome>, Vec<Notice>),
    ) -> (Vec<Outcome>, Vec<Notice>) {
        let with_hold = |request: &Request| {
            let number = number_of(request)?;
            let token = self.checker.counters.calls[&number].token;
            Some((number, self.servers[0].hold(lock_of(&request.key), token, self.now)))
        };
        let calls: Vec<_> = requests.iter().map(with_hold).collect();
        let (outcomes, messages) = serve(self);
        for (call, outcome) in calls.into_iter().zip(&outcomes) {
            match (call, outcome) {
                (Some((number, hold)), Ok(Reply::Executed(Ok(replies)))) => {
                    self.check_run(number, &replies[0]);
                    assert!(matches!(hold, Some((_, true))), "commands ran with no hold");
                }
                (_, Ok(Reply::NotHeld)) => self.totals.stale_commands += 1,
                _ => {}
            }
        }
        (outcomes, messages)
    }

    fn check_run(&mut self, number: u64, found: &Value) {
        let Counters { calls, lost_at, reads } = &mut self.checker.counters;
        let call = calls.get_mut(&number).unwrap();
        let DataCall { guard, token: (client, _), expects, sent, has_run, .. } = *call;
        assert!(!has_run, "commands ran twice: guard {guard}");
        call.has_run = true;
        call.check_answer();

        let read_at = *reads.entry(guard).or_insert(self.now);
        if expects.is_some_and(|count| count != found.as_int().unwrap_or(0)) {
            let excuse = match lost_at.filter(|&at| at >= read_at) {
                Some(_) if !self.plan.keeps_grace => Some(Excuse::NoGrace),
                Some(at) if sent <= at => Some(Excuse::SentBeforeLoss),
                Some(at) if self.has_missed_grace(client, 0, at) => Some(Excuse::MissedGrace),
                _ => None,
            };
            let excuse = excuse.unwrap_or_else(|| panic!("an update is lost: guard {guard}"));
            self.totals.excused.updates.add(excuse);
        }
    }

    /// Whether the guard's hold has data commands that were cancelled, or may have met a fault.
    pub fn has_unsure_commands(&self, id: u64) -> bool {
        let checker = &self.checker;
        let token = checker.calls[&id].token;
        let mut calls = checker.counters.calls.values();
        calls.any(|call| {
            let guard = checker.calls.get(&call.guard);
            (Some(call.token), call.told) == (token, Told::Nothing)
                && guard.is_none_or(|guard| guard.since < checker.disturbed_until)
        })
    }

    fn begin_data_call(&mut self, guard: u64, expects: Option<i64>) -> u64 {
        let (number, token) = (self.serial(), self.checker.calls[&guard].token.unwrap());
        let (sent, has_run, told) = (self.now, false, Told::Nothing);
        let call = DataCall { guard, token, expects, sent, has_run, told };
        self.checker.counters.calls.insert(number, call);
        number
    }
}

/// That of the call which a request carries. A job's completion has no commands, and so none.
fn number_of(request: &Request) -> Option<u64> {
    let Op::Execute { commands, .. } = &request.op else { return None };
    str::from_utf8(commands.last()?.keys().next()?).ok()?.parse().ok()
}
