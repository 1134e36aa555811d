//! `check`: is this server fit to keep locks, and if not, what mends it?

use redlatch::{Client, Error, ErrorKind, ServerReport};

use crate::exit::{self, Outcome};
use crate::server::Server;
use crate::text;

/// The commands that a client and its scripts run. Whole categories would also grant FLUSHALL.
const COMMANDS: &str = "+eval +evalsha +get +mget +set +setrange +del +exists +pttl +pexpire +pexpireat \
    +zadd +zrem +zrange +zscore +zcard +zremrangebyscore +hget +hset +hdel +time +@pubsub +ping \
    +select +info +wait +scan +asking +cluster|slots";

enum Verdict {
    Fine,
    /// Locks work, with a caveat that this advice removes.
    Warning(String),
    /// The exit status, and the advice.
    Failed(u8, String),
}

struct Finding {
    topic: &'static str,
    seen: String,
    verdict: Verdict,
}

impl Finding {
    fn new(topic: &'static str, seen: impl Into<String>, verdict: Verdict) -> Self {
        let seen = seen.into();
        Self { topic, seen, verdict }
    }
}

pub async fn execute(server: &Server) -> Outcome {
    // A lazy client lets each server's fault be a finding of its own.
    let client = server.connect_with(Client::builder().lazy()).await?;
    let mut findings = Vec::new();
    match client.diagnose().await {
        Ok(reports) => findings.extend(reports.iter().flat_map(|report| examine(report, server))),
        Err(error) => findings.push(fault("connection", &error, server)),
    }
    if findings.iter().any(|finding| matches!(finding.verdict, Verdict::Fine)) {
        findings.push(match take_a_lock(&client).await {
            Ok(()) => Finding::new("locking", "took, renewed and released a lock", Verdict::Fine),
            Err(error) => fault("locking", &error, server),
        });
    }

    let mut rows = Vec::new();
    let mut worst = 0;
    for Finding { topic, seen, verdict } in findings {
        let (word, status, advice) = match verdict {
            Verdict::Fine => ("ok", 0, None),
            Verdict::Warning(advice) => ("warn", 0, Some(advice)),
            Verdict::Failed(status, advice) => ("FAIL", status, Some(advice)),
        };
        worst = worst.max(status);
        rows.push(format!("{word}\t{topic}\t{}", text::printable(seen)));
        rows.extend(advice.map(|advice| format!("\t\tfix: {}", text::printable(advice))));
    }
    text::print(&text::table(&rows)?)?;
    Ok(worst)
}

/// The only sure test of an ACL is to use it.
async fn take_a_lock(client: &Client) -> Result<(), Error> {
    let name = format!("redlatch-check:{}", uuid::Uuid::new_v4());
    if let Some(guard) = client.mutex(name).try_lock().await? {
        guard.extend(std::time::Duration::from_secs(31)).await?;
        guard.unlock().await?;
    }
    Ok(())
}

fn examine(report: &ServerReport, server: &Server) -> Vec<Finding> {
    match &report.error {
        Some(error) => vec![fault("connection", error, server)],
        None => vec![
            Finding::new("connection", &report.address, Verdict::Fine),
            channels(report, &server.prefix),
            eviction(report),
            replication(report.replicas, server.min_replicas),
        ],
    }
}

fn fault(topic: &'static str, error: &Error, server: &Server) -> Finding {
    let prefix = &server.prefix;
    let advice = match error.kind() {
        ErrorKind::Refused => format!(
            "check the password and free memory, and grant: ACL SETUSER <user> ~{prefix}* \
             &{prefix}* {COMMANDS}"
        ),
        ErrorKind::NotReplicated => "bring the replicas back, or lower --min-replicas".to_owned(),
        _ => "check that the server runs, and the address, topology flag, firewall and TLS \
              settings"
            .to_owned(),
    };
    Finding::new(topic, error.to_string(), Verdict::Failed(exit::for_error(error), advice))
}

fn channels(report: &ServerReport, prefix: &str) -> Finding {
    if report.can_notify {
        return Finding::new("channels", "waiters are woken by message", Verdict::Fine);
    }
    let advice = format!("ACL SETUSER <user> &{prefix}* +@pubsub");
    Finding::new("channels", "denied by the ACL, so waiters poll", Verdict::Warning(advice))
}

fn eviction(report: &ServerReport) -> Finding {
    match &report.eviction_policy {
        None => unknown("eviction"),
        Some(policy) if report.may_evict => {
            let advice =
                "CONFIG SET maxmemory-policy noeviction, or keep locks on their own server";
            let verdict = Verdict::Failed(exit::UNFIT, advice.to_owned());
            Finding::new("eviction", format!("{policy} can evict a held lock"), verdict)
        }
        Some(policy) => Finding::new("eviction", format!("{policy}: locks stay"), Verdict::Fine),
    }
}

fn replication(replicas: Option<u32>, required: u32) -> Finding {
    let Some(replicas) = replicas else {
        return unknown("replication");
    };
    let verdict = if replicas < required {
        Verdict::Failed(exit::UNFIT, "add replicas, or lower --min-replicas".to_owned())
    } else if replicas > 0 && required == 0 {
        let advice = "a failover can lose a lock: check fences, and consider --min-replicas 1";
        Verdict::Warning(advice.to_owned())
    } else {
        Verdict::Fine
    };
    let seen = format!("replicas: {replicas} connected, {required} must confirm a grant");
    Finding::new("replication", seen, verdict)
}

fn unknown(topic: &'static str) -> Finding {
    let verdict = Verdict::Warning("ACL SETUSER <user> +info".to_owned());
    Finding::new(topic, "unknown, since the ACL denies INFO", verdict)
}
