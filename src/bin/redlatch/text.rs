//! Text to and from people.

use std::io::{self, Write};
use std::time::Duration;

use redlatch::Holder;

use crate::exit::Outcome;

/// Reads `30s`, `5m` or `1h 30m`, and a bare number as seconds, as flock(1) does.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.ok_or_else(|| "give seconds, as in 0.5, or units, as in 250ms, 30s or 5m".to_owned())
}

/// Writes a duration to the second, or to the millisecond if it is shorter.
pub fn duration(exact: Duration) -> String {
    let rounded = match exact.as_secs() {
        0 => Duration::from_millis(exact.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded).to_string()
}

/// Escapes what a terminal would act on: names and labels are written by other programs.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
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

/// Writes to standard output, without the panic of `print!` on a closed pipe.
pub fn print(text: &str) -> Outcome {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()?;
    Ok(0)
}

/// Writes a line to standard error, if that still works.
pub fn say(message: &str) {
    let line = format!("redlatch: {}\n", printable(message));
    let _ = io::stderr().write_all(line.as_bytes());
}
