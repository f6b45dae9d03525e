//! The calls of the node role.

use std::sync::atomic::Ordering;

use std::collections::{BTreeMap, HashMap};

use tartfleet_model::base::{Checksum, EnvName, ImageRef, RunnerName};
use tartfleet_model::fleet::RegistryLogin;
use tartfleet_model::node::{Assignment, NodeStatus};
use tartfleet_model::runner::{HandOver, JitConfig, SecretValues};
use tokio::sync::watch;
use tokio_stream::{Stream, StreamExt, wrappers::WatchStream};
use tonic::Streaming;

use super::{Client, Error};
use crate::{
    pb::{self, nodes_client::NodesClient},
    wire::{Malformed, Wire, newer},
};

/// A node's open stream. Dropping it hangs up.
pub struct Assignments {
    stream: Streaming<pb::Assignment>,
    client: Client,
    /// The index of the controller that it comes from.
    from: usize,
}

impl Assignments {
    /// Safe to cancel. After an error the stream is over.
    pub async fn next(&mut self) -> Result<Assignment, Error> {
        let closed = || Error::Unreachable("the controller closed the stream".into());
        let message = self.stream.message().await.map_err(Error::from);
        if let Err(Error::Unreachable(_)) = message {
            self.client.pass_over(self.from);
        }
        Ok(newer::assignment(message?.ok_or_else(closed)?)?)
    }
}

impl Client {
    /// Opens the node's stream. The present `status` is sent at once, and then each new one.
    pub async fn attend(&self, status: &watch::Receiver<NodeStatus>) -> Result<Assignments, Error> {
        let call = async |channel| {
            let statuses = WatchStream::new(status.clone()).map(|status| status.to_wire());
            NodesClient::new(channel).attend(statuses).await
        };
        let stream = self.call(call).await?;
        Ok(Assignments { stream, client: self.clone(), from: self.leader.load(Ordering::Relaxed) })
    }

    /// `FailedPrecondition` means that the runner will never get one. Other errors may pass.
    pub async fn fetch_jit_config(&self, runner: &RunnerName) -> Result<HandOver, Error> {
        let call = async |channel| {
            let request =
                pb::FetchJitConfigRequest { runner: runner.to_wire(), runs_smoke_tests: true };
            NodesClient::new(channel).fetch_jit_config(request).await
        };
        let given = self.call(call).await?;
        let (env, files) = (by_variable(given.secret_env)?, by_variable(given.secret_files)?);
        Ok(HandOver {
            jit_config: JitConfig::new(given.jit_config),
            env: by_variable(given.env)?,
            before_job: given.before_job,
            secrets: SecretValues { env, files },
            smoke_test: given.smoke_test,
        })
    }

    pub async fn fetch_registry_login(
        &self,
        image: &ImageRef,
    ) -> Result<Option<RegistryLogin>, Error> {
        let call = async |channel| {
            let request = pb::FetchRegistryLoginRequest { image: image.to_wire() };
            NodesClient::new(channel).fetch_registry_login(request).await
        };
        let pb::FetchRegistryLoginResponse { username, password } = self.call(call).await?;
        Ok((!username.is_empty()).then_some(RegistryLogin { username, password }))
    }

    /// Answers a log request with `parts` of whole lines, each up to 64 KiB. It goes to the
    /// controller that answered last, which is the one that asked, and has no time limit.
    pub async fn send_log(
        &self,
        request: u64,
        parts: impl Stream<Item = String> + Send + 'static,
    ) -> Result<(), Error> {
        let parts = tokio_stream::once(String::new()).chain(parts);
        let parts = parts.map(move |text| pb::SendLogRequest { request, text });
        let mut taken = NodesClient::new(self.last_leader()?).send_log(parts).await?.into_inner();
        taken.message().await.map(drop).map_err(Into::into)
    }

    /// The archive of a runner program, in parts. It has not been checked.
    pub async fn fetch_runner_program(
        &self,
        sha256: &Checksum,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, Error>> + Unpin + use<>, Error> {
        let call = async |channel| {
            let request = pb::FetchRunnerProgramRequest { sha256: sha256.to_wire() };
            NodesClient::new(channel).fetch_runner_program(request).await
        };
        Ok(self.call(call).await?.map(|answer| Ok(answer?.part)))
    }
}

fn by_variable<T>(wire: HashMap<String, T>) -> Result<BTreeMap<EnvName, T>, Malformed> {
    wire.into_iter().map(|(name, value)| Ok((name.parse()?, value))).collect()
}
