//! Tells what redlatch sends by itself, at any moment, from the traffic that tests count.

/// What redlatch sends on an idle connection. The replies start with a map and with a text.
const HEARTBEATS: [&[u8]; 2] = [
    b"*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n*1\r\n$4\r\nPING\r\n",
    b"*2\r\n$4\r\nINFO\r\n$6\r\nmemory\r\n*2\r\n$4\r\nINFO\r\n$5\r\nstats\r\n",
];

/// The routine requests on one connection that await their replies.
#[derive(Debug, Default)]
pub(super) struct Routine {
    awaits_heartbeat: bool,
    awaits_look: bool,
}

impl Routine {
    pub(super) fn is_request(&mut self, chunk: &[u8]) -> bool {
        let (is_heartbeat, is_look) = (HEARTBEATS.contains(&chunk), is_look(chunk));
        self.awaits_heartbeat |= is_heartbeat;
        self.awaits_look |= is_look;
        is_heartbeat || is_look
    }

    /// `awaits_other` says whether a request that is not routine awaits its reply too.
    pub(super) fn is_reply(&mut self, chunk: &[u8], awaits_other: bool) -> bool {
        if matches!(chunk[0], b'%' | b'=') {
            std::mem::take(&mut self.awaits_heartbeat)
                && (!awaits_other || chunk.ends_with(b"+PONG\r\n") || chunk.ends_with(b"\r\n\r\n"))
        } else {
            chunk.starts_with(b"*3\r\n:")
                && std::mem::take(&mut self.awaits_look)
                && lines(chunk).count() == 4
        }
    }
}

/// A look at the record of the grace. A connection's first sends the script in full, and counts.
fn is_look(chunk: &[u8]) -> bool {
    chunk.starts_with(b"*9\r\n$7\r\nEVALSHA\r\n")
        && lines(chunk).count() == 1 + 2 * 9
        && lines(chunk).nth(8).is_some_and(|first_key| first_key.ends_with(b"}grace\r\n"))
}

fn lines(chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    chunk.split_inclusive(|&byte| byte == b'\n')
}
