//! The warning about a server that may evict locks.

use std::io;
use std::sync::Once;

use parking_lot::Mutex;
use redlatch::Client;
use testkit::{Server, eventually};

use crate::support::*;

/// The warnings of the whole process, since a client logs from its own thread.
static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.lock().push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Uses a server through two reconnections. Returns the warnings about eviction that name it,
/// and what `diagnose` says.
async fn observe(max_memory: &str, policy: &str) -> (Vec<String>, bool) {
    static CAPTURE: Once = Once::new();
    CAPTURE.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::WARN)
            .with_writer(|| LogWriter)
            .init();
    });
    let server =
        Server::builder().args(["--maxmemory", max_memory, "--maxmemory-policy", policy]).start();
    // An earlier test's server may have had the same port.
    let earlier = LOG.lock().len();

    let client = Client::connect(server.url()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    for _ in 0..2 {
        eventually("a connection is closed", || {
            server.cmd::<u32>(&["CLIENT", "KILL", "TYPE", "normal"]) > 0
        });
        guard.extend(LONG_LEASE).await.unwrap();
    }
    let report = client.diagnose().await.unwrap().remove(0);
    assert_eq!(report.eviction_policy.as_deref(), Some(policy));

    let is_ours = |line: &&String| line.contains(&server.address()) && line.contains("evict");
    (LOG.lock()[earlier..].iter().filter(is_ours).cloned().collect(), report.may_evict)
}

#[tokio::test]
async fn a_policy_that_can_remove_locks_gets_one_warning() {
    // A memory limit can be set at any time, so the policy alone counts.
    for (max_memory, policy) in [("64mb", "volatile-lru"), ("0", "allkeys-random")] {
        let (warnings, may_evict) = observe(max_memory, policy).await;
        assert!(may_evict);
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0].contains(policy), "{warnings:?}");
    }
}

#[tokio::test]
async fn a_server_that_never_evicts_gets_none() {
    assert_eq!(observe("64mb", "noeviction").await, (vec![], false));
}
