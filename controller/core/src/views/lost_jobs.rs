//! The jobs that `retry_lost_jobs` runs again, and what stands in the way.

use tartfleet_model::job::Job;
use tartfleet_model::view::Problem;

use super::blockers::problem;
use crate::{cluster::Cluster, state::lost_jobs::Retry};

impl Cluster {
    pub fn jobs_to_retry(&self) -> impl Iterator<Item = &Job> {
        self.lost_jobs.due().iter().filter_map(|id| self.history.job(id))
    }

    /// A sentence for `why`.
    pub(super) fn explain_retry(&self, job: &Job) -> Option<String> {
        let refusal = job.pool.as_ref().and_then(|pool| self.lost_jobs.refusal(pool));
        Some(match (self.history.ended_job(&job.id)?.retry.as_ref()?, refusal) {
            (Retry::Due { .. }, None) => {
                "It will be run again once its whole run has ended.".into()
            }
            (Retry::Due { .. }, Some(why)) => format!("It is to be run again, but {why}."),
            (Retry::Done, _) => {
                "tartfleet has had it run again, as a new attempt of its run.".into()
            }
            (Retry::Declined(why), _) => {
                format!("retry_lost_jobs does not run it again, as {why}.")
            }
        })
    }

    pub(super) fn retry_problems(&self) -> impl Iterator<Item = Problem> {
        self.fleet.pools.iter().filter(|pool| pool.retry_lost_jobs).filter_map(|pool| {
            let why = self.lost_jobs.refusal(&pool.name)?;
            let cure = "grant Actions: write (or the repo scope, for a classic token), or remove retry_lost_jobs";
            Some(problem(format!("pool {}: its lost jobs cannot be run again: {why}", pool.name), cure))
        })
    }
}
