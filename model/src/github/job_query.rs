//! The ways in which people name a job.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::base::{Invalid, JobId};

/// The id in webhooks, the REST API and a job's URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GitHubJobId(pub u64);

impl fmt::Display for GitHubJobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobQuery {
    Ours(JobId),
    Theirs(GitHubJobId),
    /// The URL of a page at GitHub. At least one of `run` and `job` is set.
    Url {
        origin: String,
        repository: String,
        run: Option<u64>,
        job: Option<GitHubJobId>,
    },
}

impl FromStr for JobQuery {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let by_id = || text.parse().ok().map(|id| Self::Theirs(GitHubJobId(id)));
        let cure =
            "give an id from `tartfleet get jobs`, GitHub's id, or the URL of the job's page";
        (text.parse().ok().map(Self::Ours).or_else(by_id).or_else(|| Self::from_url(text)))
            .ok_or_else(|| Invalid::new(text, "a job", cure))
    }
}

impl JobQuery {
    fn from_url(text: &str) -> Option<Self> {
        let url =
            Url::parse(&text.to_lowercase().replace("://www.github.com", "://github.com")).ok()?;
        let parts: Vec<_> = url.path_segments()?.collect();
        let (owner, name, run, job) = match parts[..] {
            [owner, name, "actions", "runs", run, "job" | "jobs", job, ..] => {
                (owner, name, Some(run), Some(job))
            }
            [owner, name, "actions", "runs", run, ..] => (owner, name, Some(run), None),
            [owner, name, "runs", job, ..] => (owner, name, None, Some(job)),
            _ => return None,
        };
        Some(Self::Url {
            origin: url.origin().ascii_serialization(),
            repository: format!("{owner}/{name}"),
            run: run.map(str::parse).transpose().ok()?,
            job: job.map(str::parse).transpose().ok()?.map(GitHubJobId),
        })
    }
}
