//! Reads a server's URL, and refuses one that would be misread.
//!
//! URLs are often copied from the settings of other clients, which have spellings of their own.
//! No error quotes the URL or a value in it, since any part may be a password.

mod options;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::access::Access;
use crate::error::{Error, ErrorKind, Result};
use crate::hint::{Hint, Setting};

const FORM: &str = "write it like redis://user:password@host:6379/0, rediss://host or \
                    redis+unix:///path, with special characters in a password percent-encoded";

pub(super) fn parse(text: &str, access: &Access) -> Result<ConnectionInfo> {
    let text = text.trim();
    let Some(url) = redis::parse_redis_url(text) else {
        return Err(malformed(text));
    };
    if matches!(url.scheme(), "rediss" | "valkeys") && cfg!(not(feature = "tls")) {
        let message = "a rediss:// URL needs redlatch's `tls` feature";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (query, fragment) = (url.query().unwrap_or_default(), url.fragment().unwrap_or_default());
    // A bare `?` or `#` in a password ends the address early, so its start would be the host.
    let first_name = query.split('=').next().unwrap_or_default();
    if first_name.contains('@') || fragment.contains('@') {
        return Err(bad_url("it has an `@` after its host"));
    }
    let has_second_url = |part: &str| part.contains("redis://") || part.contains("rediss://");
    if url.host_str().is_some_and(|host| host.contains([',', ';', '=', '&']))
        || [url.path(), query, fragment].into_iter().any(has_second_url)
    {
        return Err(connection_string(text).unwrap_or_else(several_servers));
    }

    let info = url.clone().into_connection_info().map_err(|error| {
        let cause = error.to_string();
        bad_url(cause.split(" - ").next().unwrap_or(""))
    })?;
    let applied = options::Applied { info: &info, access };
    let is_unix = matches!(info.addr(), ConnectionAddr::Unix(_));
    if let Some(password) = url.password().filter(|_| is_unix) {
        applied.check("password", password)?;
    }
    let mut pairs = url.clone();
    for pair in query.split('&').chain(fragment.split('&')) {
        // Other clients also separate options with these, but a socket's password may have them.
        let is_whole = is_unix && (pair.starts_with("pass=") || pair.starts_with("user="));
        let pieces = pair.split(|it| !is_whole && matches!(it, ';' | ',' | '?'));
        for (index, piece) in pieces.enumerate() {
            pairs.set_query(Some(piece));
            for (name, value) in pairs.query_pairs() {
                match piece.contains('=') {
                    true => applied.check(&name, &value)?,
                    false if index == 0 => applied.check(&name, "true")?,
                    false => {}
                }
            }
        }
    }
    Ok(info)
}

fn bad_url(cause: &str) -> Error {
    Error::invalid(format_args!("bad URL: {cause}")).with_hint(Hint::plain(FORM))
}

fn several_servers() -> Error {
    Error::invalid("a URL names one server, and its options follow a `?`").with_hint(Hint::naming(
        "for several servers, give one URL for each, with {}, {} or {}",
        &[Setting::Cluster, Setting::Sentinel, Setting::Quorum],
    ))
}

fn malformed(text: &str) -> Error {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let hosts = rest.rsplit('@').next().unwrap_or_default();
    if text.starts_with(['"', '\'']) {
        Error::invalid("the URL has quotes around it").with_hint(Hint::plain("remove them"))
    } else if let Some(error) = connection_string(text) {
        error
    } else if scheme.to_lowercase().contains("sentinel") {
        Error::invalid("a URL cannot name sentinels").with_hint(Hint::naming(
            "use {} with the primary's name, and one redis:// URL for each sentinel",
            &[Setting::Sentinel],
        ))
    } else if scheme.is_empty() {
        bad_url("it has no scheme")
    } else if hosts.contains([',', ';']) {
        several_servers()
    } else {
        bad_url("its scheme, host or port cannot be read")
    }
}

/// Explains `host:6380,password=…,ssl=True`, which is how .NET's client and cloud consoles write
/// one server.
fn connection_string(text: &str) -> Option<Error> {
    let text = text.to_ascii_lowercase();
    let bare = text.strip_prefix("redis://").or(text.strip_prefix("rediss://")).unwrap_or(&text);
    let mut pieces = bare.split([',', ';']).map(str::trim);
    let (address, options) = (pieces.next()?, pieces.collect::<Vec<_>>());
    // Anything else may be the start of a password.
    let (host, port) = address.split_once(':').unwrap_or((address, "0"));
    let is_address = host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it))
        && port.parse::<u16>().is_ok();
    let names = || options.iter().filter_map(|option| Some(option.split_once('=')?.0.trim()));
    let is_known = |name| matches!(name, "password" | "ssl" | "abortconnect" | "user");
    if !is_address || !options.first()?.contains('=') || !names().any(is_known) {
        return None;
    }
    let is_tls = text.starts_with("rediss://") || options.contains(&"ssl=true");
    let scheme = if is_tls { "rediss" } else { "redis" };
    let has = |wanted| names().any(|name| name == wanted);
    let (user, database) = (
        if has("user") { "USER" } else { "" },
        if has("defaultdatabase") { "/DATABASE" } else { "" },
    );
    let hint = if has("password") {
        format!(
            "write {scheme}://{user}:PASSWORD@{address}{database}, with the password percent-encoded"
        )
    } else {
        format!("write {scheme}://{address}{database}")
    };
    let cause = "this is another client's connection string for one server, and not a URL";
    Some(Error::invalid(cause).with_hint(Hint::plain(hint)))
}
