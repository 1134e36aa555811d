//! The server in memory against a real one: seeded commands and script calls give the same answers.

mod commands;
mod expiry;
mod grace;
mod scripts;

use fastrand::Rng;
use redis::{Connection, RedisResult, Value};

/// The seeds of the cases. `PROPTEST_CASES` asks for more.
fn seeds(cases: u32) -> impl Iterator<Item = u64> {
    0..crate::seeded::seeded(cases).cases.into()
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// An error reply is cut down to its code, since the rest differs between versions.
fn send(connection: &mut Connection, words: &[&[u8]]) -> Result<Value, String> {
    let mut command = redis::Cmd::new();
    words.iter().for_each(|word| _ = command.arg(*word));
    let reply: RedisResult<Value> = command.query(connection);
    reply.map_err(|error| error.code().unwrap_or_else(|| panic!("{error}")).to_owned())
}

fn code(error: String) -> String {
    error.split(' ').next().unwrap().to_owned()
}
