//! A client's side of a server in memory: its backend, and the task that stands in for its
//! background thread.

use std::mem::take;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::state::{Peer, Reach, State};
use crate::backend::{Backend, Capabilities, EventSink, Health, RunOn, ServerReport};
use crate::background::BackgroundRuntime;
use crate::clock::Clock;
use crate::error::Result;
use crate::protocol::keys::{Key, Namespace};
use crate::protocol::reply::{Failure, Outcome};
use crate::protocol::request::Request;
use crate::sync::Mutex;

/// Names the server in messages and reports.
pub(super) const ADDRESS: &str = "in memory";

#[derive(Clone)]
pub(super) struct Connection {
    server: Arc<Mutex<State>>,
    client_id: String,
    names: Namespace,
}

impl Connection {
    pub(super) fn new(server: &Arc<Mutex<State>>, client_id: &str, names: &Namespace) -> Self {
        Self { server: server.clone(), client_id: client_id.to_owned(), names: names.clone() }
    }

    fn serve(&self, requests: &[Request]) -> Vec<Outcome> {
        let mut server = self.server.lock();
        // The task starts with a request, since a client may be made before its runtime, or
        // outlive it.
        if let Some(peer) = server.peer(&self.client_id)
            && peer.reach != Reach::Ended
            && peer.task.as_ref().is_none_or(JoinHandle::is_finished)
        {
            peer.task = self.start_task(peer);
        }
        if let Err(error) = server.check_reachable(&self.client_id) {
            return vec![Err(Failure::before_running(error.at(ADDRESS))); requests.len()];
        }

        // Kinds go in the order that a real client sends them in. The order of keys is fixed too,
        // since the driver's may follow a hash that differs from run to run.
        let mut sorted: Vec<_> = requests.iter().enumerate().collect();
        sorted.sort_by_key(|(_, request)| (request.op.kind(), &request.key));
        let mut outcomes = Vec::with_capacity(requests.len());
        for of_a_kind in sorted.chunk_by(|a, b| a.1.op.kind() == b.1.op.kind()) {
            for batch in of_a_kind.chunks(of_a_kind[0].1.op.kind().batch_size()) {
                let (places, batch): (Vec<_>, Vec<_>) =
                    batch.iter().map(|&(place, request)| (place, request.clone())).unzip();
                outcomes.extend(places.into_iter().zip(server.serve(&self.client_id, &batch)));
            }
        }
        outcomes.sort_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// If there is no runtime and the system has no thread to give, the next request tries again.
    fn start_task(&self, peer: &Peer) -> Option<JoinHandle<()>> {
        let (driver, has_notices) = (peer.driver.upgrade()?, peer.has_notices.clone());
        let (runtime, thread) = match Handle::try_current() {
            Ok(runtime) => (runtime, None),
            Err(_) => {
                let thread = BackgroundRuntime::start().ok()?;
                (thread.runtime().handle().clone(), Some(thread))
            }
        };
        let Self { server, client_id, .. } = self.clone();
        Some(runtime.spawn(async move {
            let _ends_with_the_task = thread;
            let deliver = async {
                loop {
                    let inbox = server.lock().peer(&client_id).map(|peer| take(&mut peer.inbox));
                    inbox.into_iter().flatten().for_each(|notice| driver.clone().notice(notice));
                    has_notices.notified().await;
                }
            };
            tokio::join!(biased; deliver, driver.keep_time());
        }))
    }

    fn check_reachable(&self) -> Result<()> {
        self.server.lock().check_reachable(&self.client_id).map_err(|error| error.at(ADDRESS))
    }
}

#[async_trait]
impl Backend for Connection {
    fn capabilities(&self) -> Capabilities {
        Capabilities { clock: Clock::Tokio, ..Capabilities::ONE_PRIMARY }
    }

    async fn call(&self, requests: &[Request], _: RunOn) -> Vec<Outcome> {
        self.serve(requests)
    }

    fn call_now(&self, requests: &[Request]) -> Option<Vec<Outcome>> {
        Some(self.serve(requests))
    }

    fn health(&self) -> Health {
        if self.check_reachable().is_ok() { Health::Up } else { Health::Down }
    }

    async fn scan(&self) -> Result<Vec<Key>> {
        self.check_reachable()?;
        Ok(self.server.lock().scan(&self.names))
    }

    async fn diagnose(&self) -> Result<Vec<ServerReport>> {
        let examined = self.check_reachable().map(|()| (Default::default(), true));
        Ok(vec![ServerReport::new(ADDRESS.to_owned(), examined)])
    }

    fn disconnect(&self) {
        self.server.lock().end_client(&self.client_id);
    }
}
