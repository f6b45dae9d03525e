//! Repositories and their workflow runs, kept up to date as jobs change so that listing is cheap.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::World;
use crate::github::{Conclusion, JobId, JobState};

const FIRST_REPOSITORY: u64 = 5_000_000_001;

pub struct Repository {
    pub id: u64,
    /// `owner/name`, as it was first spelt.
    pub name: String,
    /// In lower case. Each leads here until another repository takes it.
    pub former_names: Vec<String>,
    pub default_branch: String,
    pub tags: BTreeSet<String>,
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
        let id = FIRST_REPOSITORY + self.repositories.len() as u64;
        self.repositories.entry(name.to_ascii_lowercase()).or_insert_with(|| Repository {
            id,
            name: name.to_owned(),
            former_names: Vec::new(),
            default_branch: "main".to_owned(),
            tags: BTreeSet::new(),
            is_public: false,
            added: Timestamp::now(),
            runs: BTreeMap::new(),
        })
    }

    pub fn repository(&self, name: &str) -> Option<&Repository> {
        self.repositories.get(&name.to_ascii_lowercase())
    }

    pub fn rename_repository(&mut self, from: &str, to: &str) -> Result<()> {
        ensure!(self.repository(to).is_none(), "there is already a repository {to}");
        let from = from.to_ascii_lowercase();
        let repository = self.repositories.remove(&from);
        let mut repository =
            repository.with_context(|| format!("there is no repository {from}"))?;
        for job in &mut self.records.jobs {
            if job.spec.repository.eq_ignore_ascii_case(&from) {
                to.clone_into(&mut job.spec.repository);
            }
        }
        repository.former_names.push(from);
        to.clone_into(&mut repository.name);
        self.repositories.insert(to.to_ascii_lowercase(), repository);
        Ok(())
    }

    /// The repository that once had `name`, unless another has it now.
    pub fn renamed_from(&self, name: &str) -> Option<&Repository> {
        let name = name.to_ascii_lowercase();
        if self.repositories.contains_key(&name) {
            return None;
        }
        self.repositories.values().find(|repository| repository.former_names.contains(&name))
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
