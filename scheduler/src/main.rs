use std::{net::SocketAddr, process::ExitCode};

use clap::Parser;
use tartfleet_model::access::Role;
use tartfleet_proto::{ControllerArgs, JoinArgs};
use tartfleet_service::{
    DataDir, LogArgs, Probes, init_logs, listen, notify_started, shutdown_signal,
};

/// Chooses the Mac for each tartfleet runner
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
    /// Get credentials, with a token from `tartfleet token create --role scheduler`
    Join(JoinArgs),
    /// Place runners, or stand by while another scheduler does
    Run {
        #[command(flatten)]
        controller: ControllerArgs,
        /// Where to serve /healthz, /readyz and /metrics
        #[arg(long, env = "TARTFLEET_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7462")]
        http: SocketAddr,
        #[command(flatten)]
        logs: LogArgs,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tartfleet_service::main_on_half_the_cores(async {
        let data_dir = cli.data_dir.path()?;
        match cli.command {
            Command::Join(args) => {
                let name = args.join(&data_dir, Role::Scheduler).await?;
                println!("Joined as {name}. Start it with `tartfleet-scheduler run`.");
                Ok(())
            }
            Command::Run { controller, http, logs } => {
                init_logs(logs.log_format, "info");
                let cure = "run `tartfleet-scheduler join` first";
                let (client, credentials) = controller.open(&data_dir, Role::Scheduler, cure)?;
                tokio::spawn(client.clone().keep_renewed(credentials, Some(data_dir)));
                let (probes, shutdown) = (Probes::default(), shutdown_signal()?);
                tokio::spawn(probes.clone().serve(listen(http, "http").await?, shutdown.clone()));
                notify_started();
                // On a worker, so that news of a runner need not cross to another thread.
                tokio::spawn(tartfleet_scheduler::run(client, probes, shutdown)).await?
            }
        }
    })
}
