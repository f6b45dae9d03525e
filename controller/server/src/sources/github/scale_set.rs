//! Manages one scale set from its creation to its deletion. The listener holds the set's session,
//! and stores each message before it acknowledges it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Context as _;
use tartfleet_core::{Feed, WantedSet, backoff};
use tartfleet_github::{Client, FoundSet, Message, Session, Statistics};
use tartfleet_model::base::Label;
use tartfleet_model::github::{ScaleSetId, ScaleSetName, ScaleSetUpdate};
use tartfleet_model::job::{Job, JobState};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{GitHubSource, feeds};
use crate::leader::Leader;

const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How often to look whether the fleet has changed, or an unwanted set has drained.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Prevents a busy loop against a server that answers at once that it has no message.
const MIN_POLL: Duration = Duration::from_millis(100);

/// Returns when the set has been deleted, or on `stop`, which leaves it in place.
pub async fn listen(
    service: &GitHubSource,
    leader: &Leader,
    name: &ScaleSetName,
    stop: &CancellationToken,
) {
    let feed = Feed::ScaleSet(name.clone());
    let mut listener = Listener { service, leader, name, feed, connection: None, failures: 0 };
    while let Some(plan) = listener.plan().filter(|_| !stop.is_cancelled()) {
        if let Err(error) = listener.carry_out(&plan, stop).await {
            feeds::failed(leader, &listener.feed, format!("{error:#}"));
            listener.failures += 1;
            let wait =
                backoff(listener.failures, MAX_BACKOFF).mul_f32(0.25 + fastrand::f32() * 0.75);
            stop.run_until_cancelled(sleep(wait)).await;
        }
    }
    listener.close_session().await;
}

#[derive(PartialEq)]
struct Plan {
    wanted: WantedSet,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Poll {
        capacity: u32,
    },
    /// Delete the set, and create it again with the pool's labels.
    Recreate,
    Delete,
}

