//! Holds, and both ends of a shell in a held VM.

use std::time::Duration;

use tartfleet_model::base::{PoolName, Repository};
use tartfleet_model::runner::Hold;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Streaming;

use super::{Client, Error};
use crate::{
    pb::{
        self, holds_client::HoldsClient, nodes_client::NodesClient, shell_input::Input,
        shell_output::Output,
    },
    wire::{Malformed, Wire},
};

/// A person's end of a shell. Dropping it hangs up.
pub struct Shell {
    pub hold: Hold,
    pub inputs: mpsc::Sender<Input>,
    outputs: Streaming<pb::ShellOutput>,
}

impl Shell {
    /// Returns the next output. Nothing follows the exit code. Safe to cancel.
    pub async fn next(&mut self) -> Result<Output, Error> {
        next_output(&mut self.outputs).await
    }
}

async fn next_output(outputs: &mut Streaming<pb::ShellOutput>) -> Result<Output, Error> {
    loop {
        let closed = || Error::Unreachable("the controller closed the shell".into());
        if let Some(output) = outputs.message().await?.ok_or_else(closed)?.output {
            return Ok(output);
        }
    }
}

impl Client {
    pub async fn hold(
        &self,
        pool: Option<PoolName>,
        repository: Option<Repository>,
        length: Duration,
    ) -> Result<Hold, Error> {
        let (pool, repository, length) = (pool.to_wire(), repository.to_wire(), length.to_wire());
        let request = pb::CreateHoldRequest { pool, repository, length };
        let call = async |channel| HoldsClient::new(channel).create_hold(request.clone()).await;
        Ok(Wire::from_wire(self.call(call).await?)?)
    }

    pub async fn holds(&self) -> Result<Vec<Hold>, Error> {
        let call =
            async |channel| HoldsClient::new(channel).list_holds(pb::ListHoldsRequest {}).await;
        Ok(Wire::from_wire(self.call(call).await?.holds)?)
    }

    /// `target` is a hold's id, or the job or the runner whose VM it has.
    pub async fn unhold(&self, target: &str) -> Result<Hold, Error> {
        let request = || pb::DeleteHoldRequest { target: target.into() };
        let call = async |channel| HoldsClient::new(channel).delete_hold(request()).await;
        Ok(Wire::from_wire(self.call(call).await?)?)
    }

    pub async fn open_shell(&self, opening: pb::ShellOpening) -> Result<Shell, Error> {
        let call = async |channel| {
            let (inputs, later) = mpsc::channel(1);
            let all = tokio_stream::once(Input::Open(opening.clone()));
            let all = all.chain(ReceiverStream::new(later));
            let all = all.map(|input| pb::ShellInput { input: Some(input) });
            Ok(HoldsClient::new(channel).open_shell(all).await?.map(|outputs| (inputs, outputs)))
        };
        let (inputs, mut outputs) = self.call(call).await?;
        let Output::Opened(hold) = next_output(&mut outputs).await? else {
            return Err(Malformed::Missing("Hold").into());
        };
        Ok(Shell { hold: Wire::from_wire(hold)?, inputs, outputs })
    }

    /// A node's answer to a shell request. It goes to the controller that asked, as a log does.
    pub async fn serve_shell(
        &self,
        request: u64,
    ) -> Result<(mpsc::Sender<Output>, Streaming<pb::ShellInput>), Error> {
        let (outputs, later) = mpsc::channel(1);
        let all = tokio_stream::once(Output::Request(request)).chain(ReceiverStream::new(later));
        let all = all.map(|output| pb::ShellOutput { output: Some(output) });
        Ok((outputs, NodesClient::new(self.last_leader()?).serve_shell(all).await?.into_inner()))
    }
}
