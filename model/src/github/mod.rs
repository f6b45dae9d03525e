//! The types that are specific to GitHub.
//!
//! - `config`: the `github` block of `fleet.yaml`.
//! - `url`: the repository, organisation or enterprise where runners register.
//! - `scale_set`: runner scale sets.
//! - `runner_program`: releases of the Actions runner.
//! - `run`: who started a workflow run.
//! - `job_id`: GitHub's own id for a job.

mod config;
mod job_id;
mod run;
mod runner_program;
mod scale_set;
mod url;

pub use self::url::{GitHubUrl, Scope};
pub use config::{App, GitHub};
pub use job_id::GitHubJobId;
pub use run::RunOrigin;
pub use runner_program::{PoolProgram, RunnerProgram};
pub use scale_set::{
    Registrar, ScaleSetId, ScaleSetName, ScaleSetUpdate, SessionId, label_difference,
};
