//! `up`: a controller, a scheduler and this Mac's node in one process.
//!
//! - `full_disk`: how it starts on a full disk.
//! - `refusals`: what to tell a person when it will not start.

mod full_disk;
mod refusals;

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use tartfleet_service::{LogArgs, clock, init_logs, shut_down_on_hangup, shutdown_signal};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::{all_in_one::AllInOne, fleet_file};

/// How long to wait for warm VMs to stop. It is within the 20 s that launchd allows a service for
/// stopping.
const WARM_VMS_STOP: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The fleet.yaml, which is applied if it has changed since the last start. The secret files that it names are read from its folder
    #[arg(long, short = 'f', env = "TARTFLEET_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Apply the file even if that undoes a later `apply` or `restore`
    #[arg(long, env = "TARTFLEET_OVERWRITE")]
    overwrite: bool,
    /// Run no VMs on this machine, but only on Macs that join
    #[arg(long, env = "TARTFLEET_NO_NODE")]
    no_node: bool,
    /// Isolate this Mac's VMs from each other and from the Mac, without asking first. It calls sudo
    #[arg(long, env = "TARTFLEET_ISOLATE")]
    isolate: bool,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    controller: tartfleet_server::Options,
    #[command(flatten, next_help_heading = "This Mac")]
    node: tarter::Options,
}

impl Args {
    pub async fn run(self, data_dir: PathBuf) -> anyhow::Result<()> {
        init_logs(self.logs.log_format, "info");
        let config = self.config.clone();
        self.serve(&data_dir).await.map_err(|error| refusals::with_cure(error, &config, &data_dir))
    }

    async fn serve(self, data_dir: &Path) -> anyhow::Result<()> {
        let (yaml, fleet) = fleet_file::read(&self.config)?;
        let has_node = !self.no_node && (self.node.tart.is_some() || is_tart_host());
        if has_node {
            // The secrets are beside the file.
            self.node.keep_from_guests(&fleet_file::folder_of(&self.config)?)?;
            tarter::install::offer_isolation(&self.node, data_dir, self.isolate).await?;
        }
        // Signals are caught only now, so that Ctrl-C still ends the question above.
        let shutdown = shutdown_signal()?;
        shut_down_on_hangup(&shutdown)?;
        let node = has_node.then_some(&self.node);
        if !full_disk::wait_for_room(data_dir, node, self.controller.listen, &shutdown).await? {
            return Ok(());
        }
        let started =
            AllInOne::start(self.controller, data_dir, &self.config, &yaml, self.overwrite);
        let mut all = started.await?;
        for pool in fleet.pools_beyond_webhooks(all.webhook.is_some()) {
            warn!(pool = %pool.name, "no webhook can reach it; give --webhook or sqs_queue_url");
        }
        fleet.warnings().iter().for_each(|warning| warn!("{warning}"));
        let node = if has_node && tarter::is_in_use(&data_dir.join("node")) {
            // This is the case after `tarter install`, whose launchd agent has this folder's
            // credentials and VMs.
            info!("a tarter is already running this Mac's VMs, so they are left to it");
            None
        } else if has_node {
            Some(all.add_node(None, data_dir.into(), self.node, all.member_probes()).await?)
        } else {
            info!(
                "this machine runs no VMs; add Macs with `tartfleet token create` and `tarter join`"
            );
            None
        };
        info!("tartfleet is up; stopping it leaves running jobs alone");
        if all.run_until(shutdown.run_until_cancelled(clock::stepped(0))).await?.is_some() {
            warn!("the clock was wrong, and so are this run's certificates; starting again");
            all.stop().await?;
            let arguments = std::env::args_os().skip(1).filter(|arg| arg != "--overwrite");
            let mut again = Command::new(std::env::current_exe()?);
            return Err(again.args(arguments).env_remove("TARTFLEET_OVERWRITE").exec().into());
        }
        // Stop the warm VMs. Nothing else would, and they hold the two VM slots of someone's own
        // Mac.
        if let Some(node) = node
            && !matches!(timeout(WARM_VMS_STOP, all.stop_warm_vms(&node)).await, Ok(Ok(())))
        {
            warn!("warm VMs may be left until the next start; `tart list` shows them");
        }
        all.stop().await
    }
}

/// Whether this machine is one that runs VMs, when no flag says where Tart is.
pub fn is_tart_host() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    cfg!(target_os = "macos")
        || std::env::split_paths(&path).any(|folder| folder.join("tart").is_file())
}
