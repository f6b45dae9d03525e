//! The controller's listeners and loops, on any store.
//!
//! Decisions are made in `tartfleet_core`. This crate brings it the news, stores what changed, and
//! only then acts on it.

mod api;
mod backups;
mod election;
mod leader;
mod metrics;
mod options;
mod own_credentials;
mod process;
mod reconcile;
mod sources;

pub use backups::rolling::{keep_newest_backup, note_new_store};
pub use options::Options;
pub use process::{ConfigFile, Controller, Setup};
pub use sources::github::doctor::examine_here;
