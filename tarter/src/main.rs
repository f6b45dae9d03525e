//! The `tarter` command.

mod join;

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::ensure;
use clap::{CommandFactory, FromArgMatches, Parser};
use tarter::{
    Options,
    install::{Consent, Flags, Plan, Service},
    verify,
};
use tartfleet_model::access::Role;
use tartfleet_model::base::{CheckState, ImageRef};
use tartfleet_proto::{ControllerArgs, Credentials};
use tartfleet_service::{DataDir, LogArgs, Probes, init_logs, listen, shutdown_signal};

/// Runs a tartfleet cluster's VMs on this Mac
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    data_dir: DataDir,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add this Mac to a cluster
    Join(join::Join),
    /// Run the VMs that the controller assigns. Stopping it leaves them and their jobs running
    Run {
        #[command(flatten)]
        args: RunArgs,
        /// Keep this file, which the output is appended to, under 10 MiB, with one older copy
        #[arg(long, env = "TARTFLEET_TRIM_LOG", value_name = "FILE")]
        trim_log: Option<PathBuf>,
    },
    /// Check that this Mac is fit for jobs, and say how to cure what is not
    Doctor(DoctorArgs),
    /// Boot two VMs, and try each thing that tartfleet assumes of Tart, macOS and the image
    Verify(VerifyArgs),
    /// Prepare this Mac for VMs, and have launchd keep `tarter run` going with these flags
    Install {
        #[command(flatten)]
        consent: Consent,
        /// Drop the flags of the earlier install, which otherwise stay unless they are given again
        #[arg(long)]
        reset: bool,
        #[command(flatten, next_help_heading = "For `tarter run`")]
        args: RunArgs,
    },
    /// Put back all that `install` changed. VMs, images and the data folder stay
    Uninstall {
        #[command(flatten)]
        consent: Consent,
        /// The tart program [default: the one on PATH, or Homebrew's]
        #[arg(long, env = "TARTFLEET_TART", value_name = "PATH")]
        tart: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
struct RunArgs {
    #[command(flatten)]
    controller: ControllerArgs,

    /// Where to answer /healthz, /readyz and /metrics
    #[arg(long, env = "TARTFLEET_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7463")]
    http: SocketAddr,

    #[command(flatten)]
    logs: LogArgs,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct DoctorArgs {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,

    /// The image or local VM to boot a test VM from [default: an image that Tart has]
    #[arg(long)]
    image: Option<ImageRef>,

    #[command(flatten, next_help_heading = "If tarter is not running")]
    options: Options,
}

#[derive(clap::Args)]
struct VerifyArgs {
    /// How to print the result. The JSON holds no secret, and can be attached to a bug report
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,

    /// The image or local VM to boot from [default: an image that Tart has]
    #[arg(long)]
    image: Option<ImageRef>,

    #[command(flatten, next_help_heading = "As for `tarter run`")]
    options: Options,
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    tartfleet_service::main(async {
        let data_dir = cli.data_dir.path()?;
        match cli.command {
            Command::Join(args) => {
                let name = args.run(&data_dir).await?;
                Ok(writeln!(
                    io::stdout(),
                    "Joined as {name}. Now start `tarter run`, or `tarter install` it."
                )?)
            }
            Command::Run { args, trim_log } => {
                trim_log.into_iter().for_each(tarter::install::keep_trimming);
                args.run(&data_dir).await
            }
            Command::Doctor(args) => args.run(&data_dir).await,
            Command::Verify(args) => args.run(&data_dir).await,
            Command::Install { consent, reset, .. } => {
                let given = matches.subcommand().map_or(&matches, |(_, given)| given);
                let flags = Flags::gather::<RunArgs>(Service::Tarter, given, reset)?;
                let RunArgs { options, .. } = flags.parse()?;
                let plan =
                    Plan::install(Service::Tarter, &options, true, &data_dir, &flags).await?;
                write!(io::stdout(), "{flags}")?;
                plan.carry_out(consent, "Installed. Now try `tarter doctor`.").await
            }
            Command::Uninstall { consent, tart } => {
                let options = Options { tart, ..Options::default() };
                let plan = Plan::uninstall(Service::Tarter, &options, &data_dir).await?;
                plan.carry_out(consent, "Uninstalled.").await
            }
        }
    })
}

impl RunArgs {
    async fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        init_logs(self.logs.log_format, "info");
        let shutdown = shutdown_signal()?;
        let how_to_join = "first run `tarter join --controller ADDR --token TOKEN`";
        let (client, credentials) = self.controller.open(data_dir, Role::Node, how_to_join)?;
        let probes = Probes::default();
        let listener = listen(self.http, "http").await?;
        tokio::spawn(probes.clone().serve(listener, shutdown.clone()));
        let (state_dir, cluster) = (data_dir.join("node"), credentials.cluster());
        tokio::spawn(client.clone().keep_renewed(credentials, Some(data_dir.into())));
        tarter::run(self.options, state_dir, client, cluster, probes, shutdown).await
    }
}

impl DoctorArgs {
    async fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let cluster =
            Credentials::load(data_dir, Role::Node).map(|credentials| credentials.cluster()).ok();
        let (state_dir, interrupted) = (data_dir.join("node"), shutdown_signal()?);
        let checks =
            tarter::doctor(&self.options, &state_dir, cluster, self.image, interrupted).await?;
        match self.output.as_str() {
            "json" => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&checks)?)?,
            _ => checks.iter().try_for_each(|check| writeln!(io::stdout(), "{check}"))?,
        }
        let failed = checks.iter().filter(|check| check.state == CheckState::Failed).count();
        ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
        Ok(())
    }
}

impl VerifyArgs {
    async fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let is_json = self.output == "json";
        let show = |step: &verify::Step| {
            // A reader that has gone must not keep the VMs from being deleted.
            let _ = if is_json {
                writeln!(io::stderr(), "{step}")
            } else {
                writeln!(io::stdout(), "{step}")
            };
        };
        let report =
            verify::verify(&self.options, data_dir, self.image, show, shutdown_signal()?).await?;
        if is_json {
            writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
        }
        let failed = report.steps.iter().filter(|step| step.finding.state == verify::State::Failed);
        let failed: Vec<_> = failed.map(|step| step.name).collect();
        ensure!(failed.is_empty(), "these steps failed: {}", failed.join(", "));
        Ok(())
    }
}