struct Listener<'a> {
    service: &'a GitHubSource,
    leader: &'a Leader,
    name: &'a ScaleSetName,
    feed: Feed,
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

    /// Returns the set's id if this cluster created it. An adopted set is not ours to relabel or
    /// delete.
    fn own_set(&self) -> Option<ScaleSetId> {
        self.leader.read(|cluster| cluster.scale_set(self.name).filter(|set| set.is_ours())?.id)
    }

    /// Carries out `plan`, and returns when the plan changes.
    async fn carry_out(&mut self, plan: &Plan, stop: &CancellationToken) -> anyhow::Result<()> {
        // The decision to have a set, or to delete it, must be stored before GitHub hears of it.
        self.leader.stored().await?;
        let client = self.service.clients.get(&plan.wanted.github);
        if plan.step == Step::Delete {
            self.close_session().await;
            if let Some(id) = self.own_set() {
                client.delete_set(id).await?;
                info!(set = %self.name, "deleted the scale set");
            }
            return Ok(self
                .leader
                .commit(|cluster, now| cluster.scale_set_deleted(self.name, now))
                .await?);
        }

        // This is never cancelled, as a session whose id we did not receive would block the set for
        // a while.
        self.connect(&client, &plan.wanted).await?;
        let Step::Poll { capacity } = plan.step else {
            return self.recreate(&client, plan).await;
        };
        // Connecting may have found the wrong labels, which starts a drain and so changes the plan.
        if self.plan().as_ref() != Some(plan) {
            return Ok(());
        }
        let (leader, name) = (self.leader, self.name);
        let plan_changed = async {
            while plan_for(leader, name).as_ref() == Some(plan) {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            result = self.follow(capacity) => result,
            _ = stop.run_until_cancelled(plan_changed) => Ok(()),
        }
    }

    /// Opens or refreshes the session, so that it can be polled. Its statistics are then fresh, if
    /// GitHub gave any.
    async fn connect(&mut self, client: &Arc<Client>, wanted: &WantedSet) -> anyhow::Result<()> {
        if let Some(Connection { session, opened_for, .. }) = &mut self.connection
            && opened_for.github == wanted.github
            && opened_for.labels == wanted.labels
            && refresh(session, self.name).await.is_ok()
        {
            return Ok(());
        }
        self.close_session().await;

        // The session may be gone because another leader has closed it.
        self.leader.still_leads()?;
        // The set is looked up by name each time, as GitHub can lose a set, and its replacement has
        // another id.
        let set = match client.find_set(self.name).await? {
            Some(set) => {
                let found = self.leader.commit(|cluster, _| {
                    cluster.set_found(self.name, set.id);
                    cluster.settle_creation(self.name, set.id, set.labels());
                });
                found.await?;
                set
            }
            None => self.create(client, &wanted.labels).await?,
        };
        let session = self.open(client, set.id).await?;
        let id = session.id().clone();
        // The connection counts as outdated until the labels are stored, so any failure before then
        // makes the next try connect again.
        let opened_for = WantedSet { labels: BTreeSet::new(), ..wanted.clone() };
        self.connection = Some(Connection { session, opened_for, newest: None });
        self.leader.commit(|cluster, _| cluster.session_opened(self.name, set.id, id)).await?;

        // The labels are changed only now that we hold the session. A set whose session we cannot
        // win is someone else's.
        let (asked, mut actual) = (wanted.labels.clone(), set.labels());
        if actual != asked && self.own_set().is_some() {
            match client.relabel_set(set.id, self.name, &asked).await {
                Ok(updated) => actual = updated.labels(),
                Err(error) => warn!(set = %self.name, %error, "cannot update the labels"),
            }
        }
        (self.leader.commit(|cluster, now| cluster.set_labels_seen(self.name, asked, actual, now)))
            .await?;
        self.connection.iter_mut().for_each(|connection| connection.opened_for = wanted.clone());
        info!(set = %self.name, "listening for jobs");
        Ok(())
    }

    /// If GitHub refuses `labels`, the set gets those that it had before, so that the pool works on.
    async fn create(&self, client: &Client, labels: &BTreeSet<Label>) -> anyhow::Result<FoundSet> {
        let earlier =
            self.leader.read(|cluster| cluster.scale_set(self.name)?.actual_labels().cloned());
        // Store the attempt first. If GitHub's answer is lost, the set must not be taken for
        // someone else's.
        self.leader
            .commit(|cluster, _| cluster.set_creating(self.name, Some(labels.clone())))
            .await?;
        let created = client.create_set(self.name, labels).await;
        if created.as_ref().is_err_and(|error| matches!(error.status(), Some(400..500))) {
            self.leader.commit(|cluster, _| cluster.set_creating(self.name, None)).await?;
        }
        let set = match (created, earlier) {
            (Err(error), Some(earlier))
                if matches!(error.status(), Some(400 | 422)) && earlier != *labels =>
            {
                warn!(set = %self.name, %error, "GitHub refused the pool's labels");
                client.create_set(self.name, &earlier).await?
            }
            (created, _) => created?,
        };
        // `commit` would drop this change while the store is behind, and the id cannot be learnt
        // again.
        self.leader.update(|cluster, _| cluster.set_created(self.name, set.id, labels.clone()));
        self.leader.stored_in_time().await?;
        info!(set = %self.name, "created the scale set");
        Ok(set)
    }

    /// Deletes the set and creates it again. The caller holds the set's session, which shows that
    /// no other cluster has taken the set over.
    async fn recreate(&mut self, client: &Arc<Client>, plan: &Plan) -> anyhow::Result<()> {
        // The latest statistics may show a job that has to run first.
        let statistics =
            self.connection.as_mut().and_then(|connection| connection.session.take_statistics());
        store(self.leader, self.name, to_update(statistics, Vec::new())).await?;
        let id = self.leader.read(|cluster| cluster.scale_set(self.name)?.id);
        let Some(id) = id.filter(|_| self.plan().as_ref() == Some(plan)) else { return Ok(()) };

        let error = match client.delete_set(id).await {
            Ok(()) => {
                info!(set = %self.name, "deleted the scale set, to create it again");
                self.connection = None;
                self.connect(client, &plan.wanted).await?;
                if self.plan().is_none_or(|plan| plan.step != Step::Recreate) {
                    return Ok(());
                }
                "GitHub still lists it".into()
            }
            Err(error) => error.to_string(),
        };
        warn!(set = %self.name, error, "cannot delete the scale set to create it again");
        Ok(self
            .leader
            .commit(|cluster, now| cluster.set_deletion_failed(self.name, error, now))
            .await?)
    }

    async fn open(&self, client: &Arc<Client>, set: ScaleSetId) -> anyhow::Result<Session> {
        let open = || client.clone().open_session(set, &self.service.session_owner);
        let conflict = |error: &tartfleet_github::Error| error.status() == Some(409);
        let earlier = self.leader.read(|cluster| cluster.scale_set(self.name)?.session.clone());
        let opened = match (open().await, earlier) {
            (Err(error), Some(earlier)) if conflict(&error) => {
                client.close_session(set, &earlier).await.context(
                    "an earlier session of this cluster seems to hold it, and should end by itself \
                     in about 90 s; closing it failed",
                )?;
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

    async fn close_session(&mut self) {
        if let Some(connection) = self.connection.take()
            && let Err(error) = connection.session.close().await
        {
            warn!(set = %self.name, %error, "cannot close the session");
        }
    }

    async fn follow(&mut self, capacity: u32) -> anyhow::Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        let store = |update| store(self.leader, self.name, update);
        loop {
            // The statistics from opening or refreshing a session are reliable, as no lost or stale
            // message affects them.
            let statistics = connection.session.take_statistics();
            if statistics.is_some() {
                store(to_update(statistics, Vec::new())).await?;
            }
            if capacity > 0 && statistics.is_some_and(|statistics| statistics.available() > 0) {
                let offered = connection.session.offered().await?;
                connection.session.acquire(&offered).await?;
            }

            let mut refresh_at = Instant::now() + self.service.sweep_interval;
            while Instant::now() < refresh_at {
                let asked = Instant::now();
                let message = connection.session.poll(capacity).await?;
                self.leader.still_leads()?;
                self.failures = 0;
                let Some(Message { id, statistics, offered, jobs }) = message else {
                    self.leader.update(|cluster, now| cluster.feed_answered(&self.feed, now));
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
                store(to_update(statistics, jobs)).await?;
                connection.session.acknowledge(id).await?;
            }
            refresh(&mut connection.session, self.name).await?;
        }
    }
}

/// Fails only if the session cannot be polled any more. Its old token is otherwise still good.
async fn refresh(session: &mut Session, name: &ScaleSetName) -> anyhow::Result<()> {
    match session.refresh().await {
        Err(error) if session.can_poll() && !Session::is_gone(&error) => {
            warn!(set = %name, %error, "cannot refresh the session; polling goes on");
            Ok(())
        }
        refreshed => Ok(refreshed?),
    }
}

async fn store(leader: &Leader, name: &ScaleSetName, update: ScaleSetUpdate) -> anyhow::Result<()> {
    let stored = leader.commit(|cluster, now| {
        cluster.update_scale_set(name, update, now);
        cluster.feed_answered(&Feed::ScaleSet(name.clone()), now);
    });
    Ok(stored.await?)
}

fn plan_for(leader: &Leader, name: &ScaleSetName) -> Option<Plan> {
    leader.read(|cluster| {
        let set = cluster.scale_set(name)?;
        let step = if cluster.is_drained(name) {
            Step::Delete
        } else if cluster.is_ready_to_recreate(name) {
            Step::Recreate
        } else {
            Step::Poll { capacity: set.capacity() }
        };
        Some(Plan { wanted: set.wanted.clone(), step })
    })
}

/// Builds the update for the cluster. GitHub's statistics sometimes show 0 assigned jobs in the
/// very message that assigns some, and no later message corrects that. So a count of 0 is replaced
/// by the number of those jobs.
fn to_update(statistics: Option<Statistics>, jobs: Vec<Job>) -> ScaleSetUpdate {
    let is_over = |job: &Job| {
        jobs.iter().any(|other| other.id == job.id && other.state == JobState::Completed)
    };
    let fresh = jobs.iter().filter(|job| job.state == JobState::Queued && !is_over(job)).count();
    let assigned = statistics.map(|statistics| {
        if statistics.assigned() == 0 { fresh as u32 } else { statistics.assigned() }
    });
    ScaleSetUpdate { assigned, running: statistics.and_then(Statistics::running), jobs }
}
