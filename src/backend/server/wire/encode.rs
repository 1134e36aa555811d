//! Requests as script calls. `lua/lib/batch.lua` describes the keys and arguments.

use std::io::Write;
use std::time::Duration;

use redis::{Cmd, RedisWrite};

use super::data;
use super::envelope::{Envelope, Via, letter};
use crate::protocol::command::Command;
use crate::protocol::grace::{Gate, Look};
use crate::protocol::keys::{self, HELPERS, Namespace};
use crate::protocol::request::{
    ArrayAction, Changes, Detail, Grant, Kind, Op, RecordAction, Request, Then, Transfer, Wait,
};
use crate::protocol::scripts::{self, Script};
use crate::protocol::token::HolderToken;

impl Envelope<'_> {
    /// The script call for a batch: by its hash, or `in_full` for a server that lacks the script.
    pub(in super::super) fn call(&self, kind: Kind, requests: &[Request], in_full: bool) -> Cmd {
        let mut list = Vec::with_capacity(96 + requests.len() * 64);
        add_item(&mut list, |item| self.write_gate(item));
        add_item(&mut list, |item| self.write_header(kind, item));
        for Request { key, .. } in requests {
            add_item(&mut list, |item| self.names.write_stem(key, item));
        }
        let other_keys = self.other_keys(kind, requests);

        let (command, script) = eval(script(kind), in_full);
        let mut call = Cmd::with_capacity(8 + requests.len() * 4, 288 + requests.len() * 192);
        call.arg(command).arg(script).arg(requests.len() + other_keys.len());
        requests.iter().for_each(|request| call.write_arg(request.key.bytes()));
        other_keys.iter().for_each(|key| call.write_arg(key));
        requests.iter().for_each(|request| self.write_arguments(request, &mut call));
        call.write_arg(&list);
        call
    }

    fn write_gate(&self, item: &mut Vec<u8>) {
        let (sign, number) = match self.gate {
            Gate::Open => return,
            Gate::Record(length) => ("", millis(length)),
            Gate::Closed(until) => ("@", until),
        };
        item.extend(sign.as_bytes());
        item.extend(itoa::Buffer::new().format(number).as_bytes());
    }

    fn write_header(&self, kind: Kind, header: &mut Vec<u8>) {
        match (kind, self.contact) {
            (Kind::RenewWrite, _) => header.push(b'w'),
            (Kind::RenewShare, _) => header.push(b'r'),
            (_, Some(contact)) => {
                header.extend(match contact.via {
                    Via::Channel => b"c ",
                    Via::ShardChannel => b"s ",
                    Via::Polling => b"p ",
                });
                header.extend(contact.channel);
            }
            (_, None) => {}
        }
    }

    /// The keys that a call declares besides its locks. A renewal declares only keys that exist,
    /// so that a cluster runs it while their slot moves.
    fn other_keys(&self, kind: Kind, requests: &[Request]) -> Vec<Vec<u8>> {
        let mut others = Vec::new();
        for Request { key, op, .. } in requests {
            let helpers: &[&str] = match (op, kind, self.declares_all_keys) {
                (Op::Renew { has_details: true, .. }, Kind::RenewWrite, true) => &[keys::DETAILS],
                (Op::Renew { has_details: true, .. }, _, true) => &[keys::SHARES, keys::DETAILS],
                (_, Kind::RenewShare, _) => &[keys::SHARES],
                (_, Kind::RenewWrite, _) | (_, _, false) => &[],
                (_, Kind::Array, true) => &[keys::REMOVALS],
                (_, Kind::Roster, true) => &[keys::SHARES, keys::WORKERS],
                (_, _, true) => &HELPERS,
            };
            others.extend(helpers.iter().map(|helper| self.names.helper(key, helper)));
            if let (Op::Execute { commands, .. }, true) = (op, self.declares_all_keys) {
                others.extend(commands.iter().flat_map(Command::keys).map(<[u8]>::to_vec));
            }
        }
        if !kind.is_renewal() {
            let second_last = match self.gate {
                Gate::Record(_) => self.names.grace_record(self.slot),
                Gate::Open | Gate::Closed(_) => self.names.absent(self.slot),
            };
            others.extend([second_last, self.names.counter(self.slot)]);
        }
        others
    }

    fn write_arguments(&self, request: &Request, call: &mut Cmd) {
        match &request.op {
            Op::Acquire { token, mode, lease, wait, .. } => {
                let place = if let Wait::Again { place } = wait { *place } else { 0 };
                // No message can answer a request from before the subscription, and with equal
                // terms the script parses them once for the whole batch.
                let number = if self.hears_messages() { request.id.0 } else { 0 };
                let [mut a, mut b, mut c] = [itoa::Buffer::new(); 3];
                let terms = [
                    letter(*mode),
                    " ",
                    a.format(millis(*lease)),
                    " ",
                    b.format(place),
                    " ",
                    c.format(number),
                ];
                let terms = if *wait == Wait::No { &terms[..5] } else { &terms };
                joined(call.arg(token.as_str()), terms)
            }
            Op::Release { token, has_details, .. } => flagged(call, token, *has_details),
            Op::ReleaseTicket { token } => call.arg(token.as_str()),
            Op::Renew { grant, lease, has_details, .. } => {
                flagged(call, &grant.token, *has_details).arg(grant.fence).arg(millis(*lease))
            }
            Op::Reclaim { grant: Grant { token, fence, mode }, lease, confirmed, any_fence } => {
                let (mode, lease) = (letter(*mode), millis(*lease));
                let any = if *any_fence { " any" } else { "" };
                call.arg(token.as_str()).arg(format!("{mode} {fence} {lease} {confirmed}{any}"))
            }
            Op::Convert { grant, to } => {
                call.arg(grant.token.as_str()).arg(grant.fence).arg(letter(*to))
            }
            Op::Transfer { grant, to, lease, purpose, has_details } => {
                let expiry = match purpose {
                    Transfer::Park => "exactly",
                    Transfer::Resume => "resume",
                    Transfer::Detach | Transfer::Renew => "at-least",
                };
                let call = flagged(call, &grant.token, *has_details).arg(grant.fence);
                call.arg(to.as_str()).arg(millis(*lease)).arg(expiry)
            }
            Op::RaiseFence { token, fence } => call.arg(token.as_str()).arg(fence),
            Op::Describe { token, changes } => {
                let Changes { sequence, age, lease, .. } = **changes;
                let terms = format!("{sequence} {} {}", age.as_micros(), millis(lease));
                call.arg(token.as_str()).arg(terms).arg(list_of(changes))
            }
            Op::Complete { grant, remember, retention, has_details, confirmed } => {
                let remember = remember.as_millis() as u64;
                flagged(call, &grant.token, *has_details)
                    .arg(remember)
                    .arg(millis(*retention))
                    .arg(grant.fence)
                    .arg(confirmed)
            }
            Op::Execute { grant, commands, then, has_details } => {
                let memory = if commands.iter().any(Command::needs_memory) { '+' } else { '-' };
                let terms = match then {
                    Then::Stay => format!("{memory}stay"),
                    Then::Release => format!("{memory}release"),
                    Then::Complete { remember, retention } => {
                        format!("+{} {}", remember.as_millis(), millis(*retention))
                    }
                };
                let call = flagged(call, &grant.token, *has_details).arg(grant.fence);
                call.arg(terms).arg(data::list_of(commands))
            }
            Op::Record { action, known, retention } => {
                let action = match action {
                    RecordAction::Read => "read",
                    RecordAction::Keep => "keep",
                    RecordAction::Remove => "remove",
                };
                call.arg(action).arg(known.unwrap_or(0)).arg(millis(*retention))
            }
            Op::Inspect | Op::ReadPage { after: None } => call.arg("").arg(""),
            Op::ReadPage { after: Some(after) } => {
                call.arg(format!("{} {}", after.set, after.score)).arg(&after.member)
            }
            Op::Glance { waiter } => {
                call.arg("glance").arg(waiter.as_ref().map_or("", HolderToken::as_str))
            }
            Op::Roster { token, place } => call.arg(token.as_str()).arg(place),
            Op::Peek { with_leader } => call.arg(u8::from(*with_leader)),
            Op::ForceUnlock { version, downgraded_from, token, lease } => {
                let call = call.arg(version).arg(downgraded_from.unwrap_or(0));
                call.arg(token.as_str()).arg(millis(*lease))
            }
            Op::Array { action, count } => {
                let (action, removal) = match *action {
                    ArrayAction::Open => ("open", 0),
                    ArrayAction::Read => ("read", 0),
                    ArrayAction::Prepare(removal) => ("prepare", removal),
                    ArrayAction::Remove(removal) => ("remove", removal),
                };
                call.arg(action).arg(count).arg(removal)
            }
        };
    }
}

