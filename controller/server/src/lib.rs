//! The controller's listeners and loops, on any store.
//!
//! Decisions are made in `tartfleet_core`. This crate brings it the news, stores what changed, and
//! only then acts on it.

mod api;
mod backups;
mod callbacks;
mod controller;
mod dashboard;
mod doctor;
mod duties;
mod errands;
mod intake;
mod journal;
mod leader;
mod logs;
mod lookup;
mod metrics;
mod options;
mod own_credentials;
mod registration;
mod rolling_backups;
mod sts;
mod sweep;
mod terms;

pub use controller::{ConfigFile, Controller, Setup};
pub use doctor::examine_here;
pub use options::Options;
pub use rolling_backups::{keep_newest_backup, note_new_store};
