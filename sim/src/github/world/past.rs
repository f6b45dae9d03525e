//! Jobs from before the stand-in started. They raise no events.

use jiff::Timestamp;

use super::World;
use crate::github::{Conclusion, JobId, JobSpec, JobState};

impl World {
    pub fn add_past_job(
        &mut self,
        spec: JobSpec,
        queued: Timestamp,
        started: Option<Timestamp>,
    ) -> JobId {
        let id = self.add_job(spec);
        let Some(job) = self.records.job_mut(id) else { return id };
        job.state = JobState::Completed;
        job.queued_at = queued;
        job.started_at = started;
        job.conclusion = Some(started.map_or(Conclusion::Cancelled, |_| job.spec.result));
        job.ended_at = started.unwrap_or(queued).checked_add(job.spec.duration).ok();
        job.runner_name = started.map(|_| "GitHub Actions 1".to_owned());
        self.update_run(id);
        id
    }
}
