//! One scale set, from its making to its deletion: hold its session, store its news, acknowledge.

use std::{sync::Arc, time::Duration};

use tartfleet_core::{Source, WantedSet, backoff};
use tartfleet_github::{Client, Message, Session, Statistics};
use tartfleet_model::{Job, JobState, ScaleSetId, ScaleSetName, ScaleSetNews};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{controller::Shared, leader::Leader};

const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How often to look whether the fleet has changed, or an unwanted set has drained.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Keeps a server that has no news, and says so at once, from being polled in a spin.
const MIN_POLL: Duration = Duration::from_millis(100);

/// Returns when the set has been deleted, or on `stop`, which leaves it in place.
pub async fn listen(
    shared: &Shared,
    leader: &Leader,
    name: &ScaleSetName,
    stop: &CancellationToken,
) {
    let source = Source::ScaleSet(name.clone());
    let mut listener = Listener { shared, leader, name, source, connection: None, failures: 0 };
    while let Some(plan) = listener.plan().filter(|_| !stop.is_cancelled()) {
        if let Err(error) = listener.carry_out(&plan, stop).await {
            leader.source_failed(&listener.source, format!("{error:#}"));
            listener.failures += 1;
            let wait =
                backoff(listener.failures, MAX_BACKOFF).mul_f32(0.25 + fastrand::f32() * 0.75);
            stop.run_until_cancelled(sleep(wait)).await;
        }
    }
    listener.let_go().await;
}

#[derive(PartialEq)]
struct Plan {
    wanted: WantedSet,
    delete: bool,
}

struct Listener<'a> {
    shared: &'a Shared,
    leader: &'a Leader,
    name: &'a ScaleSetName,
    source: Source,
    connection: Option<Connection>,
    failures: u32,
}

struct Connection {
    session: Session,
    /// What the set was asked to be when the session was opened.
    opened_for: WantedSet,
    /// The highest message id so far; `None` before the first.
    newest: Option<u64>,
}

