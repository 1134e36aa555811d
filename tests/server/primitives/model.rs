//! Random calls by five clients, checked after each against a model of a fair, weighted queue.

use std::collections::VecDeque;

use proptest::prelude::*;
use redlatch::{Attempt, Client, Leadership, OnceGuard, SemaphorePermit};
use testkit::{Server, eventually_async};
use tokio::task::JoinHandle;

use crate::rig::{builder, for_all, runtime};
use crate::support::{LONG, ms};

const ACTORS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Semaphore,
    Election,
    Once,
}

#[derive(Clone, Copy, Debug)]
struct Request {
    actor: usize,
    weight: u32,
    limit: u32,
}

/// What an actor does depends on its state. A waiter gives up. A holder releases, or with `other`
/// completes its job. An idle one waits, or with `other` only tries.
#[derive(Clone, Copy, Debug)]
enum Step {
    Act { request: Request, other: bool },
    ForceUnlock,
    Forget,
}

#[derive(Default)]
struct Model {
    holders: Vec<Request>,
    queue: VecDeque<Request>,
    is_done: bool,
}

impl Model {
    fn has_room(&self, request: &Request) -> bool {
        self.holders.iter().map(|it| it.weight).sum::<u32>() + request.weight <= request.limit
    }

    /// Serves the head of the queue, and returns the actors whose waits end.
    fn admit(&mut self) -> Vec<usize> {
        let mut served = Vec::new();
        while let Some(&head) = self.queue.front().filter(|it| self.is_done || self.has_room(it)) {
            self.queue.pop_front();
            self.holders.extend((!self.is_done).then_some(head));
            served.push(head.actor);
        }
        served
    }
}

enum Held {
    Permit(SemaphorePermit),
    Lead(Leadership),
    Job(OnceGuard),
}

/// `None` if the job is done, or if a try finds the name busy.
async fn acquire(
    subject: Subject,
    client: Client,
    name: String,
    it: Request,
    tries: bool,
) -> Option<Held> {
    let (semaphore, job) = (client.semaphore(&name, it.limit), client.once(&name, LONG));
    match (subject, tries) {
        (Subject::Semaphore, true) => {
            semaphore.try_acquire_many(it.weight).await.unwrap().map(Held::Permit)
        }
        (Subject::Semaphore, false) => {
            Some(Held::Permit(semaphore.acquire_many(it.weight).await.unwrap()))
        }
        (Subject::Election, _) => {
            Some(Held::Lead(client.election(&name).campaign(it.actor.to_string()).await.unwrap()))
        }
        (Subject::Once, true) => match job.try_begin().await.unwrap() {
            Attempt::Due(run) => Some(Held::Job(run)),
            _ => None,
        },
        (Subject::Once, false) => job.begin().await.unwrap().map(Held::Job),
    }
}