/// The call that looks at the record of the grace in `slot`.
pub(in super::super) fn look_call(names: &Namespace, slot: u16, look: Look, in_full: bool) -> Cmd {
    let (command, script) = eval(&scripts::LOOK, in_full);
    let mut call = redis::cmd(command);
    call.arg(script).arg(1).arg(names.grace_record(slot));
    call.arg(millis(look.length)).arg(look.replaces.unwrap_or(0));
    call.arg(look.prolongs.as_millis() as u64).arg(if look.identifies { "identify" } else { "" });
    call.arg(&[0_u8; 2][..]);
    call
}

/// A command that deletes a key if it has a given value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in super::super) enum DeleteCommand {
    Delex,
    Delifeq,
}

impl DeleteCommand {
    pub(in super::super) fn named(name: &str) -> Option<Self> {
        match name {
            "DELEX" => Some(Self::Delex),
            "DELIFEQ" => Some(Self::Delifeq),
            _ => None,
        }
    }

    /// The call that does what `lua/release_fast.lua` would, if the request is one that it serves.
    pub(in super::super) fn call(self, Request { key, op, .. }: &Request) -> Option<Cmd> {
        let Op::Release { token, has_details: false, write_fence: Some(fence), .. } = op else {
            return None;
        };
        let mut call = Cmd::with_capacity(4, 192);
        match self {
            Self::Delex => call.arg("DELEX").arg(key.bytes()).arg("IFEQ"),
            Self::Delifeq => call.arg("DELIFEQ").arg(key.bytes()),
        };
        joined(&mut call, &["rl1:w-:", itoa::Buffer::new().format(*fence), ":", token.as_str()]);
        Some(call)
    }
}

