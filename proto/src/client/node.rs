//! The calls of the node role.

use tartfleet_model::{Assignment, Checksum, JitConfig, NodeStatus, RunnerName};
use tokio::sync::watch;
use tokio_stream::{Stream, StreamExt, wrappers::WatchStream};
use tonic::Streaming;

use super::{Client, Error};
use crate::{
    pb::{self, nodes_client::NodesClient},
    wire::Wire,
};

/// A node's open stream. Dropping it hangs up.
pub struct Assignments(Streaming<pb::Assignment>);

impl Assignments {
    /// Safe to cancel. After an error the stream is over.
    pub async fn next(&mut self) -> Result<Assignment, Error> {
        let closed = || Error::Unreachable("the controller closed the stream".into());
        Ok(Assignment::from_wire(self.0.message().await?.ok_or_else(closed)?)?)
    }
}

impl Client {
    /// Opens the node's stream. The present `status` is sent at once, and then each new one.
    pub async fn attend(&self, status: &watch::Receiver<NodeStatus>) -> Result<Assignments, Error> {
        let call = async |channel| {
            let statuses = WatchStream::new(status.clone()).map(|status| status.to_wire());
            NodesClient::new(channel).attend(statuses).await
        };
        self.call(call).await.map(Assignments)
    }

    /// `FailedPrecondition` means that the runner will never get one. Other errors may pass.
    pub async fn fetch_jit_config(&self, runner: &RunnerName) -> Result<JitConfig, Error> {
        let call = async |channel| {
            let request = pb::FetchJitConfigRequest { runner: runner.to_wire() };
            NodesClient::new(channel).fetch_jit_config(request).await
        };
        Ok(JitConfig::new(self.call(call).await?.jit_config))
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
