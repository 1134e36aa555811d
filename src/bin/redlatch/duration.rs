//! Durations, as people type and read them.

use std::ops::RangeInclusive;
use std::time::Duration;

pub const DAY: Duration = Duration::from_hours(24);

/// Within these limits no sum of terms overflows, on which `humantime` can panic.
const MOST_DIGITS: usize = 10;
const MOST_BYTES: usize = 100;

/// Reads `30s`, `5m` or `1h 30m`, and a bare number as seconds, as flock(1) does. Refuses a unit
/// that is surely a slip.
pub fn parse(text: &str) -> Result<Duration, String> {
    const FORM: &str = "give seconds, as in 0.5, or units, as in 250ms, 30s or 5m";
    let text = text.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        let cause = if seconds > 0.0 { "the limit is 2^64 seconds" } else { FORM };
        return Duration::try_from_secs_f64(seconds).map_err(|_| cause.to_owned());
    }
    // `humantime` skips spaces within a number.
    let packed: String = text.split_whitespace().collect();
    let mut numbers = packed.split(|character: char| !character.is_ascii_digit());
    if text.len() > MOST_BYTES || numbers.any(|number| number.len() > MOST_DIGITS) {
        return Err(format!(
            "the limit is {MOST_DIGITS} digits before a unit, and {MOST_BYTES} characters in all"
        ));
    }
    let duration = humantime::parse_duration(text).map_err(|_| FORM)?;
    for unit in text.split(|character: char| !character.is_alphabetic()) {
        let (meaning, likely, long) = match unit {
            "M" => ("months", "m", "months"),
            "ns" => ("nanoseconds", "ms", "nsec"),
            _ => continue,
        };
        let spelled = |spelling| text.replace(unit, spelling);
        return Err(format!(
            "{unit} means {meaning}; write {}, or {} if that is meant",
            spelled(likely),
            spelled(long)
        ));
    }
    Ok(duration)
}

/// The same, with the library's limits, which it would only check once the tool has connected.
pub fn parse_within(text: &str, limits: RangeInclusive<Duration>) -> Result<Duration, String> {
    let duration = parse(text)?;
    if limits.contains(&duration) {
        Ok(duration)
    } else if duration < *limits.start() {
        Err(format!("the least is {}", format(*limits.start())))
    } else {
        Err(format!("the limit is {} days", limits.end().as_secs() / DAY.as_secs()))
    }
}

/// The same, for a lease or a maximum hold.
pub fn parse_lease(text: &str) -> Result<Duration, String> {
    parse_within(text, Duration::from_millis(50)..=30 * DAY)
}

/// The same, for a short time that other Redis clients take in milliseconds.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse().is_ok_and(|number: u64| number >= 500) {
        return Err(format!(
            "a bare number is seconds; write {text}ms, or {text}s if that is meant"
        ));
    }
    parse(text)
}

/// Writes a duration to the second, or to the millisecond if it is shorter.
pub fn format(exact: Duration) -> String {
    let rounded = match exact.as_secs() {
        0 => Duration::from_millis(exact.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded).to_string()
}
