//! `check`: is this server fit to keep locks, and if not, what mends it?

use std::time::{Duration, Instant};

use redlatch::{Client, Error, ErrorKind, ServerReport, Setting};

use crate::exit::{self, Outcome};
use crate::server::Server;
use crate::{duration, text};

/// The commands that a client and its scripts run. Whole categories would also grant FLUSHALL.
const COMMANDS: &str = "+eval +evalsha +get +mget +set +setrange +del +exists +pttl +pexpire +pexpireat \
    +zadd +zrem +zrange +zscore +zcard +zremrangebyscore +hget +hset +hdel +time +@pubsub +ping \
    +select +info +wait +scan +asking +cluster|slots";

/// A hand-over that takes longer than this has failed.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(10);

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
    let is_reached = findings.iter().any(|finding| matches!(finding.verdict, Verdict::Fine));
    // A lock would only be refused, for the cause that is already reported.
    let bars_locks = |it: &Finding| {
        matches!((it.topic, &it.verdict), ("eviction" | "recovery", Verdict::Failed(..)))
    };
    if is_reached && !findings.iter().any(bars_locks) {
        let name = format!("redlatch-check:{}", uuid::Uuid::new_v4());
        match take_a_lock(&client, &name).await {
            Ok(()) => {
                let seen = "took, renewed and released a lock";
                findings.push(Finding::new("locking", seen, Verdict::Fine));
                let rival = server.connect_with(Client::builder().lazy()).await?;
                let tried = hand_over(&client, &rival, &name).await;
                findings.push(tried.unwrap_or_else(|error| fault("hand-over", &error, server)));
            }
            Err(error) => findings.push(fault("locking", &error, server)),
        }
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
    exit::print(&text::table(&rows)?)?;
    Ok(worst)
}

/// The only sure test of an ACL is to use it.
async fn take_a_lock(client: &Client, name: &str) -> Result<(), Error> {
    let guard = client.mutex(name).try_lock_for(HAND_OVER_LIMIT).await?;
    if let Some(guard) = guard {
        guard.extend(Duration::from_secs(31)).await?;
        guard.unlock().await?;
    }
    Ok(())
}

/// Has one client read while another waits to write, which uses every kind of key that a lock has.
async fn hand_over(first: &Client, second: &Client, name: &str) -> Result<Finding, Error> {
    let unfit = |seen: &str| {
        let advice = "do not keep locks here: every connection must reach one and the same \
                      primary, which runs scripts as Redis 6.2 does";
        Finding::new("hand-over", seen, Verdict::Failed(exit::UNFIT, advice.to_owned()))
    };
    let Some(reader) = first.rwlock(name).try_read_for(HAND_OVER_LIMIT).await? else {
        return Ok(unfit("a lock that was released stayed taken"));
    };
    let lock = second.rwlock(name);
    let mut writer = std::pin::pin!(lock.try_write_for(HAND_OVER_LIMIT));
    let is_queued = async {
        while first.inspect(name).await?.waiters.is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok::<_, Error>(())
    };
    tokio::select! {
        queued = is_queued => queued?,
        early = &mut writer => return Ok(match early? {
            Some(_) => unfit("a second client took a lock that was held"),
            None => unfit("a second client never appeared in the lock's queue"),
        }),
    }

    let (last_fence, released) = (reader.fence(), Instant::now());
    let (unlocked, writer) = tokio::join!(reader.unlock(), writer);
    unlocked?;
    let Some(writer) = writer? else {
        return Ok(unfit("a released lock did not reach the client that waited for it"));
    };
    let (fence, took) = (writer.fence(), released.elapsed());
    writer.unlock().await?;
    if fence <= last_fence {
        return Ok(unfit("the second holder's fence was not above the first's"));
    }
    let seen = format!("a second client waited, and had the lock {took:.1?} after its release");
    Ok(Finding::new("hand-over", seen, Verdict::Fine))
}

fn examine(report: &ServerReport, server: &Server) -> Vec<Finding> {
    match &report.error {
        Some(error) => vec![fault("connection", error, server)],
        None => [
            Some(Finding::new("connection", &report.address, Verdict::Fine)),
            Some(channels(report, &server.prefix)),
            Some(eviction(report, server.allow_eviction)),
            Some(recovery(report.grace_left, server.recovery_grace)),
            report.append_only.map(persistence),
            Some(replication(report, server.min_replicas)),
        ]
        .into_iter()
        .flatten()
        .collect(),
    }
}

