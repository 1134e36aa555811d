//! The record of the grace on a real server, in orders of events that a client's timers make rare.

use std::time::{Duration, Instant};

use testkit::Server;

use super::send;
use crate::backend::grace_watch::GraceWatch;
use crate::backend::scripted::Codec;
use crate::protocol::grace::{DEFAULT_GRACE, Sighting, Stake};
use crate::protocol::id::RequestNumber;
use crate::protocol::keys::Namespace;
use crate::protocol::reply::Reply;
use crate::protocol::request::{Mode, Op, Request, Wait};
use crate::protocol::scripts::Script;
use crate::protocol::token::{Flags, Tokens};

struct Bench {
    server: Server,
    names: Namespace,
    codec: Codec,
}

impl Bench {
    /// The server has no record yet.
    fn new() -> Self {
        let (server, names) = (Server::start(), Namespace::new(b"lock:"));
        server.run(&["FLUSHALL"]);
        Self { codec: Codec::new(&names, "client", DEFAULT_GRACE), server, names }
    }

    fn eval(
        &self,
        script: &Script,
        keys: &[&[u8]],
        arguments: &[&[u8]],
    ) -> Result<redis::Value, String> {
        let count = keys.len().to_string();
        let head = [b"EVAL", script.source.as_bytes(), count.as_bytes()];
        send(&mut self.server.connection().unwrap(), &[&head, keys, arguments].concat())
    }

    fn run(&self, op: Op) -> Reply {
        let (key, sent) = (self.names.lock(b"a").unwrap(), Instant::now());
        let request =
            Request { id: RequestNumber(1), key, op, sent, stale_after: None, is_urgent: false };
        self.codec
            .call(&[request], true, |script, keys, arguments| self.eval(script, keys, arguments))
            .remove(0)
            .unwrap()
    }

    fn look(&self, identifies: bool) -> Sighting {
        let look = GraceWatch::new(DEFAULT_GRACE).look(identifies, Stake::None);
        self.codec.look(look, |script, keys, arguments| self.eval(script, keys, arguments)).unwrap()
    }

    fn assert_restart_begins_grace(&self) {
        let before = self.look(false);
        self.server.run(&["SAVE"]);
        self.server.restart_from_snapshot();
        let after = self.look(true);
        assert!(after.began > before.now, "{before:?}, then {after:?}");
    }
}

#[test]
fn a_snapshot_of_a_grace_that_a_request_began_does_not_pass_for_the_server() {
    let bench = Bench::new();
    let token = Tokens::with_id(1, "test").make(1, Flags::default(), None);
    let (mode, lease, wait) = (Mode::Write, Duration::from_secs(30), Wait::No);
    let reply = bench.run(Op::Acquire { token, mode, lease, wait, lingers: false });
    assert!(matches!(reply, Reply::Recovering(_)), "{reply:?}");
    bench.assert_restart_begins_grace();
}

#[test]
fn a_snapshot_of_a_grace_that_a_routine_look_began_does_not_pass_for_the_server() {
    Bench::new().assert_restart_begins_grace();
}
