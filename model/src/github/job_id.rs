//! GitHub's own id for a job.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The id in webhooks, the REST API and a job's URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GitHubJobId(pub u64);

impl fmt::Display for GitHubJobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