fn fault(topic: &'static str, error: &Error, server: &Server) -> Finding {
    let prefix = &server.prefix;
    let rule = format!("grant: ACL SETUSER <user> ~{prefix}* &{prefix}* {COMMANDS}");
    let advice = match (error.hint(), error.kind()) {
        (Some(hint), _) if hint.settings() == [Setting::Acl] => rule,
        (Some(hint), _) => text::hint(hint),
        (None, ErrorKind::Unavailable) => {
            "check that the server runs and is ready, and the address and any firewall".to_owned()
        }
        (None, ErrorKind::Recovering) => "check again then".to_owned(),
        (None, _) => "see the server's log, or its provider's limits".to_owned(),
    };
    Finding::new(topic, error.problem(), Verdict::Failed(exit::for_error(error), advice))
}

fn channels(report: &ServerReport, prefix: &str) -> Finding {
    if report.can_notify {
        return Finding::new("channels", "waiters are woken by message", Verdict::Fine);
    }
    let advice = format!("if an ACL is the cause: ACL SETUSER <user> &{prefix}* +@pubsub");
    let seen = "a script's message is denied or does not arrive, so waiters poll";
    Finding::new("channels", seen, Verdict::Warning(advice))
}

fn eviction(report: &ServerReport, is_allowed: bool) -> Finding {
    match &report.eviction_policy {
        None => unknown("eviction", report, "maxmemory_policy"),
        Some(policy) if report.may_evict => {
            let advice = "add memory, keep locks on their own server, or choose the policy \
                          noeviction in the service's settings or with CONFIG SET maxmemory-policy \
                          noeviction";
            let (state, verdict) = match (is_allowed, report.is_nearly_full) {
                (true, _) => ("--allow-eviction accepts that", Verdict::Fine),
                (false, false) => {
                    ("none is granted once memory is 90 % full", Verdict::Warning(advice.into()))
                }
                (false, true) => (
                    "memory is nearly full, so none is granted",
                    Verdict::Failed(exit::UNFIT, advice.into()),
                ),
            };
            Finding::new(
                "eviction",
                format!("{policy} can evict a held lock, and {state}"),
                verdict,
            )
        }
        Some(policy) => Finding::new("eviction", format!("{policy}: locks stay"), Verdict::Fine),
    }
}

fn recovery(left: Option<Duration>, grace: Duration) -> Finding {
    let (seen, verdict) = match left {
        // The trial lock can wait a short one out.
        Some(left) if left < HAND_OVER_LIMIT / 2 => (text::grace(left), Verdict::Fine),
        Some(left) => {
            (text::grace(left), Verdict::Failed(exit::UNAVAILABLE, "check again then".into()))
        }
        None if grace.is_zero() => (
            "with no grace, a restart or failover can give a lock two holders".to_owned(),
            Verdict::Warning("leave out --recovery-grace and REDLATCH_RECOVERY_GRACE".into()),
        ),
        None => {
            let grace = duration::format(grace);
            (
                format!("no grace is running; holders get {grace} to reclaim after a restart"),
                Verdict::Fine,
            )
        }
    };
    Finding::new("recovery", seen, verdict)
}

/// Snapshots do not count: a lock is usually younger than the last one.
fn persistence(append_only: bool) -> Finding {
    if append_only {
        return Finding::new("persistence", "an append-only file is kept", Verdict::Fine);
    }
    let advice = "if you use them, turn that file on in the service's settings or with \
                  CONFIG SET appendonly yes";
    let seen = "no append-only file, so a restart forgets tickets, --hold-at-least and older records of --once";
    Finding::new("persistence", seen, Verdict::Warning(advice.to_owned()))
}

fn replication(report: &ServerReport, required: u32) -> Finding {
    let Some(replicas) = report.replicas else {
        return unknown("replication", report, "connected_slaves");
    };
    let verdict = if replicas < required {
        Verdict::Failed(exit::UNFIT, "add replicas, or lower --min-replicas".to_owned())
    } else if replicas > 0 && required == 0 {
        let advice = "a client that is cut off together with an old primary can be a second holder: \
                      check fences, and consider --min-replicas 1";
        Verdict::Warning(advice.to_owned())
    } else {
        Verdict::Fine
    };
    let seen = format!("replicas: {replicas} connected, {required} must confirm a grant");
    Finding::new("replication", seen, verdict)
}

/// For a topic whose `field` of INFO could not be read.
fn unknown(topic: &'static str, report: &ServerReport, field: &str) -> Finding {
    let by_hand = format!("look up the {topic} settings where the server is managed");
    let (cause, advice) = match &report.info_error {
        Some(error) if error.hint().is_some_and(|hint| hint.settings() == [Setting::Acl]) => {
            ("the ACL denies INFO".to_owned(), "ACL SETUSER <user> +info".to_owned())
        }
        Some(error) => (format!("INFO failed: {}", error.problem()), by_hand),
        None => (format!("INFO has no {field}"), by_hand),
    };
    Finding::new(topic, format!("unknown, since {cause}"), Verdict::Warning(advice))
}
