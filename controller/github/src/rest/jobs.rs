//! Finding jobs. Nothing lists an organisation's, so it goes by repositories, then runs.

use serde::Deserialize;
use tartfleet_model::github::{GitHubJobId, Scope};
use tartfleet_model::job::Job;

use crate::{Client, Error, Priority, job::WorkflowJob};

/// A workflow run that has yet to end.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Run {
    pub id: u64,
    /// This field and the next tell whether the run has changed.
    status: Option<String>,
    updated_at: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Repository {
    pub full_name: String,
    #[serde(default)]
    archived: bool,
}

/// A page of repositories.
#[derive(Clone, Deserialize)]
pub struct Repositories {
    pub repositories: Vec<Repository>,
}

impl Client {
    /// Lists the scope's repositories as `owner/name`, in lower case. The list is empty for an
    /// enterprise, as no API lists its repositories.
    pub async fn repositories(&self, priority: Priority) -> Result<Vec<String>, Error> {
        let all = match self.github.url.scope() {
            Scope::Repository { owner, name } => return Ok(vec![format!("{owner}/{name}")]),
            Scope::Enterprise(_) => Vec::new(),
            Scope::Organisation(_) if self.github.app.is_some() => {
                let path = "/installation/repositories";
                self.list(priority, path, |page: Repositories| page.repositories).await?
            }
            Scope::Organisation(name) => {
                self.list(priority, &format!("/orgs/{name}/repos"), |page: Vec<_>| page).await?
            }
        };
        Ok(all
            .into_iter()
            .filter(|repository| !repository.archived)
            .map(|repository| repository.full_name.to_lowercase())
            .collect())
    }

    /// Lists the runs that are queued or in progress, as both can hold queued jobs.
    pub async fn active_runs(
        &self,
        priority: Priority,
        repository: &str,
    ) -> Result<Vec<Run>, Error> {
        #[derive(Clone, Deserialize)]
        struct Page {
            workflow_runs: Vec<Run>,
        }
        let mut runs = Vec::new();
        for status in ["queued", "in_progress"] {
            let path = format!("/repos/{repository}/actions/runs?status={status}");
            runs.extend(self.list(priority, &path, |page: Page| page.workflow_runs).await?);
        }
        Ok(runs)
    }

    pub async fn jobs_of_run(
        &self,
        priority: Priority,
        repository: &str,
        run_id: u64,
    ) -> Result<Vec<Job>, Error> {
        #[derive(Clone, Deserialize)]
        struct Page {
            jobs: Vec<WorkflowJob>,
        }
        let path = format!("/repos/{repository}/actions/runs/{run_id}/jobs");
        let jobs = self.list(priority, &path, |page: Page| page.jobs).await?.into_iter();
        Ok(jobs.filter_map(|job| job.listed(self.github.url.origin(), repository)).collect())
    }

    pub async fn job(
        &self,
        priority: Priority,
        repository: &str,
        id: GitHubJobId,
    ) -> Result<Job, Error> {
        let url = self.api_url(&format!("/repos/{repository}/actions/jobs/{id}"));
        let (job, _) = self.get::<WorkflowJob>(priority, &url).await?;
        let job = job.listed(self.github.url.origin(), repository);
        job.ok_or(Error::NoAnswer("the job's status is unknown".into()))
    }
}
