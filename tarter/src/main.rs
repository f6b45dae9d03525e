//! The `tarter` command.

use std::{io::Write, net::SocketAddr, process::ExitCode};

use clap::Parser;
use tartfleet_model::Role;
use tartfleet_proto::{ControllerArgs, JoinArgs};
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
    Join(JoinArgs),
    /// Run the VMs that the controller assigns. Stopping it leaves them and their jobs running
    Run(Box<RunArgs>),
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
    options: tarter::Options,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tartfleet_service::main(async {
        let data_dir = cli.data_dir.path()?;
        match cli.command {
            Command::Join(args) => {
                let name = args.join(&data_dir, Role::Node).await?;
                Ok(writeln!(std::io::stdout(), "Joined as {name}. Now start `tarter run`.")?)
            }
            Command::Run(args) => {
                init_logs(args.logs.log_format, "info");
                let shutdown = shutdown_signal()?;
                let how_to_join = "first run `tarter join --controller ADDR --token TOKEN`";
                let (client, credentials) =
                    args.controller.open(&data_dir, Role::Node, how_to_join)?;
                let probes = Probes::default();
                let listener = listen(args.http, "http").await?;
                tokio::spawn(probes.clone().serve(listener, shutdown.clone()));
                let (state_dir, cluster) = (data_dir.join("node"), credentials.cluster()?);
                tarter::run(args.options, state_dir, client, cluster, probes, shutdown).await
            }
        }
    })
}
