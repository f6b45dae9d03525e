//! Finds the job or the runner that a person has named.

use tartfleet_model::{job::Job, job::JobQuery, runner::Runner};
use tartfleet_proto::wire::Malformed;
use tartfleet_service::now;
use tonic::Status;

use crate::{leader::Leader, sources::Sources};

/// Looks up our own ids in the cluster, and leaves any other id or URL to the job's source.
pub async fn job(sources: &Sources, leader: &Leader, target: &str) -> Result<Job, Status> {
    match target.parse().map_err(Malformed::from)? {
        JobQuery::Ours(id) => leader
            .read(|cluster| cluster.find_job(&id).cloned())
            .ok_or_else(|| Status::not_found(format!("no job {id} is remembered; try its URL"))),
        query => sources.for_query(&query).find_job(leader, query).await,
    }
}

/// `target` is the runner's name, or names the job that it took.
pub async fn runner(sources: &Sources, leader: &Leader, target: &str) -> Result<Runner, Status> {
    if let Ok(name) = target.parse() {
        let runner = leader.read(|cluster| cluster.runner(&name).cloned());
        return runner.ok_or_else(|| Status::not_found(format!("no runner {name} is remembered")));
    }
    let job = job(sources, leader, target).await?;
    let explanation = leader.read(|cluster| cluster.explain(job, now()));
    let no_runner = || Status::not_found(format!("it has no runner here. {}", explanation.summary));
    explanation.runner.ok_or_else(no_runner)
}
