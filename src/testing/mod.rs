//! A server in memory, for tests of lost leases, outages and several clients. It needs the feature
//! `testing`, and no Redis.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> redlatch::Result<()> {
//! let server = redlatch::testing::Server::new();
//! let (first, second) = (server.client(), server.client());
//! let leader = first.election("scheduler").campaign("first").await?;
//!
//! server.cut(&first);
//! let standby = second.election("scheduler").campaign("second").await?; // 30 s of paused time
//! assert!(!leader.is_held());
//! assert!(standby.fence() > leader.fence());
//! # Ok(()) }
//! ```

mod connection;
mod state;

use std::fmt;
use std::sync::Arc;

use connection::{ADDRESS, Connection};
use state::{Reach, State};

use crate::backend::EventSink;
use crate::client::{Client, ClientBuilder};
use crate::driver::Driver;
use crate::error::Result;
use crate::protocol::command::{self, Command};
use crate::protocol::value::Value;
use crate::sync::Mutex;
use crate::telemetry::Event;

/// One primary in memory, which runs the same Lua scripts as a real server.
///
/// Its clients are real ones, with their leases, renewals, queues and retries. A request takes no
/// time, and one that cannot reach the server fails at once. Clones are the same server, and it
/// runs for as long as it has a clone or a client.
///
/// # Time
///
/// The server and its clients follow tokio's clock, so the runtime needs time enabled. Under
/// `start_paused`, a test runs the same way each time, with the same fences.
///
/// - `tokio::time::sleep` lets time pass. Renewals go on, and a guard stays held.
/// - `tokio::time::advance` jumps over the renewals, as if every client's process had been
///   frozen. A jump past the end of a lease loses its guard.
///
/// Each client renews from a task on the runtime that first uses it, and stops renewing while that
/// runtime is blocked. A client that is used with no runtime gets a thread instead, so
/// [`blocking`](crate::blocking) works, in real time only: `server.client().into()`.
#[derive(Clone, Default)]
pub struct Server {
    state: Arc<Mutex<State>>,
}

impl Server {
    /// An empty server that is running, with no grace to wait for.
    pub fn new() -> Self {
        Self::default()
    }

    /// A new client, which stands for a process of its own. It has the default options, and the
    /// label `client-1`, `client-2` and so on.
    pub fn client(&self) -> Client {
        let number = self.state.lock().next_client_number();
        self.connect(number, &Client::builder().label(format!("client-{number}")))
    }

    /// A new client with these options. Those for logging in, TLS and replicas have no effect, and
    /// a bad one is reported by the first call that can fail.
    pub fn client_with(&self, builder: ClientBuilder) -> Client {
        let number = self.state.lock().next_client_number();
        self.connect(number, &builder)
    }

    /// Runs a command with no lock, to set up a test's data or to read it back. This works during
    /// an outage too.
    ///
    /// The server has the common commands on strings, hashes and lists, here and for a guard's
    /// [`execute`](crate::MutexGuard::execute).
    ///
    /// # Errors
    ///
    /// Those of a command in `execute`, and [`Unsupported`](crate::ErrorKind::Unsupported) for one
    /// that this server lacks.
    pub fn execute(&self, command: Command) -> Result<Value> {
        let checked = command::collect([command], |_| Ok(()))?;
        self.state.lock().run(&checked[0]).map_err(|error| checked[0].blame(0, &error))
    }

    /// Begins an outage for every client. The server keeps its data, and leases go on running out.
    pub fn stop(&self) {
        self.set_running(false);
    }

    /// Ends an outage. Clients that are cut off or killed stay so.
    pub fn start(&self) {
        self.set_running(true);
    }

    /// Starts the server anew with no data, whether it was running or stopped.
    ///
    /// A [grace](ClientBuilder::recovery_grace) begins, and every client that can reach the server
    /// reclaims its holds at once. One that is [cut off](Self::cut) for the whole grace loses them.
    pub fn restart(&self) {
        self.set_running(false);
        self.state.lock().restart();
        self.set_running(true);
    }

    /// Takes every lock and record away with no grace, as an eviction would. Fences keep rising, and
    /// the data of commands stays.
    ///
    /// A holder finds out at its next renewal. Until then, another client can hold its lock too.
    pub fn wipe(&self) {
        self.state.lock().wipe();
    }

    /// Cuts the network between the server and one client, with all its clones and handles.
    ///
    /// Its calls give [`Unavailable`](crate::ErrorKind::Unavailable), messages to it are lost, and
    /// its guards are lost when their leases end. The server still takes it for alive, so its place
    /// in a queue can delay others by some seconds.
    ///
    /// # Panics
    ///
    /// If this server did not make `client`.
    #[track_caller]
    pub fn cut(&self, client: &Client) {
        self.set_reach(client, Reach::Cut);
    }

    /// Undoes [`cut`](Self::cut).
    ///
    /// # Panics
    ///
    /// If this server did not make `client`.
    #[track_caller]
    pub fn heal(&self, client: &Client) {
        self.set_reach(client, Reach::Connected);
    }

    /// Ends a client for good, as if its process had died. It releases nothing, so its locks last
    /// until their leases end, and the server skips its places in queues.
    ///
    /// Its guards are lost at once with [`Shutdown`](crate::Loss::Shutdown), and its calls give
    /// [`Closed`](crate::ErrorKind::Closed), so that the tasks that stood for the process stop.
    ///
    /// # Panics
    ///
    /// If this server did not make `client`.
    #[track_caller]
    pub fn kill(&self, client: &Client) {
        self.set_reach(client, Reach::Ended);
        driver(client).close();
        driver(client).stop();
    }

    fn connect(&self, number: u64, builder: &ClientBuilder) -> Client {
        let mut id = String::new();
        let client = builder.in_memory(number.into(), |client_id, names| {
            id = client_id.to_owned();
            Arc::new(Connection::new(&self.state, client_id, names))
        });
        self.state.lock().add_client(
            id,
            &client.options.client.names,
            builder.grace,
            driver(&client),
        );
        client
    }

    fn set_running(&self, is_running: bool) {
        let affected = self.state.lock().set_running(is_running);
        affected.into_iter().for_each(EventSink::missed_notices);
        self.let_all_look();
    }

    fn let_all_look(&self) {
        let findings = self.state.lock().let_all_look();
        for (driver, finding, left) in findings {
            if let Some(left) = left.filter(|_| finding.has_begun) {
                driver.reporter().report(Event::GraceBegan { server: ADDRESS.to_owned(), left });
            }
            if finding.may_have_forgotten {
                driver.server_changed(&|_| true);
            }
        }
    }

    #[track_caller]
    fn set_reach(&self, client: &Client, reach: Reach) {
        let has_changed = self.state.lock().set_reach(driver(client), reach);
        if has_changed.expect("the client was not made by this `testing::Server`") {
            driver(client).clone().missed_notices();
            self.let_all_look();
        }
    }
}

fn driver(client: &Client) -> &Arc<Driver> {
    &client.options.client.driver
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
