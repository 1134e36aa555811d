//! Reads a server's URL, and refuses one that would be misread.
//!
//! URLs are often copied from the settings of other clients, which have spellings of their own.
//! No error quotes the URL or a value in it, since any part may be a password.

mod options;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::access::Access;
use crate::error::{Error, ErrorKind, Result};

const FORM: &str = "the URL must be like redis://user:password@host:6379/0, rediss://host or \
                    redis+unix:///path, with special characters in a password percent-encoded";

const ONE_SERVER: &str = "a URL names one server, and its options follow a `?`: give several \
                          URLs to `connect_cluster`, `connect_sentinel` or `connect_quorum`";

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
        return Err(Error::invalid(FORM));
    }
    let has_second_url = |part: &str| part.contains("redis://") || part.contains("rediss://");
    if url.host_str().is_some_and(|host| host.contains([',', ';', '=', '&']))
        || [url.path(), query, fragment].into_iter().any(has_second_url)
    {
        return Err(Error::invalid(ONE_SERVER));
    }

    let info = url.clone().into_connection_info().map_err(|error| {
        let cause = error.to_string();
        Error::invalid(format_args!("bad URL: {}: {FORM}", cause.split(" - ").next().unwrap_or("")))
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

fn malformed(text: &str) -> Error {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let hosts = rest.rsplit('@').next().unwrap_or_default();
    if scheme.to_lowercase().contains("sentinel") {
        Error::invalid(
            "give `connect_sentinel` one redis:// URL for each sentinel, and the primary's name",
        )
    } else if hosts.contains([',', ';']) {
        Error::invalid(format_args!("{FORM}; {ONE_SERVER}"))
    } else {
        Error::invalid(FORM)
    }
}
