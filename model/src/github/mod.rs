//! The types that are specific to GitHub.
//!
//! - `config`: the `github` block of `fleet.yaml`.
//! - `url`: the repository, organisation or enterprise where runners register.
//! - `scale_set`: runner scale sets.
//! - `runner_program`: releases of the Actions runner.
//! - `job_query`: GitHub's job ids, and the ways in which people name a job.

mod config;
mod job_query;
mod runner_program;
mod scale_set;
mod url;

pub use self::url::{GitHubUrl, Scope};
pub use config::{App, GitHub};
pub use job_query::{GitHubJobId, JobQuery};
pub use runner_program::{PoolProgram, RunnerProgram};
pub use scale_set::{
    Registrar, ScaleSetId, ScaleSetName, ScaleSetUpdate, SessionId, label_difference,
};
