//! Looks at a primary's record of its grace, on each new connection and then again and again.
//!
//! A new connection may lead to a server that has just lost data, so until it has looked, it carries
//! no request that could be granted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cause::Cause;
use super::connection::Connection;
use super::fault::Fault;
use super::node::Node;
use super::wire::{self, Verdicts};
use crate::backend::look_schedule::{
    DueLook, LOOK_INTERVAL, LookSchedule, RETRY_INTERVAL, Situation,
};
use crate::clock::Clock;
use crate::error::Error;
use crate::protocol::grace::{DEFAULT_GRACE, Gate, Stake};
use crate::protocol::reply::Reply;
use crate::sync::Mutex;
use crate::telemetry::Event;

/// When a node was last looked at.
#[derive(Clone)]
pub(super) struct Schedule(Arc<Mutex<LookSchedule>>);

impl Default for Schedule {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LookSchedule::new(Instant::now()))))
    }
}

impl Node {
    /// How a request on `connection` learns whether the server may grant.
    pub(super) fn gate(&self, connection: &Connection, is_sharded: bool) -> Gate {
        if self.shared.grace.is_zero() {
            Gate::Open
        } else if !self.has_looked_on(connection) {
            Gate::Closed(0)
        } else if is_sharded {
            self.grace.lock().ends().map_or(Gate::Open, Gate::Closed)
        } else {
            Gate::Record(self.shared.grace)
        }
    }

    pub(super) fn grace_left(&self) -> Option<Duration> {
        self.grace.lock().left(Clock::System.now())
    }

    pub(super) fn has_changed_since(&self, then: Instant) -> bool {
        *self.changed_at.lock() >= Some(then)
    }

    pub(super) fn has_looked_on(&self, connection: &Connection) -> bool {
        self.shared.grace.is_zero() || connection.handshake.look.has_succeeded()
    }

    /// Starts a connection's first look, unless that is under way or done.
    pub(super) fn start_first_look(self: &Arc<Self>, connection: &Arc<Connection>) {
        if !self.has_looked_on(connection) {
            let (node, this) = (self.clone(), connection.clone());
            let look = async move { node.look(&this, true).await.map_err(Fault::before_sending) };
            connection.handshake.look.start(&self.shared, look);
        }
    }

    pub(super) async fn first_look(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
    ) -> Result<(), Fault> {
        self.start_first_look(connection);
        connection.handshake.look.result().await.unwrap_or(Ok(()))
    }

    /// Adds to replies what their script could not know: whether there is a grace.
    pub(super) async fn add_grace_to(
        self: &Arc<Self>,
        verdicts: &mut Verdicts,
        connection: &Arc<Connection>,
    ) {
        for verdict in verdicts {
            if let Ok(Reply::Recovering(_) | Reply::Seen(_)) = verdict {
                let looked = self.first_look(connection).await;
                match (&mut *verdict, looked, self.grace_left()) {
                    (Ok(Reply::Seen(snapshot)), _, left) => snapshot.grace_left = left,
                    (_, Err(fault), _) => *verdict = Err(fault.after_sending()),
                    (_, Ok(()), None) => *verdict = Ok(Reply::NotHeld),
                    (_, Ok(()), Some(_)) => {}
                }
            }
        }
    }

    /// Waits until the background connection has looked, or has failed to.
    pub(super) async fn await_first_look(self: &Arc<Self>) {
        if let Ok(connection) = self.background.get(None).await {
            let _ = self.first_look(&connection).await;
        }
    }

    /// Waits for the end of a grace that has no more left than one of the default length.
    pub(super) async fn outwait_grace(self: &Arc<Self>) {
        let limit = Instant::now() + DEFAULT_GRACE + LOOK_INTERVAL;
        while let Some(left) = self.grace_left().filter(|left| Instant::now() + *left < limit) {
            tokio::time::sleep(left).await;
            if self.look_again(false, None).await.is_err() {
                return;
            }
        }
    }

