//! Relays a shell between a person and the node that has the held VM.

use std::{future::pending, time::Duration};

use tartfleet_model::node::ShellRequest;
use tartfleet_model::runner::{HeldVm, Hold};
use tartfleet_proto::{
    Identity,
    pb::{self, shell_input::Input, shell_output::Output},
    wire::Wire,
};
use tartfleet_service::now;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::gate::Attempt;
use crate::leader::callbacks::{MAX_SHELLS, Unanswered};

/// A node ends a hold by its own clock, which may be this far ahead of ours.
const SKEW: Duration = Duration::from_secs(2);

pub struct Shell {
    pub hold: Hold,
    pub vm: HeldVm,
    pub opening: pb::ShellOpening,
    pub inputs: Streaming<pb::ShellInput>,
    pub outputs: mpsc::Sender<Result<pb::ShellOutput, Status>>,
}

impl Shell {
    pub async fn relay(mut self, attempt: Attempt, person: Identity) {
        let (leader, outputs) = (&attempt.leader, self.outputs.clone());
        if let Err(status) = leader.relay_while_wanted(&person, &outputs, self.run(&attempt)).await
        {
            outputs.send(Err(status)).await.ok();
        }
    }

    async fn run(&mut self, attempt: &Attempt) -> Result<(), Status> {
        let Self { hold, vm: HeldVm { runner, node, .. }, opening, inputs, outputs } = self;
        let (leader, request) = (&attempt.leader, |id| ShellRequest { id, runner: runner.clone() });
        let refusal = |why| match why {
            Unanswered::TooMany => Status::resource_exhausted(format!(
                "{MAX_SHELLS} shells are open already; close one"
            )),
            Unanswered::NodeAway => Status::failed_precondition(format!(
                "the VM is on {node}, which is not answering; see `tartfleet describe node {node}`"
            )),
        };
        let resend = |node: &_| leader.resend_assignment(node);
        let asked = leader.shells.ask(node, request, &resend).await;
        let (_request, mut end) = asked.map_err(|why| attempt.refuse(refusal(why)))?;
        // The node runs nothing until it has the opening, so no shell misses the audit log.
        attempt.audit().await?;
        let show = async |output| outputs.send(Ok(pb::ShellOutput { output: Some(output) })).await;
        show(Output::Opened(hold.to_wire())).await.ok();

        let down = async {
            let mut next = Some(pb::ShellInput { input: Some(Input::Open(opening.clone())) });
            while let Some(input) = next {
                end.inputs.send(Ok(input)).await.ok();
                next = inputs.message().await.ok().flatten();
            }
            pending().await
        };
        let up = async {
            while let Some(pb::ShellOutput { output }) = end.outputs.message().await.ok()? {
                match output {
                    Some(Output::ExitCode(code)) => return Some(code),
                    Some(text @ (Output::Stdout(_) | Output::Stderr(_))) => {
                        show(text).await.ok()?
                    }
                    Some(Output::Opened(_) | Output::Request(_)) | None => {}
                }
            }
            None
        };
        let exit_code = tokio::select! {
            exit_code = up => exit_code,
            never = down => never,
        };

        // A VM that is deleted takes its shells with it, which looks like any other failure.
        let is_over = now() + SKEW >= hold.expires
            || leader.read(|cluster| cluster.hold_on(runner).is_none());
        match exit_code {
            Some(code) if code == 0 || !is_over => {
                show(Output::ExitCode(code)).await.ok();
                Ok(())
            }
            _ if is_over => {
                Err(Status::aborted(format!("{} has ended, and its VM is gone", hold.id)))
            }
            _ => Err(Status::aborted(format!(
                "the connection to {node} broke; the VM is still held, so try again"
            ))),
        }
    }
}
