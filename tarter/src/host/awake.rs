//! Keeps the Mac from idle sleep while the node has work. That needs no privilege, and changes no
//! setting.

use std::{process::Stdio, sync::Arc, time::Duration};

use tartfleet_model::base::printable;
use tartfleet_model::node::{ImageState, NodeStatus};
use tartfleet_model::runner::Phase;
use tokio::{
    process::Command,
    sync::watch,
    time::{sleep, timeout},
};

use super::tools::{Error, Tool, Tools};
use crate::Shared;

/// The Mac is kept awake this long after its work ends. It would otherwise sleep at once, in the
/// gap before the next piece of work.
const LINGER: Duration = Duration::from_secs(3);
/// A `caffeinate` that has run this long is taken to work.
const PROOF: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// A warm VM does not count as work, as it loses nothing if the Mac sleeps.
pub fn has_work(status: &NodeStatus) -> bool {
    status.vms.iter().any(|vm| vm.phase != Phase::Warm && !vm.phase.has_ended())
        || status.images.iter().any(|image| image.state == ImageState::Fetching)
}

pub async fn keep_awake(shared: Arc<Shared>, mut busy: watch::Receiver<bool>) {
    while busy.wait_for(|&busy| busy).await.is_ok() {
        tokio::select! {
            () = become_idle(&mut busy) => {}
            complaint = caffeinate(&shared.tools, || record_error(&shared, None)) => {
                record_error(&shared, Some(Error { tool: Tool::Caffeinate, complaint }));
                sleep(RETRY).await;
            }
        }
    }
}

async fn become_idle(busy: &mut watch::Receiver<bool>) {
    while busy.wait_for(|&busy| !busy).await.is_ok()
        && timeout(LINGER, busy.wait_for(|&busy| busy)).await.is_ok()
    {}
}

/// Holds off sleep until it is dropped, and calls `working` once that is seen to work. If it
/// returns, it says why it could not.
pub async fn caffeinate(tools: &Tools, working: impl FnOnce()) -> String {
    let mut command = match tools.path(Tool::Caffeinate) {
        Ok(program) => Command::new(program),
        Err(error) => return error.complaint,
    };
    // With `-w` it ends with this process, even if that is killed.
    command.args(["-i", "-w", &std::process::id().to_string()]);
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut ended = std::pin::pin!(command.output());
    let output = match timeout(PROOF, &mut ended).await {
        Ok(output) => output,
        Err(_) => {
            working();
            ended.await
        }
    };
    match output {
        Ok(output) if output.stderr.is_empty() => output.status.to_string(),
        Ok(output) => printable(String::from_utf8_lossy(&output.stderr).trim(), 300),
        Err(error) => error.to_string(),
    }
}

/// Lets the `sleep` check know whether the Mac can be kept awake.
fn record_error(shared: &Shared, error: Option<Error>) {
    let mut recorded = shared.awake_error.lock();
    if *recorded != error {
        *recorded = error;
        shared.recheck_host.notify_one();
    }
}
