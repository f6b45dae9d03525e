//! Answers the controller's requests for a shell in a held VM.

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::{Stream, StreamExt, stream};
use tartfleet_model::node::{Assignment, NodeStatus, ShellRequest};
use tartfleet_proto::pb::{self, shell_input::Input, shell_output::Output};
use tokio::{
    io::AsyncRead,
    sync::{Mutex, mpsc, watch::Receiver},
    time::{Interval, MissedTickBehavior, interval},
};
use tokio_util::io::ReaderStream;
use tonic::Streaming;

use crate::{
    Shared,
    request_tasks::RequestTasks,
    tart::{Attached, TerminalSize},
};

const SHELL: &str = include_str!("../guest/shell.sh");
/// Connections to a guest in quick succession can crash `tart run`.
const SPACING: Duration = Duration::from_secs(1);
const PART_BYTES: usize = 32 * 1024;
/// The exit code of a command that did not exit by itself, as in `tart exec` and `ssh`.
const NO_EXIT_CODE: u32 = 255;

struct Shells {
    shared: Arc<Shared>,
    status: Receiver<NodeStatus>,
    pacing: Mutex<Interval>,
}

pub async fn serve(
    shared: Arc<Shared>,
    mut assignment: Receiver<Option<Assignment>>,
    status: Receiver<NodeStatus>,
) {
    let mut pacing = interval(SPACING);
    pacing.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let shells = Arc::new(Shells { shared, status, pacing: pacing.into() });
    let mut tasks = RequestTasks::default();
    while assignment.changed().await.is_ok() {
        let requests =
            assignment.borrow().as_ref().map(|assignment| assignment.shell_requests.clone());
        tasks.sync(
            requests
                .into_iter()
                .flatten()
                .map(|request| (request.id, shells.clone().answer(request))),
        );
    }
}

impl Shells {
    async fn answer(self: Arc<Self>, request: ShellRequest) {
        let (outputs, mut inputs) = match self.shared.client.serve_shell(request.id).await {
            Ok(call) => call,
            Err(error) => return tracing::debug!(%error, "a shell was not taken"),
        };
        let exit_code = match self.run(&request, &mut inputs, &outputs).await {
            Ok(exit_code) => exit_code,
            Err(error) => {
                outputs.send(Output::Stderr(format!("tarter: {error:#}\r\n").into())).await.ok();
                NO_EXIT_CODE
            }
        };
        outputs.send(Output::ExitCode(exit_code)).await.ok();
        // Wait for the controller to hang up. If we did so first, output that is still on its way
        // would be lost.
        while let Ok(Some(_)) = inputs.message().await {}
    }

    async fn run(
        &self,
        ShellRequest { runner, .. }: &ShellRequest,
        inputs: &mut Streaming<pb::ShellInput>,
        outputs: &mpsc::Sender<Output>,
    ) -> anyhow::Result<u32> {
        let Some(Input::Open(opening)) = inputs.message().await?.and_then(|input| input.input)
        else {
            anyhow::bail!("the shell was never opened");
        };
        self.pacing.lock().await.tick().await;
        // A shell opens only in a held VM, whatever the controller asks, so it can never disturb a
        // job.
        let is_held = self.status.borrow().vms.iter().any(|vm| vm.name == *runner && vm.held);
        ensure!(is_held, "{runner} is not held");

        tracing::info!(%runner, "opening a shell");
        let mut arguments = vec![runner.as_str()];
        arguments.extend(opening.command.iter().map(String::as_str));
        let Attached { mut child, mut keyboard, stdout, stderr } =
            self.shared.tart.attach(runner, SHELL, &arguments, opening.terminal.map(size))?;
        let down = async {
            while let Ok(Some(pb::ShellInput { input })) = inputs.message().await {
                match input {
                    Some(Input::Stdin(bytes)) => keyboard.send(&bytes).await,
                    Some(Input::EndOfStdin(_)) => keyboard.close(),
                    Some(Input::Resize(new)) => keyboard.resize(size(new)),
                    Some(Input::Open(_)) | None => {}
                }
            }
            pending().await
        };
        let up = async {
            let (stdout, stderr) = (parts(stdout).map(Output::Stdout), parts(stderr));
            let mut all = stream::select(stdout, stderr.map(Output::Stderr));
            while let Some(output) = all.next().await {
                outputs.send(output).await.ok().context("the controller has hung up")?;
            }
            Ok(child.wait().await?.code().map_or(NO_EXIT_CODE, i32::cast_unsigned))
        };
        tokio::select! {
            ended = up => ended,
            never = down => never,
        }
    }
}

/// Reads output in parts. A terminal ends with an error and a pipe without one, and both count as
/// the end.
fn parts(output: impl AsyncRead + Send + 'static) -> impl Stream<Item = Vec<u8>> + Unpin {
    let parts = ReaderStream::with_capacity(output, PART_BYTES);
    parts.filter_map(async |part| part.ok().map(Vec::from)).boxed()
}

fn size(pb::TerminalSize { rows, columns }: pb::TerminalSize) -> TerminalSize {
    let [rows, columns] = [rows, columns].map(|count| count.try_into().unwrap_or(u16::MAX));
    TerminalSize::new(rows, columns)
}
