//! `up`: a controller, a scheduler and this Mac's node in one process.
//!
//! - `full_disk`: how it starts on a full disk.
//! - `refusals`: what to tell a person when it will not start.
//! - `service`: `--install` and `--uninstall`.

mod full_disk;
mod refusals;
mod service;

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Context;
use clap::ArgMatches;
use tartfleet_service::{LogArgs, clock, init_logs, shut_down_on_hangup, shutdown_signal};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::{all_in_one::AllInOne, fleet_file};

/// How long to wait for warm VMs to stop. It is within the 20 s that launchd allows a service for
/// stopping.
const WARM_VMS_STOP: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(mut_arg("config", |config| config.required_unless_present("service")))]
pub struct Args {
    /// Apply the file even if that undoes a later `apply` or `restore`
    #[arg(long, env = "TARTFLEET_OVERWRITE", conflicts_with = "service")]
    overwrite: bool,
    /// Isolate this Mac's VMs from each other and from the Mac, without asking first. It calls sudo
    #[arg(long, env = "TARTFLEET_ISOLATE")]
    isolate: bool,
    /// Keep this file, which the output is appended to, under 10 MiB, with one older copy
    #[arg(long, env = "TARTFLEET_TRIM_LOG", value_name = "FILE")]
    trim_log: Option<PathBuf>,
    #[command(flatten)]
    lasting: Lasting,
    #[command(flatten, next_help_heading = "As a service")]
    service: service::ServiceArgs,
}

/// The flags that an installed service is started with each time.
#[derive(clap::Args)]
struct Lasting {
    /// The fleet.yaml, which is applied if it has changed since the last start. The secret files that it names are read from its folder
    #[arg(long, short = 'f', env = "TARTFLEET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run no VMs on this machine, but only on Macs that join
    #[arg(long, env = "TARTFLEET_NO_NODE")]
    no_node: bool,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    controller: tartfleet_server::Options,
    #[command(flatten, next_help_heading = "This Mac")]
    node: tarter::Options,
}

impl Args {
    pub async fn run(self, data_dir: PathBuf, matches: &ArgMatches) -> anyhow::Result<()> {
        let Self { overwrite, isolate, trim_log, lasting, service } = self;
        if service.is_asked_for() {
            let given = matches.subcommand().map_or(matches, |(_, given)| given);
            return service.run(&lasting, given, &data_dir).await;
        }
        trim_log.into_iter().for_each(tarter::install::keep_trimming);
        init_logs(lasting.logs.log_format, "info");
        let config = lasting.config()?;
        let served = lasting.serve(&data_dir, overwrite, isolate).await;
        served.map_err(|error| refusals::with_cure(error, &config, &data_dir))
    }
}

impl Lasting {
    fn config(&self) -> anyhow::Result<PathBuf> {
        self.config.clone().context("give --config; `tartfleet init` writes a file to start from")
    }

    fn has_node(&self) -> bool {
        !self.no_node && (self.node.tart.is_some() || is_tart_host())
    }

    async fn serve(self, data_dir: &Path, overwrite: bool, isolate: bool) -> anyhow::Result<()> {
        let (config, has_node) = (self.config()?, self.has_node());
        let (yaml, fleet) = fleet_file::read(&config)?;
        if has_node {
            // The secrets are beside the file.
            self.node.keep_from_guests(&fleet_file::folder_of(&config)?)?;
            tarter::install::offer_isolation(&self.node, data_dir, isolate).await?;
        }
        // Signals are caught only now, so that Ctrl-C still ends the question above.
        let shutdown = shutdown_signal()?;
        shut_down_on_hangup(&shutdown)?;
        let node = has_node.then_some(&self.node);
        if !full_disk::wait_for_room(data_dir, node, self.controller.listen, &shutdown).await? {
            return Ok(());
        }
        let started = AllInOne::start(self.controller, data_dir, &config, &yaml, overwrite);
        let mut all = started.await?;
        let _mark = tarter::mark_controller(data_dir)?;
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
