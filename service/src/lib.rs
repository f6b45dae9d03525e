//! What every tartfleet process has: a data folder, logs, probes and a clean way to stop.

pub mod clock;
mod connection;
mod daemon;
pub mod files;
mod probes;
mod process;
mod secrets;

pub use clock::now;
pub use connection::{Connection, LimitedListener, allow_many_connections, serve_http};
pub use daemon::Daemon;
pub use files::DataDir;
pub use probes::{Probes, listen};
pub use process::{
    LogArgs, LogFormat, chain, init_logs, main, main_on_half_the_cores, notify_started,
    shut_down_on_hangup, shutdown_signal,
};
pub use secrets::{SecretError, Secrets};