fn eval(script: &'static Script, in_full: bool) -> (&'static str, &'static str) {
    if in_full { ("EVAL", script.source) } else { ("EVALSHA", script.sha()) }
}

pub(super) fn script(kind: Kind) -> &'static Script {
    match kind {
        Kind::RenewWrite | Kind::RenewShare => &scripts::RENEW,
        Kind::Reclaim => &scripts::RECLAIM,
        Kind::Release => &scripts::RELEASE,
        Kind::Complete => &scripts::COMPLETE,
        Kind::Execute => &scripts::EXECUTE,
        Kind::Transfer => &scripts::TRANSFER,
        Kind::Convert => &scripts::CONVERT,
        Kind::Acquire => &scripts::ACQUIRE,
        Kind::RaiseFence => &scripts::RAISE_FENCE,
        Kind::Describe => &scripts::DESCRIBE,
        Kind::Record => &scripts::RECORD,
        Kind::Roster => &scripts::ROSTER,
        Kind::Peek => &scripts::PEEK,
        Kind::Inspect => &scripts::INSPECT,
        Kind::ForceUnlock => &scripts::FORCE_UNLOCK,
        Kind::Array => &scripts::ARRAY,
    }
}

/// Adds what `write` writes to a list, after its length in two bytes.
fn add_item(list: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = list.len();
    list.extend([0, 0]);
    write(list);
    let length = (list.len() - start - 2) as u16;
    list[start..start + 2].copy_from_slice(&length.to_be_bytes());
}

fn list_of(Changes { added, removed, .. }: &Changes) -> Vec<u8> {
    let mut list = Vec::new();
    let signed = added.iter().map(|it| ('+', it)).chain(removed.iter().map(|it| ('-', it)));
    for (sign, detail) in signed {
        let member = match detail {
            Detail::Guard { serial, request_id: None } => format!("{sign}g{serial}"),
            Detail::Guard { serial, request_id: Some(id) } => format!("{sign}g{serial}:{id}"),
            Detail::Leader { term, value } => format!("{sign}l{term}:{value}"),
        };
        add_item(&mut list, |item| item.extend(member.as_bytes()));
    }
    list
}

/// Adds one argument that is made of `parts`.
fn joined<'c>(call: &'c mut Cmd, parts: &[&str]) -> &'c mut Cmd {
    let mut argument = call.writer_for_next_arg();
    // Writing to memory cannot fail.
    parts.iter().for_each(|part| drop(argument.write_all(part.as_bytes())));
    drop(argument);
    call
}

fn flagged<'c>(call: &'c mut Cmd, token: &HolderToken, has_details: bool) -> &'c mut Cmd {
    if has_details { joined(call, &["+", token.as_str()]) } else { call.arg(token.as_str()) }
}

/// Rounds up, so that the server never keeps a hold for less than the client counts on.
fn millis(lease: Duration) -> u64 {
    (lease.as_nanos().div_ceil(1_000_000) as u64).max(1)
}