async fn check(subject: Subject, clients: &[Client], name: &str, steps: &[Step]) {
    let (mut model, mut last_fence) = (Model::default(), 0);
    let mut held: [Option<Held>; ACTORS] = Default::default();
    let mut waits: [Option<JoinHandle<Option<Held>>>; ACTORS] = Default::default();
    let observer = &clients[ACTORS];
    for &step in steps {
        match step {
            Step::Act { request: request @ Request { actor, .. }, other } => {
                let client = clients[actor].with_request_id(actor.to_string());
                let call = |tries| acquire(subject, client, name.to_owned(), request, tries);
                if let Some(wait) = waits[actor].take() {
                    wait.abort();
                    assert!(
                        wait.await.is_err_and(|it| it.is_cancelled()),
                        "a wait ended too early"
                    );
                    model.queue.retain(|it| it.actor != actor);
                } else if let Some(guard) = held[actor].take() {
                    model.holders.retain(|it| it.actor != actor);
                    model.is_done = other && subject == Subject::Once;
                    match guard {
                        Held::Permit(permit) => permit.unlock().await.unwrap(),
                        Held::Lead(leadership) => leadership.unlock().await.unwrap(),
                        Held::Job(run) if other => run.complete().await.unwrap(),
                        Held::Job(run) => run.unlock().await.unwrap(),
                    }
                } else if other && subject != Subject::Election {
                    let enters =
                        !model.is_done && model.queue.is_empty() && model.has_room(&request);
                    held[actor] = call(true).await;
                    assert_eq!(held[actor].is_some(), enters);
                    model.holders.extend(enters.then_some(request));
                } else {
                    waits[actor] = Some(tokio::spawn(call(false)));
                    model.queue.push_back(request);
                }
            }
            Step::ForceUnlock => {
                assert_eq!(observer.force_unlock(name).await.unwrap().len(), model.holders.len());
                model.holders.clear();
                held = Default::default();
            }
            Step::Forget => {
                let forgotten = observer.once(name, LONG).forget().await.unwrap();
                assert_eq!(forgotten, std::mem::take(&mut model.is_done));
            }
        }

        let mut leader = None;
        for actor in model.admit() {
            held[actor] = waits[actor].take().unwrap().await.unwrap();
            assert_eq!(held[actor].is_none(), model.is_done);
        }
        for (actor, guard) in held.iter().enumerate() {
            let fence = match guard {
                Some(Held::Lead(guard)) => leader.insert((actor.to_string(), guard.fence())).1,
                Some(Held::Job(guard)) => guard.fence(),
                _ => continue,
            };
            assert!(fence >= std::mem::replace(&mut last_fence, fence));
        }
        await_agreement(observer, name, &model).await;
        let shown = observer.election(name).leader().await.unwrap();
        assert_eq!(shown.map(|it| (it.value, it.term)), leader);
    }
    waits.iter().flatten().for_each(JoinHandle::abort);
}

async fn await_agreement(observer: &Client, name: &str, model: &Model) {
    let entry = |it: &Request| (Some(it.actor.to_string()), it.weight);
    let mut expected: Vec<_> = model.holders.iter().map(entry).collect();
    expected.sort();
    eventually_async("inspect agrees with the model", async || {
        let info = observer.inspect(name).await.unwrap();
        let mut holders: Vec<_> =
            info.holders.into_iter().map(|it| (it.request_id, it.weight)).collect();
        holders.sort();
        let waiters = info.waiters.into_iter().map(|it| (it.request_id, it.weight));
        holders == expected
            && waiters.eq(model.queue.iter().map(entry))
            && info.done.is_some() == model.is_done
    })
    .await;
}

fn agrees_with_the_model(subject: Subject) {
    let (server, runtime) = (Server::start(), runtime());
    let connect = |_| runtime.block_on(builder().connect(server.url())).unwrap();
    // The model has no turns, which matter only where the actors share a client.
    let backends =
        [(0..=ACTORS).map(connect).collect(), vec![builder().turn(ms(0)).in_process(); ACTORS + 1]];

    let (weights, limits) =
        if subject == Subject::Semaphore { (1..=3_u32, 3..=5_u32) } else { (1..=1, 1..=1) };
    let act = (0..ACTORS, weights, limits, prop::bool::weighted(0.3)).prop_map(
        |(actor, weight, limit, other)| Step::Act {
            request: Request { actor, weight, limit },
            other,
        },
    );
    let step = prop_oneof![16 => act, 1 => Just(Step::ForceUnlock), 2 => Just(Step::Forget)];
    let cases = std::cell::Cell::new(0);
    for_all(&runtime, 12, prop::collection::vec(step, 10..40), async |steps| {
        let name = format!("case {}", cases.replace(cases.get() + 1));
        for clients in &backends {
            check(subject, clients, &name, &steps).await;
        }
    });
}

#[test]
fn a_semaphore_agrees_with_the_model() {
    agrees_with_the_model(Subject::Semaphore);
}

#[test]
fn an_election_agrees_with_the_model() {
    agrees_with_the_model(Subject::Election);
}

#[test]
fn a_job_agrees_with_the_model() {
    agrees_with_the_model(Subject::Once);
}
