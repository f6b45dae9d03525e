//! Jobs: what a test asks for, what became of it, and how GitHub describes it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{GroupId, RunnerId, ScaleSetId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// A job to queue. By default it is of a push to the default branch of `acme/app`, and succeeds at
/// once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    pub name: String,
    /// Its `runs-on`.
    pub labels: Vec<String>,
    pub repository: String,
    /// What started its run, such as `push` or `pull_request`.
    pub event: String,
    /// The name of its branch, or of its tag.
    pub branch: String,
    pub head: Head,
    /// An earlier job whose workflow run, and so whose repository, event and commit, it shares.
    /// `None` starts a run.
    pub in_run_of: Option<JobId>,
    /// Which attempt of that run it is in.
    pub attempt: u32,
    #[serde(with = "crate::human")]
    pub duration: Duration,
    /// Whether it runs until it is released, whatever its duration.
    pub endless: bool,
    pub needs_approval: bool,
    /// How it ends if nothing interferes.
    pub result: Conclusion,
    /// Has it said to start on a runner that it never reaches.
    pub false_start: Option<FalseStart>,
}

/// Where a run's commit is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Head {
    Branch,
    /// The commit is on no branch.
    Tag,
    /// The commit has no ancestor in common with any branch.
    OrphanTag,
    Fork,
    /// GitHub gives such a run no `head_repository` and no `head_branch`.
    DeletedFork,
}

impl Head {
    pub(super) fn is_tag(self) -> bool {
        matches!(self, Self::Tag | Self::OrphanTag)
    }
}

/// The runner prints nothing and goes on listening.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FalseStart {
    pub end: FalseEnd,
    /// Whether the runner's registration outlasts the job, so that it may take another.
    pub keeps_registration: bool,
}

/// How a job that never reached its runner ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FalseEnd {
    /// It is cancelled at once, which comes in the same message as its start.
    #[default]
    Cancelled,
    /// It is cancelled at once, and the item and the webhook that say so are lost.
    Untold,
    /// It keeps its runner busy for `lost_runner_timeout`, and then fails.
    Late,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Success,
    Failure,
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// For approval.
    Waiting,
    Queued,
    InProgress,
    Completed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub spec: JobSpec,
    pub state: JobState,
    pub conclusion: Option<Conclusion>,
    /// The runner that started it, as is `runner_name`.
    pub runner_id: Option<RunnerId>,
    pub runner_name: Option<String>,
    /// The id and name of that runner's group.
    pub runner_group: Option<(GroupId, String)>,
    /// The scale set that it is assigned to, or was when it ended.
    pub scale_set: Option<ScaleSetId>,
    /// How often it has been assigned to a scale set.
    pub times_assigned: u32,
    pub times_run: u32,
    /// Whether its runner vanished or was signalled while it ran.
    pub killed: bool,
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

impl JobId {
    /// Keeps a scale set's `runnerRequestId` from matching the id that REST and webhooks give.
    const REQUEST_OFFSET: u64 = 40_000_000_000;

    pub(super) fn request_id(self) -> u64 {
        self.0.saturating_sub(Self::REQUEST_OFFSET)
    }

    pub(super) fn from_request_id(request: u64) -> Self {
        Self(request.saturating_add(Self::REQUEST_OFFSET))
    }
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            name: "build".to_owned(),
            labels: vec!["self-hosted".to_owned()],
            repository: "acme/app".to_owned(),
            event: "push".to_owned(),
            branch: "main".to_owned(),
            head: Head::Branch,
            in_run_of: None,
            attempt: 1,
            duration: Duration::ZERO,
            endless: false,
            needs_approval: false,
            result: Conclusion::Success,
            false_start: None,
        }
    }
}

