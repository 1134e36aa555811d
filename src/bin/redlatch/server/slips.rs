//! Slips that would silently give this host other locks than the rest of its fleet.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use crate::exit::Failure;

/// `matches` is what `command` made of this process's arguments.
pub fn refuse(command: Command, matches: &ArgMatches) -> Result<(), Failure> {
    if matches.value_source("prefix") == Some(ValueSource::EnvVariable) {
        matches.get_one::<String>("prefix").map_or(Ok(()), |prefix| check_prefix(prefix))?;
    }
    check_urls(command)
}

/// An unquoted list after `--url` would make its second URL the name of the lock, password and all.
/// It runs before clap, whose errors quote the words that it does not expect.
pub fn refuse_loose_url() -> Result<(), Failure> {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let words: Vec<_> = words.take_while(|word| word != "--").collect();
    let is_url = |word: &str| {
        word.split_once("://").is_some_and(|(scheme, _)| {
            ["redis", "rediss", "redis+unix", "valkey", "valkeys", "unix"].contains(&scheme)
        })
    };
    let follows_url = |it: &[String]| it[0] == "--url" || it[1].starts_with("--url=");
    if words.windows(3).any(|it| follows_url(it) && is_url(&it[2])) {
        return Err(Failure::usage(
            "--url takes one word: repeat it, or put quotes around the list",
        ));
    }
    Ok(())
}

/// A Compose or env file can change a variable unnoticed.
fn check_prefix(prefix: &str) -> Result<(), Failure> {
    let is_stray =
        |it: char| it.is_whitespace() || it.is_control() || "\"'‘’“”\u{feff}".contains(it);
    let bare = prefix.trim_matches(is_stray);
    let (slip, cure) = if bare.is_empty() {
        ("is empty", "unset it for the default prefix, or pass --prefix '' for none".to_owned())
    } else if bare != prefix {
        let cure = format!("write REDLATCH_PREFIX={bare}, or pass --prefix if they are meant");
        ("has quotes, white space or a carriage return around it", cure)
    } else {
        return Ok(());
    };
    Err(Failure::usage(format!(
        "REDLATCH_PREFIX {slip}, and hosts whose prefixes differ do not exclude each other: {cure}"
    )))
}

/// Clap lets a global flag after the subcommand replace those before it, and does not tell. So the
/// arguments are parsed again, with a `--url` of its own for each side.
fn check_urls(command: Command) -> Result<(), Failure> {
    let command = command.mut_arg("url", |url| url.global(false).env(None));
    let url = command.get_arguments().find(|flag| flag.get_id() == "url").cloned();
    let command = command.mut_subcommands(|subcommand| subcommand.args(url.clone()));
    let before = command.try_get_matches().map_err(Failure::usage)?;
    let urls = |side: &ArgMatches| {
        side.get_many::<String>("url").map(|urls| urls.cloned().collect::<Vec<_>>())
    };
    match (urls(&before), before.subcommand().and_then(|(_, after)| urls(after))) {
        (Some(before), Some(after)) if before != after => Err(Failure::usage(
            "--url is given both before and after the subcommand: put every --url on one side",
        )),
        _ => Ok(()),
    }
}
