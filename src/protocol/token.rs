//! Tokens, which tell one acquisition from every other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// What the server stores for a holder or a waiter:
/// `<client id>-<serial><flags>\t<label>[\t<request id>]`.
///
/// It is used for one acquisition and never again, which is what makes late requests harmless.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct HolderToken(Arc<str>);

/// What a token tells the scripts about its acquisition. See `lua/lib/hold.lua`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flags {
    /// The shortest time limit among the tasks that it is for.
    pub wait: Option<WaitClass>,
    pub lingers: bool,
    pub permits: Option<Permits>,
}

/// A time limit in milliseconds, rounded down to a second times a power of two, so that a waiter
/// seldom needs a new token for a shorter one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaitClass(u16);

impl WaitClass {
    /// No turn is shortened for a wait of this many milliseconds.
    const PATIENT: u16 = 32_000;

    pub(crate) fn of(wait: Duration) -> Option<Self> {
        let millis = u16::try_from(wait.as_millis()).ok().filter(|&it| it < Self::PATIENT)?;
        (1..16).map(|halvings| Self::PATIENT >> halvings).find(|&class| class <= millis).map(Self)
    }

    /// Whether it is under a second, and so can afford no lost request.
    pub(crate) fn is_hurried(self) -> bool {
        self.0 < 1000
    }
}

/// What a semaphore's request asks for, and the limit that it is judged by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Permits {
    pub weight: u32,
    pub limit: u32,
}

impl HolderToken {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn label(&self) -> &str {
        self.0.split('\t').nth(1).unwrap_or_default()
    }

    pub(crate) fn request_id(&self) -> Option<&str> {
        Some(self.0.split_once('\t')?.1.split_once('\t')?.1)
    }

    /// Its number within its client, or 0 if the text has none.
    pub(crate) fn serial(&self) -> u64 {
        let digits = self.0.bytes().skip_while(|&byte| byte != b'-').skip(1);
        digits.take_while(u8::is_ascii_digit).fold(0, |serial: u64, digit| {
            serial.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'))
        })
    }

    /// How many permits it takes. A lock's token counts as one.
    pub(crate) fn weight(&self) -> u32 {
        let weight = || self.0.split('\t').next()?.split(['*', '/']).nth(1)?.parse().ok();
        weight().unwrap_or(1)
    }
}

/// Leaves the token out: whoever knows it can release the lock.
impl fmt::Debug for HolderToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HolderToken").field(&self.label()).field(&self.serial()).finish()
    }
}

/// Makes one client's tokens.
#[derive(Clone, Debug)]
pub(crate) struct Tokens {
    client_id: String,
    label: String,
}

impl Tokens {
    pub(crate) fn new(label: &str) -> Self {
        Self::with_id(uuid::Uuid::new_v4().as_u128(), label)
    }

    /// No other client that shares a lock may ever have the same `id`.
    pub(crate) fn with_id(id: u128, label: &str) -> Self {
        Self { client_id: format!("{id:032x}"), label: label.to_owned() }
    }

    pub(crate) fn client_id(&self) -> &str {
        &self.client_id
    }

    pub(crate) fn is_own(&self, token: &HolderToken) -> bool {
        token.as_str().starts_with(&self.client_id)
    }

    pub(crate) fn make(&self, serial: u64, flags: Flags, request_id: Option<&str>) -> HolderToken {
        let [mut digits, mut wait_digits] = [itoa::Buffer::new(); 2];
        let permits = flags.permits.map(|Permits { weight, limit }| format!("*{weight}/{limit}"));
        let parts = [
            self.client_id.as_str(),
            "-",
            digits.format(serial),
            if flags.wait.is_some_and(WaitClass::is_hurried) { "h" } else { "p" },
            if flags.lingers { "l" } else { "" },
            permits.as_deref().unwrap_or_default(),
            if flags.wait.is_some() { "~" } else { "" },
            flags.wait.map_or("", |wait| wait_digits.format(wait.0)),
            "\t",
            &self.label,
            if request_id.is_some() { "\t" } else { "" },
            request_id.unwrap_or_default(),
        ];
        HolderToken::new(&parts.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_gives_back_what_it_was_made_from() {
        let permits = Some(Permits { weight: 3, limit: 8 });
        let flags =
            Flags { wait: WaitClass::of(Duration::from_millis(999)), lingers: false, permits };
        let token = Tokens::with_id(0xab, "host*2/5").make(41, flags, Some("a\tb"));
        assert_eq!(token.as_str(), format!("{:032x}-41h*3/8~500\thost*2/5\ta\tb", 0xab));
        assert_eq!((token.serial(), token.weight()), (41, 3));
        assert_eq!((token.label(), token.request_id()), ("host*2/5", Some("a\tb")));
        assert_eq!(HolderToken::new("ab-1\thost*2/5").weight(), 1);
    }
}
