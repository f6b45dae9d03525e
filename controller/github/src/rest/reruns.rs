//! Running again the jobs of a run whose runners were lost.
//!
//! Only a run's first attempt is ever run again. GitHub counts the attempts, so that holds across
//! failovers and after a call whose answer was lost.

use reqwest::Method;
use serde::Deserialize;
use tartfleet_model::base::RunnerName;

use crate::{Client, Error, Priority, gate::CallOptions, policy::Bucket};

/// What became of one lost job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    Started,
    Declined(&'static str),
}

#[derive(Clone, Deserialize)]
struct Run {
    status: Option<String>,
    conclusion: Option<String>,
    run_attempt: Option<u32>,
}

#[derive(Clone, Deserialize)]
struct Page {
    jobs: Vec<Job>,
}

#[derive(Clone, Deserialize)]
struct Job {
    id: u64,
    conclusion: Option<String>,
    runner_name: Option<String>,
    steps: Option<Vec<Step>>,
}

#[derive(Clone, Deserialize)]
struct Step {
    conclusion: Option<String>,
}

impl Job {
    fn ran_on(&self, runner: &RunnerName) -> bool {
        self.runner_name.as_deref() == Some(runner.as_str())
    }

    /// A job whose step has failed was failing before its runner was lost.
    fn was_cut_off(&self) -> bool {
        let is_failure = |conclusion: &Option<String>| conclusion.as_deref() == Some("failure");
        is_failure(&self.conclusion)
            && !self.steps.iter().flatten().any(|step| is_failure(&step.conclusion))
    }

    fn needs_no_rerun(&self) -> bool {
        matches!(self.conclusion.as_deref(), Some("success" | "skipped" | "neutral"))
    }
}

impl Client {
    /// Returns what became of the job of each of the `lost` runners; `None` while the run goes on.
    pub async fn rerun_lost_jobs(
        &self,
        repository: &str,
        run_id: u64,
        lost: &[RunnerName],
    ) -> Result<Option<Vec<Rerun>>, Error> {
        let actions = format!("/repos/{repository}/actions");
        let url = self.api_url(&format!("{actions}/runs/{run_id}"));
        let (run, _) = self.get::<Run>(Priority::Sweep, &url).await?;
        let decline_all = |why| Ok(Some(vec![Rerun::Declined(why); lost.len()]));
        if run.run_attempt.is_some_and(|attempt| attempt > 1) {
            return decline_all("its run has had a second attempt");
        } else if run.status.as_deref() != Some("completed") {
            return Ok(None);
        } else if run.conclusion.as_deref() == Some("cancelled") {
            return decline_all("its run was cancelled");
        }

        let path = format!("{actions}/runs/{run_id}/jobs");
        let jobs = self.list(Priority::Sweep, &path, |page: Page| page.jobs).await?;
        let is_lost = |job: &Job| job.was_cut_off() && lost.iter().any(|runner| job.ran_on(runner));
        let mut chosen = Vec::from_iter(jobs.iter().filter(|job| is_lost(job)));
        // One call starts one attempt, which takes either one job or every job that did not pass.
        if !jobs.iter().all(|job| is_lost(job) || job.needs_no_rerun()) {
            chosen.truncate(1);
        }
        match chosen.as_slice() {
            [] => {}
            [only] => self.post_once(&format!("{actions}/jobs/{}/rerun", only.id)).await?,
            _ => self.post_once(&format!("{actions}/runs/{run_id}/rerun-failed-jobs")).await?,
        }
        let results = lost.iter().map(|runner| match jobs.iter().find(|job| job.ran_on(runner)) {
            _ if chosen.iter().any(|job| job.ran_on(runner)) => Rerun::Started,
            Some(job) if job.was_cut_off() => {
                Rerun::Declined("that would also repeat jobs of its run which were not lost")
            }
            Some(_) => Rerun::Declined("GitHub shows that it ended by itself"),
            None => Rerun::Declined("GitHub does not list it in its run"),
        });
        Ok(Some(results.collect()))
    }

    /// Fails if the credentials may not run jobs again. It asks for that of a job which cannot
    /// exist, so it changes nothing.
    pub async fn probe_reruns(&self, repository: &str) -> Result<(), Error> {
        match self.post_once(&format!("/repos/{repository}/actions/jobs/0/rerun")).await {
            Err(error) if error.status() == Some(404) => Ok(()),
            answer => answer,
        }
    }

    async fn post_once(&self, path: &str) -> Result<(), Error> {
        let options = CallOptions::new(Priority::Upkeep, Bucket::Core).once();
        self.call(options, Method::POST, &self.api_url(path), |request| request).await.map(drop)
    }
}
