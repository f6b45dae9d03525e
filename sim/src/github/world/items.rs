//! What a scale set is told: job items and statistics, in the service's words.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Stage, World};
use crate::github::{Conclusion, Flow, ItemKind, JobId, JobState, ScaleSetId};

/// How .NET writes a time that was never set.
const UNSET: &str = "0001-01-01T00:00:00Z";

impl World {
    /// `None` unless the set has a claim on the job.
    pub fn item(&self, set: ScaleSetId, id: JobId, kind: ItemKind) -> Option<Value> {
        let (job, claim) = (self.records.job(id)?, self.sets.get(&set)?.claims.get(&id)?);
        let (owner, repository) = job.spec.repository.split_once('/').unwrap_or_default();
        let time = |at: Option<Timestamp>| at.map_or(UNSET.to_owned(), |at| format!("{at:.7}"));
        let mut item = json!({
            "messageType": kind,
            "runnerRequestId": match self.settings.flow {
                Flow::GitHubCom => 0,
                Flow::Ghes => id.request_id(),
            },
            "jobId": claim.guid,
            "ownerName": owner,
            "repositoryName": repository,
            "jobWorkflowRef": job.workflow(),
            "jobDisplayName": job.spec.name,
            "eventName": job.spec.event,
            "workflowRunId": job.run_id(),
            "requestLabels": job.spec.labels,
            // github.com never fills this in.
            "queueTime": time((self.settings.flow == Flow::Ghes).then_some(job.queued_at)),
            "scaleSetAssignTime": time(claim.assigned_at),
            "runnerAssignTime": time(job.started_at),
        });
        let fields = item.as_object_mut()?;
        let mut add = |key: &str, value: Value| fields.insert(key.to_owned(), value);
        if kind == ItemKind::JobAvailable {
            add("acquireJobUrl", json!(format!("{}/acquire/{}", self.service_url, claim.guid)));
        }
        if matches!(kind, ItemKind::JobStarted | ItemKind::JobCompleted) {
            add("runnerId", json!(job.runner_id.map_or(0, |runner| runner.0)));
            add("runnerName", json!(job.runner_name.as_deref().unwrap_or_default()));
        }
        if kind == ItemKind::JobCompleted {
            // With no conclusion, only the assignment has ended, or the news is false.
            let result = match job.conclusion {
                Some(Conclusion::Success) => "succeeded",
                Some(Conclusion::Failure) => "failed",
                Some(Conclusion::Cancelled) | None => "canceled",
            };
            add("result", json!(result));
            add("finishTime", json!(time(Some(Timestamp::now()))));
        }
        Some(item)
    }

    pub fn statistics(&self, set: ScaleSetId) -> Value {
        let count = |stage| self.claimed(set, stage).count();
        let is_running = |job: &JobId| self.records.is(*job, JobState::InProgress);
        let runners = || {
            self.records
                .registrations
                .iter()
                .filter(|registration| registration.scale_set == Some(set))
        };
        let phantoms = self.sets.get(&set).map_or(0, |state| state.phantom_jobs);
        json!({
            "totalAvailableJobs": count(Stage::Offered),
            "totalAcquiredJobs": count(Stage::Acquired),
            "totalAssignedJobs": count(Stage::Assigned) + phantoms,
            "totalRunningJobs": self.claimed(set, Stage::Assigned).filter(is_running).count(),
            "totalRegisteredRunners": runners().count(),
            "totalBusyRunners": runners().filter(|registration| registration.job.is_some()).count(),
            "totalIdleRunners": runners().filter(|registration| registration.is_idle()).count(),
        })
    }
}
