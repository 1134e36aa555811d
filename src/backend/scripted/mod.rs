//! One server in memory, which runs the real scripts of `lua/` through the real encoding.
//!
//! It has no I/O, no clock and no randomness: the same calls always give the same answers.

mod commands;
mod data;
mod interpreter;
mod sorted_set;
mod store;

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use commands::Database;
use interpreter::Interpreter;
pub(crate) use store::Store;

use super::server::wire::data::{read_error, read_reply};
pub(crate) use super::server::wire::direct::Codec;
use crate::error::Result;
use crate::protocol::command::Command;
use crate::protocol::grace::{Look, Sighting};
use crate::protocol::keys::Namespace;
use crate::protocol::reply::{Notice, Outcome};
use crate::protocol::request::Request;
use crate::protocol::value::Value;

pub(crate) struct Node {
    /// Those of any client that has not been given its own.
    names: Namespace,
    clients: BTreeMap<String, Codec>,
    database: Database,
    interpreter: Interpreter,
}

impl Node {
    pub(crate) fn new(names: Namespace) -> Self {
        let (clients, database, interpreter) = Default::default();
        Self { names, clients, database, interpreter }
    }

    /// Gives a client a prefix and a grace of its own, before its first call. Any other keeps none.
    pub(crate) fn add_client(&mut self, client_id: &str, names: &Namespace, grace: Duration) {
        self.clients.insert(client_id.to_owned(), Codec::new(names, client_id, grace));
    }

    /// Forgets a client that has ended. Its holds and its places in queues stay.
    pub(crate) fn remove_client(&mut self, client_id: &str) {
        self.set_listening(client_id, false);
        self.clients.remove(client_id);
    }

    /// Serves requests of one kind as one script call. `is_subscribed` is what the client believes.
    pub(crate) fn serve(
        &mut self,
        client_id: &str,
        is_subscribed: bool,
        requests: &[Request],
        clock_micros: u64,
    ) -> Vec<Outcome> {
        self.meet(client_id);
        self.database.set_clock(clock_micros);
        self.clients[client_id].call(requests, is_subscribed, |script, keys, arguments| {
            self.interpreter.eval(script.source, keys, arguments, &mut self.database)
        })
    }

    /// Serves a client's look at the record of the grace.
    pub(crate) fn look(
        &mut self,
        client_id: &str,
        look: Look,
        clock_micros: u64,
    ) -> Option<Sighting> {
        self.meet(client_id);
        self.database.set_clock(clock_micros);
        self.clients[client_id].look(look, |script, keys, arguments| {
            self.interpreter.eval(script.source, keys, arguments, &mut self.database)
        })
    }

    /// Changes how the client's calls learn of a grace.
    #[cfg(test)]
    pub(crate) fn set_gate(&mut self, client_id: &str, gate: crate::protocol::grace::Gate) {
        self.meet(client_id);
        self.clients.get_mut(client_id).expect("it was just met").gate = gate;
    }

    /// Gives the server another identity, as a restart or a failover does.
    pub(crate) fn begin_new_run(&mut self) {
        self.database.run_id += 1;
    }

    /// Writes a record that says that the grace under this prefix was over long ago.
    pub(crate) fn skip_grace(&mut self, names: &Namespace) {
        let _ = self.database.execute(&[b"SET", &names.grace_record(0), b"rl3:0:0:"]);
    }

    /// Runs a data command with no lock.
    pub(crate) fn run(&mut self, command: &Command, clock_micros: u64) -> Result<Value> {
        let reply = self.command(&command.words().collect::<Vec<_>>(), clock_micros);
        match reply.map_err(|text| read_error(&text))? {
            redis::Value::Int(exact) => Ok(Value::Int(exact)),
            reply => read_reply(command, reply),
        }
    }

    /// Runs any command that the server has, as a foreign client would.
    pub(crate) fn command(
        &mut self,
        words: &[&[u8]],
        clock_micros: u64,
    ) -> Result<redis::Value, String> {
        self.database.set_clock(clock_micros);
        self.database.execute(words).map_err(str::to_owned)
    }

    /// Sets whether the server sees a subscriber on the client's channel.
    pub(crate) fn set_listening(&mut self, client_id: &str, is_listening: bool) {
        self.meet(client_id);
        let channel = self.clients[client_id].channel();
        if is_listening {
            self.database.listeners.insert(channel.to_vec(), client_id.to_owned());
        } else {
            self.database.listeners.remove(channel);
        }
    }

    /// The messages published to listening clients since the last call, each after its client's id.
    pub(crate) fn take_messages(&mut self) -> Vec<(String, Notice)> {
        let read = |(client_id, message): (String, Vec<u8>)| {
            let notice = self.clients.get(&client_id)?.notice(&message)?;
            Some((client_id, notice))
        };
        take(&mut self.database.messages).into_iter().filter_map(read).collect()
    }

    pub(crate) fn data(&self) -> &Store {
        &self.database.store
    }

    pub(crate) fn data_mut(&mut self) -> &mut Store {
        &mut self.database.store
    }

    fn meet(&mut self, client_id: &str) {
        if !self.clients.contains_key(client_id) {
            self.add_client(client_id, &self.names.clone(), Duration::ZERO);
        }
    }
}
