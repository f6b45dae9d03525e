//! A job as webhooks and the REST API describe it.

use aws_lc_rs::digest::{SHA256, digest};
use serde::Deserialize;
use tartfleet_model::{GitHubJobId, Job, JobId, JobState, Time, printable};

const MAX_TEXT_CHARS: usize = 256;
const MAX_LABELS: usize = 100;

#[derive(Deserialize)]
pub struct WorkflowJob {
    id: GitHubJobId,
    status: String,
    labels: Vec<String>,
    run_id: Option<u64>,
    name: Option<String>,
    conclusion: Option<String>,
    runner_name: Option<String>,
    created_at: Option<Time>,
    started_at: Option<Time>,
    completed_at: Option<Time>,
}

/// Reads an event's `action` or a job's `status`. `None` for a word that GitHub has added since.
pub fn state(word: &str) -> Option<JobState> {
    match word {
        "waiting" | "requested" | "pending" => Some(JobState::Held),
        "queued" => Some(JobState::Queued),
        "in_progress" => Some(JobState::Running),
        "completed" => Some(JobState::Completed),
        _ => None,
    }
}

/// The same on every controller and for every event, so that repeats meet in one record.
pub fn job_id(origin: &str, theirs: impl std::fmt::Display) -> JobId {
    let hash = digest(&SHA256, format!("{origin} {theirs}").as_bytes());
    JobId::new(hash.as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes))
}

impl WorkflowJob {
    pub fn state(&self) -> Option<JobState> {
        state(&self.status)
    }

    pub fn into_job(self, state: JobState, origin: &str, repository: &str, now: Time) -> Job {
        // The runner and the start time are filled in before they mean anything.
        let runner = self.runner_name.filter(|name| state >= JobState::Running && !name.is_empty());
        let started = runner.is_some() || state == JobState::Running;
        // No pool has a label that cannot be read. Leaving out only that one would match too many.
        let labels = self.labels.iter().map(|label| label.parse().ok()).collect::<Option<_>>();
        Job {
            id: job_id(origin, self.id),
            github_id: Some(self.id),
            pool: None,
            state,
            repository: printable(repository, MAX_TEXT_CHARS),
            name: printable(&self.name.unwrap_or_default(), MAX_TEXT_CHARS),
            run_id: self.run_id.unwrap_or_default(),
            labels: labels.filter(|_| self.labels.len() <= MAX_LABELS).unwrap_or_default(),
            runner: runner.and_then(|name| name.parse().ok()),
            conclusion: self.conclusion.map(|word| printable(&word, MAX_TEXT_CHARS)),
            queued_at: self.created_at.unwrap_or(now),
            started_at: self.started_at.filter(|_| started),
            completed_at: self.completed_at.filter(|_| state == JobState::Completed),
        }
    }
}