impl JobSpec {
    pub fn new(labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { labels: labels.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    #[must_use]
    pub fn repository(self, repository: impl Into<String>) -> Self {
        Self { repository: repository.into(), ..self }
    }

    #[must_use]
    pub fn triggered_by(self, event: impl Into<String>) -> Self {
        Self { event: event.into(), ..self }
    }

    #[must_use]
    pub fn on_branch(self, branch: impl Into<String>) -> Self {
        Self { branch: branch.into(), ..self }
    }

    /// Queueing the job creates the tag.
    #[must_use]
    pub fn on_tag(self, tag: impl Into<String>) -> Self {
        Self { head: Head::Tag, ..self.on_branch(tag) }
    }

    /// Makes it a job of a pull request from the branch `topic`.
    #[must_use]
    pub fn pull_request(self) -> Self {
        self.triggered_by("pull_request").on_branch("topic")
    }

    #[must_use]
    pub fn in_fork(self) -> Self {
        Self { head: Head::Fork, ..self }
    }

    #[must_use]
    pub fn in_run_of(self, job: JobId) -> Self {
        Self { in_run_of: Some(job), ..self }
    }

    #[must_use]
    pub fn lasting(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    #[must_use]
    pub fn endless(self) -> Self {
        Self { endless: true, ..self }
    }

    #[must_use]
    pub fn needing_approval(self) -> Self {
        Self { needs_approval: true, ..self }
    }

    #[must_use]
    pub fn ending_in(self, result: Conclusion) -> Self {
        Self { result, ..self }
    }

    #[must_use]
    pub fn starting_falsely(self, end: FalseEnd, keeps_registration: bool) -> Self {
        Self { false_start: Some(FalseStart { end, keeps_registration }), ..self }
    }
}

impl Job {
    pub(super) fn new(id: JobId, spec: JobSpec) -> Self {
        Self {
            id,
            spec,
            state: JobState::Queued,
            conclusion: None,
            runner_id: None,
            runner_name: None,
            runner_group: None,
            scale_set: None,
            times_assigned: 0,
            times_run: 0,
            killed: false,
            queued_at: Timestamp::now(),
            started_at: None,
            ended_at: None,
        }
    }

    pub fn run_id(&self) -> u64 {
        self.spec.in_run_of.unwrap_or(self.id).0.saturating_sub(20_000_000_000)
    }

    /// Whether it has ended, and nobody is to hear of that.
    pub(super) fn has_ended_untold(&self) -> bool {
        self.state == JobState::Completed
            && self.spec.false_start.is_some_and(|start| start.end == FalseEnd::Untold)
    }

    pub(super) fn workflow(&self) -> String {
        let JobSpec { repository, branch, head, .. } = &self.spec;
        let kind = if head.is_tag() { "tags" } else { "heads" };
        format!("{repository}/.github/workflows/ci.yml@refs/{kind}/{branch}")
    }

    pub(super) fn commit(&self) -> String {
        format!("{:040x}", self.run_id())
    }

    /// The job as the REST API and webhooks of the host at `url` show it.
    pub(super) fn to_wire(&self, url: &str) -> Value {
        let (id, run, repository) = (self.id, self.run_id(), &self.spec.repository);
        let api = format!("{url}/api/v3/repos/{repository}");
        let time = |at: Timestamp| format!("{at:.0}");
        // The step of a killed job never ends.
        let ended = self.ended_at.filter(|_| !self.killed);
        let step = self.started_at.map(|started| {
            json!({
                "name": "Run the job",
                "number": 1,
                "status": if ended.is_some() { "completed" } else { "in_progress" },
                "conclusion": ended.and(self.conclusion),
                "started_at": format!("{started:.3}"),
                "completed_at": ended.map(|at| format!("{at:.3}")),
            })
        });
        json!({
            "id": id,
            "run_id": run,
            "run_attempt": self.spec.attempt,
            "node_id": format!("CR_{id}"),
            "name": self.spec.name,
            "workflow_name": "CI",
            "head_branch": self.spec.branch,
            "head_sha": self.commit(),
            "url": format!("{api}/actions/jobs/{id}"),
            "run_url": format!("{api}/actions/runs/{run}"),
            "check_run_url": format!("{api}/check-runs/{id}"),
            "html_url": format!("{url}/{repository}/actions/runs/{run}/job/{id}"),
            "status": self.state,
            "conclusion": self.conclusion,
            "created_at": time(self.queued_at),
            // GitHub sets this even while the job is queued.
            "started_at": time(self.started_at.unwrap_or(self.queued_at)),
            "completed_at": self.ended_at.map(time),
            "steps": Vec::from_iter(step),
            "labels": self.spec.labels,
            "runner_id": self.runner_id,
            "runner_name": self.runner_name,
            "runner_group_id": self.runner_group.as_ref().map(|(id, _)| id),
            "runner_group_name": self.runner_group.as_ref().map(|(_, name)| name),
        })
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
