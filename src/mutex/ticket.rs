//! A hold on its way to another request or process.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::handle::client::ClientInner;
use crate::handle::guard::RawGuard;
use crate::handle::options::{Access, HandleOptions};
use crate::limits::check_lease;
use crate::protocol::fence::server_fence;
use crate::protocol::keys::Key;
use crate::protocol::request::{Grant, Mode, Op, Transfer};
use crate::protocol::token::HolderToken;

const VERSION: &str = "rl1.";

/// Above the length of a ticket with the longest name, prefix, label and request id.
const MAX_TEXT_BYTES: usize = 10_000;

/// A detached hold, from [`MutexGuard::detach`](crate::MutexGuard::detach). It is good once, for
/// [`Client::resume`](crate::Client::resume) or [`Client::release`](crate::Client::release). Until
/// then, [`Client::renew`](crate::Client::renew) keeps it alive.
///
/// Its text is safe in a URL, a header or JSON. Whoever has it can take the hold, so keep it out
/// of logs.
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_process();
/// let text = client.mutex("seat:7").lock().await?.detach().await?.to_string();
/// // Later, perhaps in another process:
/// client.resume(&text.parse()?).await?.unlock().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Ticket {
    pub(super) key: Box<[u8]>,
    pub(super) token: HolderToken,
    pub(super) fence: i64,
}

impl Ticket {
    pub(crate) async fn resume(&self, options: &HandleOptions) -> Result<RawGuard> {
        let key = self.key(&options.client)?;
        let (acquisition, since) = options.begin(&key, Access::Write, |lock, spec, cx| {
            lock.resume(self.grant(), self.fence, spec, cx)
        })?;
        let guard = acquisition.granted(Mode::Write, since).await?;
        guard.ok_or_else(|| Error::lost().about(&key))
    }

    pub(crate) async fn renew(&self, client: &ClientInner, lease: Duration) -> Result<()> {
        let key = self.key(client)?;
        check_lease("a lease", lease).map_err(|error| error.about(&key))?;
        let (grant, to, purpose) = (self.grant(), self.token.clone(), Transfer::Renew);
        let op = Op::Transfer { grant, to, lease, purpose, has_details: false };
        client.request(&key, op)?.reply().await.map(drop)
    }

    pub(crate) async fn release(&self, client: &ClientInner) -> Result<()> {
        let op = Op::ReleaseTicket { token: self.token.clone() };
        client.request(&self.key(client)?, op)?.reply().await.map(drop)
    }

    pub(crate) fn key(&self, client: &ClientInner) -> Result<Key> {
        let key = client.names.recognise(&self.key);
        key.ok_or_else(|| Error::invalid("the ticket is for a client with another prefix"))
    }

    fn grant(&self) -> Grant {
        Grant { token: self.token.clone(), fence: server_fence(self.fence), mode: Mode::Write }
    }

    /// Reads fence (8 bytes), token length (2), token, key and checksum (8), all big-endian.
    fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD
            .decode(text.strip_prefix(VERSION).filter(|text| text.len() <= MAX_TEXT_BYTES)?)
            .ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        let (fence, rest) = body.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (token, key) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let ticket = Self {
            key: key.into(),
            token: HolderToken::new(str::from_utf8(token).ok()?),
            fence: i64::from_be_bytes(*fence),
        };
        (xxh3_64(body) == u64::from_be_bytes(*checksum)
            && ticket.fence > 0
            && server_fence(ticket.fence) > 0)
            .then_some(ticket)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let token = self.token.as_str().as_bytes();
        let mut bytes =
            [&self.fence.to_be_bytes()[..], &(token.len() as u16).to_be_bytes(), token, &self.key]
                .concat();
        bytes.extend(xxh3_64(&bytes).to_be_bytes());
        write!(f, "{VERSION}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    /// Ignores white space around the text, and gives [`Invalid`](crate::ErrorKind::Invalid) for
    /// any other change.
    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text.trim())
            .ok_or_else(|| Error::invalid("this is no ticket, or it was cut short or changed"))
    }
}

/// Leaves out what would let a reader use it.
impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("key", &String::from_utf8_lossy(&self.key))
            .field("fence", &self.fence)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_that_of_format_1() {
        let ticket = Ticket {
            key: (*b"lock:seat:7").into(),
            token: HolderToken::new("ab-1\thost:1\treq"),
            fence: 1 << 60,
        };
        let text = "rl1.EAAAAAAAAAAAD2FiLTEJaG9zdDoxCXJlcWxvY2s6c2VhdDo3tK3cZqhly5A";
        assert_eq!(ticket.to_string(), text);
        assert_eq!(text.parse::<Ticket>().unwrap(), ticket);
    }
}
