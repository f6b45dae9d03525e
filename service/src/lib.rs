//! What every tartfleet process has: a data folder, logs, probes and a clean way to stop.
//!
//! - `process`, `probes`: start-up, logs and signals, and the HTTP endpoints for monitors.
//! - `clock`: the one place where the time is read.
//! - `files`, `secrets`: the data folder and private files, and the folder of secrets.
//! - `connection`: listeners with a limit on their connections.
//! - `daemon`: runs one of our services as a child process.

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