    /// Starts the look that is due, if one is, and returns when to call this again. `report` gets
    /// the failure of a look, or `None` while one is overdue.
    pub(super) fn look_if_due(
        self: &Arc<Self>,
        looks: &Schedule,
        report: impl Fn(&Self, Option<Fault>) + Send + 'static,
    ) -> Duration {
        if self.own_slot().is_none() {
            return RETRY_INTERVAL;
        }
        let (stake, grace_left) = (self.shared.stake(), self.grace_left());
        let patience = LOOK_INTERVAL.max(self.round_trip().unwrap_or_default() * 4);
        let is_connected = self.background.current().is_some_and(|it| it.is_open());
        let owes_look = self.grace.lock().owes_look();
        let situation = Situation { stake, grace_left, owes_look, is_connected, patience };
        let (due, pause) = looks.0.lock().poll(situation, Instant::now());
        if let Some(DueLook { identifies, is_overdue }) = due {
            let (node, stale_after) = (self.clone(), (stake > Stake::None).then_some(patience));
            let looks = looks.clone();
            self.shared.background.spawn(async move {
                if is_overdue {
                    report(&node, None);
                }
                match node.look_again(identifies, stale_after).await {
                    Ok(()) => looks.0.lock().answered(),
                    Err(fault) => report(&node, Some(fault)),
                }
            });
        }
        pause
    }

    async fn look_again(
        self: &Arc<Self>,
        identifies: bool,
        stale_after: Option<Duration>,
    ) -> Result<(), Fault> {
        let connection = self.background.get(stale_after).await?;
        match self.has_looked_on(&connection) {
            true => self.look(&connection, identifies).await,
            false => self.first_look(&connection).await,
        }
    }

    async fn look(&self, connection: &Connection, identifies: bool) -> Result<(), Fault> {
        let unplaced = Error::unavailable("the cluster's layout does not show this primary yet");
        let mut fault = Fault { cause: Cause::Migrating, ..Fault::unsent(unplaced) };
        // While the record's slot moves away, the slot that is to have it next stands in.
        let record_slots = self.slots.lock().for_record.clone();
        for slot in record_slots {
            match self.look_in(slot, connection, identifies).await {
                Err(moving @ Fault { cause: Cause::Redirect { asking: true, .. }, .. }) => {
                    fault.failure = moving.failure;
                }
                // It says nothing of where a lock's own slot is.
                Err(moved @ Fault { cause: Cause::Redirect { .. }, .. }) => {
                    return Err(Fault { failure: moved.failure, ..fault });
                }
                looked => return looked,
            }
        }
        Err(fault)
    }

    async fn look_in(
        &self,
        slot: u16,
        connection: &Connection,
        identifies: bool,
    ) -> Result<(), Fault> {
        let (shared, stake) = (&self.shared, self.shared.stake());
        let look = self.grace.lock().look(identifies, stake);
        let call = |in_full| wire::look_call(&shared.names, slot, look, in_full);
        let sent = Clock::System.now();
        let reply = match connection.send(&call(!self.has_looked_on(connection))).await {
            Err(Fault { cause: Cause::NoScript, .. }) => connection.send(&call(true)).await?,
            reply => reply?,
        };
        let received = Clock::System.now();
        connection.require_primary().await?;
        // Locked until the locks' states know, so that no other look lets a request by meanwhile.
        let mut changed_at = self.changed_at.lock();
        let finding = self.grace.lock().observe(wire::sighting(reply)?, (sent, received), stake);
        if let Some(left) = self.grace_left().filter(|_| finding.has_begun) {
            shared.reporter.report(Event::GraceBegan { server: self.address.clone(), left });
        }
        if let Some(events) = shared.events.upgrade().filter(|_| finding.may_have_forgotten) {
            let slots = self.slots.lock().clone();
            events.server_changed(&|key| slots.have(key));
            *changed_at = Some(Clock::System.now());
        }
        Ok(())
    }
}
