//! One client that takes commands on standard input, for tests that mix versions.
//!
//! It is built against the release and against the working tree, so it uses only the release's
//! API. It exits at the end of its input.
//!
//! ```text
//! release-worker LABEL single|cluster|quorum|sentinel=PRIMARY URL…
//! ```
//!
//! A command is a line of words, and its answer is a line of JSON. A failure answers
//! `{"error": KIND, "message": TEXT}`. A LOCK is a name, or `ARRAY/COUNT/KEY` for a key in an array.
//!
//! | Command | Answer |
//! |---|---|
//! | `lock LOCK`, `read LOCK`, `write LOCK` | the fence, once the lock is held |
//! | `linger LOCK` | the same, for a mutex that lingers for 10 s |
//! | `try MS lock LOCK`, and the same for `read` and `write` | the fence, or `null` if busy for MS |
//! | `unlock LOCK`, `unlock-after MS LOCK` | `true` |
//! | `extend MS LOCK`, `await-loss LOCK` | `true` |
//! | `upgrade LOCK`, `downgrade LOCK` | the fence, or `null` if others read too |
//! | `detach LOCK` | the ticket |
//! | `resume LOCK TICKET` | the fence |
//! | `permits WEIGHT LIMIT NAME`, `available LIMIT NAME` | 0 once they are held; how many are free |
//! | `campaign VALUE NAME`, `leader NAME` | the term; `{value, term}` or `null` |
//! | `begin NAME` | the fence, or `null` if the job is done |
//! | `complete NAME`, `forget NAME` | `true`; whether there was a record |
//! | `owner ID` | `true`; later commands act as that named owner |
//! | `inspect NAME`, `list` | `{name, mode, holders, waiters}`, or an array of them |
//! | `force NAME` | the holders that were removed |
//! | `segment ARRAY/COUNT/KEY` | the key's segment |
//! | `remove ARRAY` | whether there was such an array |
//! | `contend TASKS ROUNDS STEP…` | every hold that the tasks had: see `contend.rs` |

mod contend;
mod held;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use redlatch::{Client, Holder, LockInfo, Owner, Result, Segmented, Waiter};
use serde_json::{Value, json};

use held::Held;

const REMEMBER: Duration = Duration::from_secs(600);

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [label, topology, urls @ ..] = &arguments[..] else { panic!("give LABEL TOPOLOGY URL…") };
    let builder = Client::builder().label(label);
    let client = match (topology.as_str(), topology.strip_prefix("sentinel=")) {
        ("single", _) => builder.connect(&urls[0]).await?,
        ("cluster", _) => builder.connect_cluster(urls).await?,
        ("quorum", _) => builder.connect_quorum(urls).await?,
        (_, Some(primary)) => builder.connect_sentinel(urls, primary).await?,
        _ => panic!("unknown topology {topology}"),
    };

    let mut worker = Worker { client, held: HashMap::new() };
    for line in io::stdin().lines().map_while(io::Result::ok) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let answer = worker.execute(&words).await.unwrap_or_else(
            |error| json!({ "error": format!("{:?}", error.kind()), "message": error.to_string() }),
        );
        println!("{answer}");
    }
    Ok(())
}

struct Worker {
    client: Client,
    /// The guards, by the word that named their lock.
    held: HashMap<String, Held>,
}

