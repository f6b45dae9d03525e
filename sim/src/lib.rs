//! Stand-ins for the systems that tartfleet drives, for the demo and for tests.
//!
//! They are reached as the originals are, by a path or a URL, and share no types with the clients
//! that they check. Each keeps a record of what it saw, so that a test can judge from outside.

pub mod aws;
mod console;
mod files;
pub mod github;
mod guest;
mod human;
mod launcher;
pub mod mac;
mod proxy;
mod runner;
mod signals;
mod stand_in;
pub mod sts;
mod tart;
mod tools;

pub use files::write_script;
pub use github::{GitHub, JobSpec};
pub use launcher::Launcher;
pub use mac::{Behaviour, Mac};
pub use proxy::Proxy;
pub use runner::archive::runner_archive;
pub use stand_in::StandIn;
pub use tools::TOOLS;
