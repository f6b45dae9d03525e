//! The list of jobs: those that wait, those that run, and the last to have ended.

use std::collections::BTreeSet;

use maud::{Markup, html};
use tartfleet_core::Cluster;
use tartfleet_model::base::{Time, brief};
use tartfleet_model::job::{Job, JobState};

use crate::{
    listing::{Listing, Query},
    parts::{self, Tone, ago, badge, empty, text},
};

const MAX_ENDED: usize = 1000;
const MAX_SEARCHED: usize = 50_000;

pub struct Jobs(Listing<Job>);

impl Jobs {
    pub fn read(cluster: &Cluster, query: Query) -> Self {
        let found = cluster.known_jobs().take(MAX_SEARCHED).filter(|job| {
            let pool = job.pool.as_ref().map(|pool| pool.as_str());
            let words = [&job.name, &job.repository, job.id.as_str(), state_badge(job).1];
            let words = words.into_iter().chain(pool).chain(job.branch.as_deref());
            // Webhooks also report jobs for other runners. Those have no pool, and only a search
            // shows them.
            (pool.is_some() || query.is_search()) && query.finds(words)
        });
        let mut ended = 0;
        let mut found = Vec::from_iter(found.take_while(|job| {
            ended += usize::from(
                matches!(job.state, JobState::Completed | JobState::Unknown) && job.pool.is_some(),
            );
            ended <= MAX_ENDED
        }));
        if query.is_search() {
            drop_duplicates(&mut found);
        }
        found.sort_by_key(|job| match job.state {
            JobState::Queued => (0, job.queued_at.unix_millis()),
            JobState::Running => (1, -job.queued_at.unix_millis()),
            JobState::Unapproved => (2, job.queued_at.unix_millis()),
            JobState::Completed | JobState::Unknown => {
                (3, -job.completed_at.unwrap_or(job.queued_at).unix_millis())
            }
        });
        Self(query.page_of(found, Job::clone))
    }

    pub fn render(&self, now: Time) -> Markup {
        html! {
            (self.0.heading("Jobs", "Name, repository, branch, pool or state"))
            (self.table(now))
            (self.0.pager())
        }
    }

    pub fn table(&self, now: Time) -> Markup {
        if self.0.shown.is_empty() {
            return empty("No jobs to show.");
        }
        let rows = html! {
            @for job in &self.0.shown {
                @let (tone, words) = state_badge(job);
                @let end = (job.state != JobState::Unknown).then(|| job.completed_at.unwrap_or(now));
                tr id=(job.id) {
                    th scope="row" { a href={ "/jobs/" (job.id) } { (title(job)) } }
                    td { (badge(tone, words)) }
                    td { @if let Some(left) = job.started_at.or(end) { (brief(left.since(job.queued_at))) } }
                    td { @if let Some((started, end)) = job.started_at.zip(end) { (brief(end.since(started))) } }
                    td { (text(&job.repository)) }
                    td { @if let Some(pool) = &job.pool { (pool) } }
                    td.faint { (ago(job.queued_at, now)) }
                }
            }
        };
        let headings = ["Job", "State", "Waited", "Ran", "Repository", "Pool", "Queued"];
        parts::table("Jobs", &headings, &rows)
    }
}

/// Drops the second copy of a scale set's job, which a webhook reports under another id and with no
/// pool.
fn drop_duplicates(jobs: &mut Vec<&Job>) {
    let ours = jobs.iter().copied().filter(|job| job.pool.is_some());
    let ours = BTreeSet::from_iter(ours.map(|job| (job.run_id, &job.name)));
    jobs.retain(|job| job.pool.is_some() || !ours.contains(&(job.run_id, &job.name)));
}

/// Returns the job's name, or its id if it has none, as a link needs some text.
pub fn title(job: &Job) -> String {
    if job.name.trim().is_empty() { job.id.to_string() } else { text(&job.name) }
}

pub fn state_badge(job: &Job) -> (Tone, &str) {
    match (job.state, job.conclusion.as_deref()) {
        (JobState::Unapproved, _) => (Tone::Plain, "unapproved"),
        (JobState::Queued, _) => (Tone::Waiting, "queued"),
        (JobState::Running, _) => (Tone::Active, "running"),
        (JobState::Completed, Some(word @ "success")) => (Tone::Good, word),
        (JobState::Completed, Some(word @ ("failure" | "timed_out"))) => (Tone::Bad, word),
        (JobState::Unknown, _) => (Tone::Plain, "unknown"),
        (JobState::Completed, word) => (Tone::Plain, word.unwrap_or("completed")),
    }
}