impl Worker {
    async fn execute(&mut self, words: &[&str]) -> Result<Value> {
        let client = self.client.clone();
        let done = |()| json!(true);
        Ok(match *words {
            [how @ ("lock" | "read" | "write" | "linger"), lock] => {
                self.keep(lock, Held::acquire(&client, how, lock).await?)
            }
            ["try", ms, how, lock] => Held::try_acquire(&client, how, lock, millis(ms))
                .await?
                .map_or(Value::Null, |held| self.keep(lock, held)),
            ["unlock", lock] => done(self.take(lock).unlock().await?),
            ["unlock-after", ms, lock] => {
                done(self.take(lock).into_mutex().unlock_after(millis(ms)).await?)
            }
            ["extend", ms, lock] => done(self.held[lock].extend(millis(ms)).await?),
            ["await-loss", lock] => {
                self.take(lock).lost().await;
                json!(true)
            }
            ["upgrade" | "downgrade", lock] => {
                let (held, converted) = self.take(lock).convert().await?;
                let fence = self.keep(lock, held);
                if converted { fence } else { Value::Null }
            }
            ["detach", lock] => json!(self.take(lock).into_mutex().detach().await?.to_string()),
            ["resume", lock, ticket] => {
                self.keep(lock, Held::Mutex(client.resume(&ticket.parse()?).await?))
            }
            ["permits", weight, limit, name] => {
                let permit =
                    client.semaphore(name, number(limit)).acquire_many(number(weight)).await?;
                self.keep(name, Held::Permit(permit))
            }
            ["available", limit, name] => {
                json!(client.semaphore(name, number(limit)).available_permits().await?)
            }
            ["campaign", value, name] => {
                self.keep(name, Held::Leader(client.election(name).campaign(value).await?))
            }
            ["leader", name] => {
                let leader = client.election(name).leader().await?;
                json!(leader.map(|it| json!({ "value": it.value, "term": it.term })))
            }
            ["begin", name] => {
                let run = client.once(name, REMEMBER).begin().await?;
                json!(run.map(|run| self.keep(name, Held::Job(run))))
            }
            ["complete", name] => {
                let Held::Job(run) = self.take(name) else { panic!("the job was not begun") };
                done(run.complete().await?)
            }
            ["forget", name] => json!(client.once(name, REMEMBER).forget().await?),
            ["owner", id] => {
                self.client = client.with_owner(&Owner::named(id));
                json!(true)
            }
            ["inspect", name] => describe(&client.inspect(name).await?),
            ["list"] => client.list().await?.iter().map(describe).collect(),
            ["force", name] => client.force_unlock(name).await?.iter().map(holder).collect(),
            ["segment", lock] => {
                let (array, key) = open_array(&client, lock).await?.expect("ARRAY/COUNT/KEY");
                json!(array.segment_of(key))
            }
            ["remove", array] => json!(client.remove_segmented(array).await?),
            ["contend", tasks, rounds, ref steps @ ..] => {
                contend::run(&client, number(tasks), number(rounds), steps).await?
            }
            _ => panic!("unknown command {words:?}"),
        })
    }

    /// Stores a guard, and gives its fence.
    fn keep(&mut self, lock: &str, held: Held) -> Value {
        let fence = json!(held.fence());
        self.held.insert(lock.to_owned(), held);
        fence
    }

    fn take(&mut self, lock: &str) -> Held {
        self.held.remove(lock).expect("this worker holds the lock")
    }
}

/// The array and the key that `lock` names, or `None` if it is a plain name.
async fn open_array<'a>(client: &Client, lock: &'a str) -> Result<Option<(Segmented, &'a str)>> {
    let [name, count, key] = lock.split('/').collect::<Vec<_>>()[..] else { return Ok(None) };
    Ok(Some((client.segmented(name, number(count)).await?, key)))
}

fn describe(lock: &LockInfo) -> Value {
    let waiter = |waiter: &Waiter| {
        let mode = format!("{:?}", waiter.mode);
        json!({ "label": waiter.label, "request_id": waiter.request_id, "mode": mode })
    };
    json!({
        "name": String::from_utf8_lossy(&lock.name),
        "mode": lock.mode.map(|mode| format!("{mode:?}")),
        "holders": lock.holders.iter().map(holder).collect::<Value>(),
        "waiters": lock.waiters.iter().map(waiter).collect::<Value>(),
    })
}

fn holder(holder: &Holder) -> Value {
    json!({ "label": holder.label, "request_id": holder.request_id, "foreign": holder.foreign })
}

fn number(word: &str) -> u32 {
    word.parse().expect("a number")
}

fn millis(word: &str) -> Duration {
    Duration::from_millis(number(word).into())
}
