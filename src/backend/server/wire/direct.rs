//! Script calls to a server in this process, which needs no connection.

use std::time::Duration;

use redis::{Arg, Cmd, Value};

use super::super::fault::Fault;
use super::{Contact, Envelope, Via, decode, encode};
use crate::protocol::grace::{Gate, Look, Sighting};
use crate::protocol::keys::Namespace;
use crate::protocol::reply::{Notice, Outcome};
use crate::protocol::request::Request;
use crate::protocol::scripts::{self, Script};

/// Is given a script, its keys and its arguments, and returns the reply or the text of an error.
pub(crate) trait Eval:
    FnOnce(&'static Script, &[&[u8]], &[&[u8]]) -> Result<Value, String>
{
}

impl<F: FnOnce(&'static Script, &[&[u8]], &[&[u8]]) -> Result<Value, String>> Eval for F {}

/// One client's way of writing to, and reading from, a server without shards.
pub(crate) struct Codec {
    names: Namespace,
    channel: Vec<u8>,
    pub gate: Gate,
}

impl Codec {
    pub(crate) fn new(names: &Namespace, client_id: &str, grace: Duration) -> Self {
        let gate = if grace.is_zero() { Gate::Open } else { Gate::Record(grace) };
        Self { names: names.clone(), channel: names.channel(0, client_id), gate }
    }

    pub(crate) fn channel(&self) -> &[u8] {
        &self.channel
    }

    /// Makes one script call for requests of one kind.
    pub(crate) fn call(
        &self,
        requests: &[Request],
        is_subscribed: bool,
        eval: impl Eval,
    ) -> Vec<Outcome> {
        let Some(kind) = requests.first().map(|request| request.op.kind()) else {
            return Vec::new();
        };
        let contact = Some(Contact { via: Via::Channel, channel: &self.channel, is_subscribed });
        let envelope = Envelope {
            names: &self.names,
            slot: 0,
            gate: self.gate,
            contact,
            declares_all_keys: false,
        };
        let reply = run(encode::script(kind), &envelope.call(kind, requests, false), eval);
        let reply = reply.map_err(|text| Fault::from_text(&text).after_sending());
        match reply.and_then(|reply| envelope.replies(requests, reply)) {
            Ok(verdicts) => verdicts.into_iter().map(|it| it.map_err(|it| it.failure)).collect(),
            Err(fault) => vec![Err(fault.failure); requests.len()],
        }
    }

    /// The same for a look at the record of the grace.
    pub(crate) fn look(&self, look: Look, eval: impl Eval) -> Option<Sighting> {
        let call = encode::look_call(&self.names, 0, look, false);
        decode::sighting(run(&scripts::LOOK, &call, eval).ok()?).ok()
    }

    pub(crate) fn notice(&self, message: &[u8]) -> Option<Notice> {
        decode::notice(message, &self.names)
    }
}

fn run(script: &'static Script, call: &Cmd, eval: impl Eval) -> Result<Value, String> {
    let words = call.args_iter().map(|it| if let Arg::Simple(word) = it { word } else { &[] });
    let words: Vec<&[u8]> = words.collect();
    // EVALSHA, the hash and the number of keys come first.
    let key_count = String::from_utf8_lossy(words[2]).parse().unwrap_or(0);
    let (keys, arguments) = words[3..].split_at(key_count);
    eval(script, keys, arguments)
}
