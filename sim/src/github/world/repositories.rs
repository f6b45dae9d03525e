//! Repositories and their workflow runs, kept up to date as jobs change so that listing is cheap.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::World;
use crate::github::{Conclusion, JobId, JobState};

pub struct Repository {
    /// `owner/name`, as it was first spelt.
    pub name: String,
    pub is_public: bool,
    pub added: Timestamp,
    pub runs: BTreeMap<u64, Run>,
}

pub struct Run {
    pub jobs: Vec<JobId>,
    pub state: JobState,
    pub conclusion: Option<Conclusion>,
    pub created: Timestamp,
    pub updated: Timestamp,
}

impl World {
    pub fn add_repository(&mut self, name: &str) -> &mut Repository {
        self.repositories.entry(name.to_ascii_lowercase()).or_insert_with(|| Repository {
            name: name.to_owned(),
            is_public: false,
            added: Timestamp::now(),
            runs: BTreeMap::new(),
        })
    }

    pub fn repository(&self, name: &str) -> Option<&Repository> {
        self.repositories.get(&name.to_ascii_lowercase())
    }

    /// Brings a job's run up to date, or starts it.
    pub(super) fn update_run(&mut self, id: JobId) {
        let Some(job) = self.records.job(id) else { return };
        let (repository, run_id, queued) =
            (job.spec.repository.clone(), job.run_id(), job.queued_at);
        let earlier = self.add_repository(&repository).runs.remove(&run_id);
        let updated = Timestamp::now();
        let (mut jobs, created) =
            earlier.map_or((Vec::new(), queued), |run| (run.jobs, run.created));
        if jobs.last() < Some(&id) {
            jobs.push(id);
        }

        let each = || jobs.iter().filter_map(|job| self.records.job(*job));
        let any = |state| each().any(|job| job.state == state);
        let state = if each().all(|job| job.state == JobState::Completed) {
            JobState::Completed
        } else if any(JobState::InProgress) || any(JobState::Completed) {
            JobState::InProgress
        } else if any(JobState::Queued) {
            JobState::Queued
        } else {
            JobState::Waiting
        };
        let conclusion = (state == JobState::Completed).then(|| {
            let mut conclusions = each().filter_map(|job| job.conclusion);
            conclusions
                .find(|conclusion| *conclusion != Conclusion::Success)
                .unwrap_or(Conclusion::Success)
        });
        let run = Run { jobs, state, conclusion, created, updated };
        self.add_repository(&repository).runs.insert(run_id, run);
    }
}
