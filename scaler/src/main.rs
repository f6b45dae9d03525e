use std::{
    io::{self, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::ensure;
use aws_config::BehaviorVersion;
use clap::Parser;
use tartfleet_model::access::Role;
use tartfleet_model::base::{CheckState, parse_duration};
use tartfleet_proto::{ControllerArgs, Credentials, JoinArgs};
use tartfleet_scaler::{aws::Aws, doctor};
use tartfleet_service::{
    DataDir, LogArgs, Probes, init_logs, listen, notify_started, shutdown_signal,
};

/// Buys, replaces and releases a tartfleet cluster's EC2 Mac hosts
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
    /// Get credentials, with a token from `tartfleet token create --role scaler`
    Join(JoinArgs),
    /// Size the node groups, or stand by while another scaler does. To have it only look, set
    /// `scaling: {dry_run: true}` in fleet.yaml
    Run(RunArgs),
    /// Check the node groups' set-up at AWS, and say how to cure what is wrong. It buys and changes
    /// nothing
    Doctor(DoctorArgs),
}

#[derive(clap::Args)]
struct DoctorArgs {
    /// The fleet.yaml, or - for standard input [default: the controller's]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
    #[command(flatten)]
    controller: ControllerArgs,
}

#[derive(clap::Args)]
struct RunArgs {
    #[command(flatten)]
    controller: ControllerArgs,
    /// How often to look at AWS
    #[arg(long, env = "TARTFLEET_INTERVAL", value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
    interval: Duration,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "TARTFLEET_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7464")]
    http: SocketAddr,
    #[command(flatten)]
    logs: LogArgs,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tartfleet_service::main(async {
        let data_dir = cli.data_dir.path()?;
        let RunArgs { controller, interval, http, logs } = match cli.command {
            Command::Run(args) => args,
            Command::Doctor(args) => return args.run(&data_dir).await,
            Command::Join(args) => {
                let name = args.join(&data_dir, Role::Scaler).await?;
                println!("Joined as {name}. Start it with `tartfleet-scaler run`.");
                return Ok(());
            }
        };
        init_logs(logs.log_format, "info");
        let cure = "run `tartfleet-scaler join` first";
        let (client, credentials) = controller.open(&data_dir, Role::Scaler, cure)?;
        let (probes, shutdown) = (Probes::default(), shutdown_signal()?);
        tokio::spawn(probes.clone().serve(listen(http, "http").await?, shutdown.clone()));
        notify_started();
        let config = aws_config::defaults(BehaviorVersion::latest()).load().await;
        let aws = Aws::new(config, credentials.cluster());
        tokio::spawn(client.clone().keep_renewed(credentials, Some(data_dir)));
        let scaling = tartfleet_scaler::run(client, aws, interval, probes);
        shutdown.run_until_cancelled(scaling).await.unwrap_or(Ok(()))
    })
}

impl DoctorArgs {
    async fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let groups = match &self.file {
            Some(file) => doctor::groups_in_file(file)?,
            None => {
                let cure = "give -f fleet.yaml, or run `tartfleet-scaler join` first";
                let (client, _) = self.controller.open(data_dir, Role::Scaler, cure)?;
                client.node_groups().await?
            }
        };
        ensure!(!groups.is_empty(), "the fleet has no node_groups, so there is nothing to check");
        let pin = Credentials::load(data_dir, Role::Scaler)
            .and_then(|credentials| credentials.pin())
            .ok();
        let config = aws_config::defaults(BehaviorVersion::latest()).load().await;
        let checks = doctor::examine(&config, &groups, pin.as_ref()).await;
        let mut out = io::stdout();
        match self.output.as_str() {
            "json" => writeln!(out, "{}", serde_json::to_string_pretty(&checks)?)?,
            _ => checks.iter().try_for_each(|check| writeln!(out, "{check}"))?,
        }
        let failed = checks.iter().filter(|check| check.state == CheckState::Failed).count();
        ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
        Ok(())
    }
}
