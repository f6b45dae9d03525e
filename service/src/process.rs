//! How a process starts, logs and ends.

use std::{
    error::Error,
    io::{self, IsTerminal, Write},
    process::{Command, ExitCode},
    thread::available_parallelism,
    time::Duration,
};

use sd_notify::NotifyState;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct LogArgs {
    /// How to write logs. TARTFLEET_LOG sets their level, as in `debug`
    #[arg(long, env = "TARTFLEET_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

/// Runs a program to its end, and turns an error into one line and exit code 1.
pub fn main(program: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    main_with(Builder::new_multi_thread(), program)
}

/// As [`main`], with a worker for every other core. The work of a control plane comes in many
/// small pieces under one lock, and more workers spend more on waking each other than they gain.
pub fn main_on_half_the_cores(program: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    main_with(runtime, program)
}

fn main_with(mut runtime: Builder, program: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let result = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(program);
        runtime.shutdown_timeout(Duration::from_secs(1));
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        // The reader, such as `head`, has all that it wants.
        return ExitCode::SUCCESS;
    }
    writeln!(io::stderr(), "error: {error:#}").ok();
    ExitCode::FAILURE
}

/// Logs to standard error at `level`, unless `TARTFLEET_LOG` gives a filter.
pub fn init_logs(format: LogFormat, level: &str) {
    let quiet = format!("{level},aws_config=error,aws_smithy_runtime=error");
    let filter = EnvFilter::try_from_env("TARTFLEET_LOG").unwrap_or_else(|_| quiet.into());
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(colour).init(),
        LogFormat::Json => logs.json().init(),
    }
}

/// Tells systemd, if it is waiting, that the listeners are open. This is less than `/readyz` asks:
/// a copy that has no leader or no store yet would otherwise hang `systemctl start`.
pub fn notify_started() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that this service has started");
    }
}

/// Cancelled by Ctrl-C or SIGTERM.
pub fn shutdown_signal() -> io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    cancel_on(SignalKind::interrupt(), &shutdown)?;
    cancel_on(SignalKind::terminate(), &shutdown)?;
    Ok(shutdown)
}

/// Also cancels `shutdown` when the terminal is closed, unless this runs under `nohup`.
pub fn shut_down_on_hangup(shutdown: &CancellationToken) -> io::Result<()> {
    // Find out whether SIGHUP is ignored from a child, which inherits that. Asking the system
    // directly would take unsafe code.
    let is_ignored = Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).status()?.success();
    if is_ignored { Ok(()) } else { cancel_on(SignalKind::hangup(), shutdown) }
}

fn cancel_on(kind: SignalKind, shutdown: &CancellationToken) -> io::Result<()> {
    let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
    tokio::spawn(async move {
        signals.recv().await;
        shutdown.cancel();
    });
    Ok(())
}

/// An error with its causes, on one line.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
