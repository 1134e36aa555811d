//! Finds the keys under the client's prefix.

use std::sync::Arc;

use std::time::Instant;

use super::fault::Fault;
use super::node::Node;
use super::wire;
use crate::backend::RunOn;
use crate::protocol::keys::Key;

/// How many keys one SCAN looks at. The largest step takes a server some milliseconds.
const SMALLEST_STEP: u128 = 1_000;
const LARGEST_STEP: u128 = 10_000;

impl Node {
    /// The keys that may be locks. A step stalls the server's other clients, so steps are large
    /// only where round trips would otherwise take most of the time.
    pub(super) async fn scan(self: &Arc<Self>) -> Result<Vec<Key>, Fault> {
        let names = &self.shared.names;
        let pattern: Vec<u8> =
            names.prefix().iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect();
        let (mut keys, mut cursor, mut step) = (Vec::new(), 0, SMALLEST_STEP);
        loop {
            let connection = self.connection(RunOn::Background, None).await?;
            connection.require_primary().await?;
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(step as u64);
            let sent = Instant::now();
            let page = connection.send(scan.arg("TYPE").arg("string")).await?;
            if cursor == 0 {
                // A server looks at about one key in a microsecond.
                step = sent.elapsed().as_micros().clamp(SMALLEST_STEP, LARGEST_STEP);
            }
            let (next, found): (u64, Vec<Vec<u8>>) =
                redis::from_redis_value(page).map_err(|_| wire::unexpected())?;
            keys.extend(found.iter().filter_map(|key| names.recognise(key)));
            cursor = next;
            if cursor == 0 {
                return Ok(keys);
            }
        }
    }
}
