//! Text for people.

use std::io::{self, Write};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redlatch::{Hint, Holder, Mode, Setting};

use crate::duration;

/// The threads of [`say_aside`].
static WRITERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Escapes what a terminal would act on: names and labels are written by other programs.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            if acts_on_terminal(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// One line of JSON. It escapes more than JSON requires, for the same reason as [`printable`].
pub fn json(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if acts_on_terminal(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

/// Control characters, and those that reorder text.
fn acts_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The library's message, with flags in place of the builder's methods that it advises.
pub fn error(error: &redlatch::Error) -> String {
    match error.hint() {
        Some(cure) => format!("{}: {}", error.problem(), hint(cure)),
        None => error.problem().to_owned(),
    }
}

pub fn hint(hint: &Hint) -> String {
    hint.spelled(|setting| {
        Some(match setting {
            Setting::OneAddress => "--url with no --cluster or --sentinel",
            Setting::Cluster => "--cluster",
            Setting::Sentinel => "--sentinel",
            Setting::Quorum => "--quorum",
            Setting::Prefix => "--prefix",
            Setting::Credentials => "--user and REDLATCH_PASSWORD or --password-file",
            Setting::MinReplicas => "--min-replicas",
            Setting::AllowEviction => "--allow-eviction",
            Setting::TlsCa => "--cacert",
            Setting::TlsPin => "--tls-pin",
            Setting::TlsCertificate => "--cert",
            Setting::TlsKey => "--key",
            Setting::TlsServerName => "--tls-server-name",
            _ => return None,
        })
    })
}

pub fn grace(left: Duration) -> String {
    let left = duration::format(left);
    format!(
        "the server is in its grace for another {left}, so that holders can reclaim their locks"
    )
}

pub fn mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Read => "read",
        Mode::Permit => "permit",
        _ => "write",
    }
}

pub fn holder(holder: &Holder) -> String {
    let unnamed = if holder.foreign { "a foreign client" } else { "an unnamed client" };
    party(holder.label.as_deref().unwrap_or(unnamed), holder.request_id.as_deref())
}

pub fn holders(holders: &[Holder]) -> String {
    holders.iter().map(holder).collect::<Vec<_>>().join(", ")
}

pub fn party(label: &str, request_id: Option<&str>) -> String {
    match request_id {
        Some(id) => printable(format!("{label} [{id}]")),
        None => printable(label),
    }
}

/// Names five items at most, and counts the rest.
pub fn first_few(items: impl Iterator<Item = String>) -> String {
    first_few_and(items, 0)
}

/// The same for a list that leaves `more` out.
pub fn first_few_and(mut items: impl Iterator<Item = String>, more: usize) -> String {
    let named = items.by_ref().take(5).collect::<Vec<_>>().join(", ");
    match items.count() + more {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

/// Lines up tab-separated columns.
pub fn table(rows: &[String]) -> io::Result<String> {
    let mut aligned = Vec::new();
    let mut writer = tabwriter::TabWriter::new(&mut aligned);
    for row in rows {
        writeln!(writer, "{row}")?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(&aligned).into_owned())
}

/// Writes a line to standard error, if that still works.
pub fn say(message: &str) {
    let line = format!("redlatch: {}\n", printable(message));
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn warn(message: &str) {
    say(&format!("warning: {message}"));
}

/// Says it from another thread. A full pipe or a paused terminal blocks a write, which must not
/// hold up the watch on the lease.
pub fn say_aside(message: String) {
    let mut writers = WRITERS.lock();
    writers.retain(|writer| !writer.is_finished());
    writers.extend(thread::Builder::new().spawn(move || say(&message)));
}

/// Gives the lines of [`say_aside`] a moment to be written before the process exits.
pub fn flush() {
    let deadline = Instant::now() + Duration::from_secs(1);
    while !WRITERS.lock().iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}
