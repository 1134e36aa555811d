//! Cases for one client's table in virtual time, against a server that the test plays: the length
//! of a turn, and overload.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::Capabilities;
use crate::clock::{Clock, VIRTUAL_NOW};
use crate::driver::Table;
use crate::error::ErrorKind;
use crate::protocol::keys::{Key, Namespace};
use crate::protocol::reply::{Demand, Reply};
use crate::protocol::request::{Mode, Op, Request};
use crate::protocol::token::Tokens;
use crate::state::{
    AcquireSpec, Config, Context, GuardState, HoldSpec, LeaseOptions, Verdict, WaitPolicy,
};

const MS: Duration = Duration::from_millis(1);

struct Bench {
    table: Table,
    /// Requests that the server has yet to serve.
    backlog: VecDeque<Request>,
    demand: Demand,
}

impl Bench {
    fn new(turn: Option<Duration>, demand: Demand) -> Self {
        let backend = Capabilities { clock: Clock::Virtual, ..Capabilities::ONE_PRIMARY };
        let config = Config {
            turn,
            response_timeout: 2000 * MS,
            outage_limit: 15_000 * MS,
            reclaims: false,
            backend,
        };
        let table = Table::new(Context::new(config, Tokens::with_id(1, "client"), "server", 1));
        Self { table, backlog: VecDeque::new(), demand }
    }

    fn enter(&mut self, key: &Key, lease: Duration, policy: WaitPolicy) -> Arc<GuardState> {
        let hold =
            HoldSpec { mode: Mode::Write, options: LeaseOptions::renewed(lease), permits: None };
        let spec = AcquireSpec { hold, owner: None, request_id: None };
        self.table.apply(key, |lock, cx| lock.enter(spec, policy, cx))
    }

    /// Lets `time` pass, in which the server says yes to up to `capacity` requests.
    fn pass(&mut self, time: Duration, capacity: usize) {
        self.backlog.extend(std::mem::take(&mut self.table.cx.effects).requests);
        self.table.cx.now += time;
        VIRTUAL_NOW.set(self.table.cx.now);
        for request in self.backlog.drain(..capacity.min(self.backlog.len())) {
            let is_acquire = matches!(request.op, Op::Acquire { .. });
            let reply =
                if is_acquire { Reply::Granted(request.id.0, self.demand, 0) } else { Reply::Done };
            self.table.apply(&request.key, |lock, cx| lock.answered(&request, Ok(reply), cx));
        }
        self.table.tick(usize::MAX);
        self.table.follow_up();
    }
}

fn key(number: usize) -> Key {
    Namespace::new(b"").lock(number.to_string().as_bytes()).unwrap()
}

/// How many tasks one grant serves, if `waiting` were there before it, more come at once after it,
/// and each works for 1 ms.
fn served_in_a_turn(turn: Option<Duration>, demand: Demand, waiting: usize) -> usize {
    let (mut bench, key) = (Bench::new(turn, demand), key(0));
    let enter = |bench: &mut Bench| bench.enter(&key, 30_000 * MS, WaitPolicy::Forever);
    let mut tasks: Vec<_> = (0..waiting).map(|_| enter(&mut bench)).collect();
    bench.pass(MS, 1);
    tasks.extend((0..100).map(|_| enter(&mut bench)));
    let served = tasks.iter().take_while(|task| {
        let is_held = task.is_held();
        bench.pass(MS, 0);
        bench.table.apply(&key, |lock, cx| lock.leave(task, None, cx));
        is_held
    });
    served.count()
}

#[test]
fn the_default_turn_admits_anyone_for_2_ms_and_those_who_waited_for_50() {
    for demand in [Demand::None, Demand::Patient] {
        let served = [1, 10, 80].map(|waiting| served_in_a_turn(None, demand, waiting));
        assert_eq!(served, [2, 10, 50]);
    }
    assert_eq!(served_in_a_turn(None, Demand::Timed(std::cmp::Reverse(16)), 80), 16);
    assert_eq!(served_in_a_turn(None, Demand::Hurried, 80), 2);
}

#[test]
fn a_turn_that_is_set_is_plain() {
    assert_eq!(served_in_a_turn(Some(20 * MS), Demand::Hurried, 1), 20);
    assert_eq!(served_in_a_turn(Some(Duration::ZERO), Demand::None, 80), 1);
}

/// The server serves 20,000 requests a second, which could just renew 40,000 leases of 6 s. The
/// application asks for 15,000 more locks every second, and never lets one go.
#[test]
fn overload_refuses_new_locks_before_it_costs_a_hold() {
    let mut bench = Bench::new(None, Demand::None);
    let (mut tasks, mut longest_backlog) = (Vec::new(), 0);
    for step in 0..1200 {
        for _ in 0..if step < 1000 { 150 } else { 0 } {
            tasks.push(bench.enter(&key(tasks.len()), 6000 * MS, WaitPolicy::For(1000 * MS)));
        }
        bench.pass(10 * MS, 200);
        longest_backlog = longest_backlog.max(bench.backlog.len());
    }
    let (mut held, mut refused) = (0, 0);
    for task in &tasks {
        match task.verdict().unwrap() {
            Verdict::Busy => panic!("a free lock was busy: {task:?}"),
            Verdict::Granted(_) => {
                assert!(task.is_held(), "a hold was lost: {task:?}");
                held += 1;
            }
            Verdict::Failed(error) => {
                assert_eq!(error.kind(), ErrorKind::Overloaded, "{error}");
                refused += 1;
            }
        }
    }
    assert!(held > 10_000 && refused > 0, "{held} held, {refused} refused");
    assert!(longest_backlog < 40_000, "{longest_backlog}");
}
