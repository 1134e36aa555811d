//! One contender's turn at one workload.

use std::sync::Arc;
use std::time::Duration;

use testkit::Server;
use tokio::runtime::Builder;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level, dispatcher};

use crate::Result;
use crate::clients::Client;
use crate::contenders::{Contender, Setting};
use crate::race::{self, Tally};
use crate::recipe;
use crate::stage::Stage;
use crate::workloads::Workload;

/// Opens connections and loads scripts before the clock starts.
pub const WARM_UP: Duration = Duration::from_millis(30);

#[derive(Clone)]
pub struct Round {
    pub window: Duration,
    pub tasks: Vec<Tally>,
    /// The periodic writer, who is no part of throughput or evenness.
    pub writer: Option<Tally>,
    pub commands: u64,
    pub server_cpu: Duration,
}

impl Round {
    /// Warms up, and then counts what the servers do for one call of `race`.
    pub fn measure(
        workload: &Workload,
        servers: &[&Server],
        mut race: impl FnMut(&Workload) -> Result<Vec<Tally>>,
    ) -> Result<Self> {
        race(&workload.lasting(WARM_UP))?;
        servers.iter().for_each(|server| server.reset_stats());
        let cpu = || servers.iter().map(|server| server.cpu()).sum::<Duration>();
        let cpu_before = cpu();
        let mut tasks = race(workload)?;
        let server_cpu = cpu() - cpu_before;
        let counts = servers.iter().flat_map(|server| server.command_counts());
        let is_own = |command: &str| command == "info" || command.starts_with("config");
        let commands = counts.filter(|(command, _)| !is_own(command)).map(|(_, n)| n).sum();
        let writer = workload.write_every.and_then(|_| tasks.pop());
        Ok(Self { window: workload.window, tasks, writer, commands, server_cpu })
    }
}

pub fn play(workload: &Workload, contender: Contender, stage: &Stage) -> Result<Round> {
    if contender != Contender::With(Setting::Logged) {
        return play_under(None, workload, contender, stage);
    }
    let log = Arc::new(tempfile::tempfile()?);
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG);
    let subscriber = Dispatch::new(subscriber.with_writer(log.clone()).finish());
    let round = play_under(Some(subscriber), workload, contender, stage)?;
    assert!(log.metadata()?.len() > 0, "nothing was logged");
    // tracing finds out that its last subscriber is gone only when another one is made.
    drop(Dispatch::new(NoSubscriber::new()));
    Ok(round)
}

fn play_under(
    subscriber: Option<Dispatch>,
    workload: &Workload,
    contender: Contender,
    stage: &Stage,
) -> Result<Round> {
    let servers = stage.primaries(contender.topology());
    let urls: Vec<_> = servers.iter().map(|server| server.url()).collect();
    let subscribe = move || subscriber.as_ref().map(dispatcher::set_default);
    let _subscribed = subscribe();
    // A runtime of its own leaves no task behind to slow the next contender.
    let runtime = Builder::new_multi_thread()
        .enable_all()
        .on_thread_start(move || std::mem::forget(subscribe()))
        .build()?;
    let _inside = runtime.enter();
    let local = Arc::default();
    let connect = async || {
        Ok((Client::connect(contender, &urls, &local).await?, recipe::connect(&urls[0]).await?))
    };
    let clients =
        (0..workload.clients()).map(|_| runtime.block_on(connect())).collect::<Result<Vec<_>>>()?;
    Round::measure(workload, &servers, |workload| runtime.block_on(race::run(workload, &clients)))
}