impl Listener<'_> {
    fn plan(&self) -> Option<Plan> {
        plan_for(self.leader, self.name)
    }

    /// Returns when the plan changes.
    async fn carry_out(&mut self, plan: &Plan, stop: &CancellationToken) -> anyhow::Result<()> {
        // The wish for a set, or to be rid of it, is durable before GitHub hears of it.
        self.leader.stored().await?;
        let client = self.shared.github.get(&plan.wanted.github);
        if plan.delete {
            self.let_go().await;
            // Only a set that we made or have held is ours to delete.
            if let Some(id) = self.leader.read(|cluster| cluster.scale_set(self.name)?.id) {
                client.delete_set(id).await?;
                info!(set = %self.name, "deleted the scale set");
            }
            return Ok(self
                .leader
                .commit(|cluster, now| cluster.scale_set_deleted(self.name, now))
                .await?);
        }

        // Never cancelled, as a session whose id we did not get would block the set for a while.
        self.connect(&client, &plan.wanted).await?;
        let (leader, name) = (self.leader, self.name);
        let replanned = async {
            while plan_for(leader, name).as_ref() == Some(plan) {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            result = self.follow(plan.wanted.capacity) => result,
            _ = stop.run_until_cancelled(replanned) => Ok(()),
        }
    }

    /// Ends with a session whose statistics are fresh.
    async fn connect(&mut self, client: &Arc<Client>, wanted: &WantedSet) -> anyhow::Result<()> {
        let outdated =
            |it: &WantedSet| (&it.github, &it.labels) != (&wanted.github, &wanted.labels);
        if self.connection.as_ref().is_some_and(|connection| outdated(&connection.opened_for)) {
            self.let_go().await;
        }
        if let Some(connection) = &mut self.connection {
            match connection.session.refresh().await {
                Err(error) if Session::is_gone(&error) => self.connection = None,
                refreshed => return Ok(refreshed?),
            }
        }

        // The session may be gone because another leader has closed it.
        self.leader.still_leads()?;
        // By name each time, as GitHub can lose a set, and its successor has another id.
        let (set, made) = client.ensure_set(self.name, &wanted.labels).await?;
        self.leader.commit(|cluster, _| cluster.set_found(self.name, set.id, made)).await?;
        let session = self.open(client, set.id).await?;
        let id = session.id().clone();
        // Until it has its labels it counts as outdated, so a failure here leads back here.
        let opened_for = WantedSet { labels: set.labels(), ..wanted.clone() };
        let connection = self.connection.insert(Connection { session, opened_for, newest: None });
        self.leader.commit(|cluster, _| cluster.session_opened(self.name, set.id, id)).await?;

        // Not before, as a set whose session we cannot win is someone else's.
        if set.labels() != wanted.labels
            && client.relabel_set(set.id, self.name, &wanted.labels).await?.labels()
                != wanted.labels
        {
            warn!(set = %self.name, "GitHub did not keep all its labels; `tartfleet doctor` says more");
        }
        connection.opened_for = wanted.clone();
        info!(set = %self.name, "listening for jobs");
        Ok(())
    }

    async fn open(&self, client: &Arc<Client>, set: ScaleSetId) -> anyhow::Result<Session> {
        let open = || client.clone().open_session(set, &self.shared.advertised);
        let conflict = |error: &tartfleet_github::Error| error.status() == Some(409);
        let earlier = self.leader.read(|cluster| cluster.scale_set(self.name)?.session.clone());
        let opened = match (open().await, earlier) {
            (Err(error), Some(earlier)) if conflict(&error) => {
                client.close_session(set, &earlier).await?;
                open().await
            }
            (opened, _) => opened,
        };
        opened.map_err(|error| match error {
            error if conflict(&error) => anyhow::anyhow!(
                "another session holds it; an abandoned one ends in about 90 s, \
                 and otherwise some other listener has a set of this name"
            ),
            error => error.into(),
        })
    }

    async fn let_go(&mut self) {
        if let Some(connection) = self.connection.take()
            && let Err(error) = connection.session.close().await
        {
            warn!(set = %self.name, %error, "cannot close the session");
        }
    }

    async fn follow(&mut self, capacity: u32) -> anyhow::Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        let store = async |news| {
            self.leader
                .commit(|cluster, now| {
                    cluster.scale_set_news(self.name, news, now);
                    cluster.source_answered(&self.source, now);
                })
                .await
        };
        loop {
            // Opening and refreshing give statistics that no lost or stale message can have spoiled.
            let statistics = connection.session.statistics();
            store(news(statistics, Vec::new())).await?;
            if capacity > 0 && statistics.is_some_and(|it| it.available() > 0) {
                let offered = connection.session.offered().await?;
                connection.session.acquire(&offered).await?;
            }

            let mut refresh_at = Instant::now() + self.shared.sweep_interval;
            while Instant::now() < refresh_at {
                let asked = Instant::now();
                let message = connection.session.poll(capacity).await?;
                self.leader.still_leads()?;
                self.failures = 0;
                let Some(Message { id, statistics, offered, jobs }) = message else {
                    self.leader.update(|cluster, now| cluster.source_answered(&self.source, now));
                    sleep_until(asked + MIN_POLL).await;
                    continue;
                };
                // A session's first message may have been meant for the one before.
                let maybe_stale = connection.newest.is_none_or(|newest| id <= newest);
                if statistics.is_none() || maybe_stale {
                    refresh_at = asked;
                }
                connection.newest = connection.newest.max(Some(id));
                if capacity > 0 {
                    connection.session.acquire(&offered).await?;
                }
                store(news(statistics, jobs)).await?;
                connection.session.acknowledge(id).await?;
            }
            connection.session.refresh().await?;
        }
    }
}

fn plan_for(leader: &Leader, name: &ScaleSetName) -> Option<Plan> {
    leader.read(|cluster| {
        Some(Plan {
            wanted: cluster.scale_set(name)?.wanted.clone(),
            delete: cluster.is_drained(name),
        })
    })
}

/// Statistics have been known to show 0 beside freshly assigned jobs, and no further message would
/// come to correct that. So they count for at least those, until the next statistics.
fn news(statistics: Option<Statistics>, jobs: Vec<Job>) -> ScaleSetNews {
    let is_over =
        |job: &Job| jobs.iter().any(|it| it.id == job.id && it.state == JobState::Completed);
    let fresh = jobs.iter().filter(|job| job.state == JobState::Queued && !is_over(job)).count();
    let assigned =
        statistics.map(|it| if it.assigned() == 0 { fresh as u32 } else { it.assigned() });
    ScaleSetNews { assigned, running: statistics.and_then(Statistics::running), jobs }
}
