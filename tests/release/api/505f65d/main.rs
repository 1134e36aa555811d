//! A program written against release 505f65d, which uses each part of its API.
//!
//! It must compile and run unchanged with every later version, so a failure is mended in the
//! library, not here. Its argument is the URL of a server that has none of its locks.

mod blocking_calls;
mod clients;
mod coordination;
mod locks;
#[cfg(feature = "testing")]
mod testing;
mod traits;

use std::time::Duration;

const LONG: Duration = Duration::from_secs(30);
const SHORT: Duration = Duration::from_millis(5);

/// A name with no trait but the one that the calls require, so that a stricter bound fails.
struct Name(&'static str);

impl AsRef<[u8]> for Name {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// The same, for calls that take text.
struct Text<'a>(&'a str);

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        self.0
    }
}

impl From<Text<'_>> for String {
    fn from(text: Text<'_>) -> Self {
        text.0.to_owned()
    }
}

/// Runs a future, which must be `Send`.
fn wait<T>(future: impl Future<Output = T> + Send) -> T {
    redlatch::blocking::block_on(future)
}

/// Runs a future that must also borrow nothing, as `tokio::spawn` requires.
fn wait_owned<T>(future: impl Future<Output = T> + Send + 'static) -> T {
    wait(future)
}

fn main() -> redlatch::Result<()> {
    let url = std::env::args().nth(1).expect("the argument is a server's URL");
    traits::constants();
    #[cfg(feature = "testing")]
    testing::all()?;
    clients::build(&url)?;
    for client in [wait(redlatch::Client::connect(Text(&url)))?, redlatch::Client::in_process()] {
        locks::all(&client)?;
        coordination::with_async(&client)?;
        coordination::with_blocking(&client.clone().into())?;
        clients::inspect(&client)?;
        clients::shut_down(&client)?;
    }
    blocking_calls::all(&redlatch::blocking::Client::connect(Text(&url))?)?;
    blocking_calls::all(&redlatch::blocking::Client::in_process())
}
