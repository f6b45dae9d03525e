//! What the stand-in runner and the stand-in GitHub say to each other: lines of JSON over TCP.
//!
//! The real protocol is private, and nothing of tartfleet's speaks it. Here a connection is a
//! session, so GitHub learns at once when a runner's VM has gone.

use std::time::Duration;

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::github::{Conclusion, RunnerId};

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRunner {
    Hello {
        id: RunnerId,
        secret: String,
        version: Version,
    },
    Started,
    Finished(Conclusion),
    /// A signal ended the job.
    Interrupted,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    Welcome,
    Refused(Refusal),
    Run(Assignment),
    /// End the job now, with this result.
    End(Conclusion),
    /// The job's end has been recorded.
    Goodbye,
    /// The registration was deleted while the runner was idle.
    Removed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// The JIT config has been used, or its registration deleted.
    Unregistered,
    /// Another runner is using the JIT config.
    Conflict,
    Outdated,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub name: String,
    pub repository: String,
    pub run_id: u64,
    /// `None` means until [`ToRunner::End`].
    pub duration: Option<Duration>,
    pub conclusion: Conclusion,
}

pub fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
