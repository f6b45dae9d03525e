//! Making a runner's JIT config: claim it in the store, then ask GitHub once.

use std::{sync::Arc, time::Duration};

use tartfleet_core::ClaimRefused;
use tartfleet_github::Error;
use tartfleet_model::{HandOver, NodeName, RunnerName};
use tokio::time::timeout;
use tonic::Status;
use tracing::warn;

use crate::{leader::Leader, process::Shared};

/// For the call and any tokens that it needs. After this, nothing more is sent under that name.
const PATIENCE: Duration = Duration::from_secs(30);

/// `FAILED_PRECONDITION` means that the runner will never get one.
pub async fn register(
    shared: Arc<Shared>,
    leader: Arc<Leader>,
    node: NodeName,
    runner: RunnerName,
) -> Result<HandOver, Status> {
    let claim = leader.update(|cluster, now| cluster.claim(&node, &runner, now));
    let claim = claim.map_err(|refused| match refused {
        ClaimRefused::NoScaleSet => Status::resource_exhausted(refused.to_string()),
        _ => Status::failed_precondition(refused.to_string()),
    })?;
    let unclaim =
        |why| leader.update(|cluster, now| cluster.registration_refused(&runner, why, now));
    let secrets = shared.secrets.of_pool(&claim.secrets).map_err(|error| {
        unclaim(error.to_string());
        Status::resource_exhausted(error.to_string())
    })?;
    if let Err(unstored) = leader.commit(|_, _| ()).await {
        unclaim(unstored.to_string());
        return Err(unstored.into());
    }

    let client = shared.github.get(&claim.github);
    let answer = timeout(PATIENCE, client.register(&runner, &claim.registrar)).await;
    let error = match answer.unwrap_or(Err(Error::NoAnswer("it took too long".into()))) {
        Ok(registered) => {
            let (id, jit_config) = registered.into_parts();
            // No need to wait for the store: without its id, a registration is found by name.
            leader.update(|cluster, _| cluster.registered(&runner, id));
            return Ok(HandOver {
                jit_config,
                env: claim.env,
                before_job: claim.before_job,
                secrets,
                smoke_test: None,
            });
        }
        Err(error) => error,
    };
    warn!(%runner, %error, "cannot register the runner");
    if error.may_have_worked() {
        leader.update(|cluster, now| cluster.registration_lost(&runner, error.to_string(), now));
        Err(Status::failed_precondition(error.to_string()))
    } else {
        unclaim(error.to_string());
        Err(Status::resource_exhausted(error.to_string()))
    }
}
