//! The inside of a simulated VM: local processes with a scratch `$HOME` and a harmless `PATH`.
//!
//! This guards against accidents and is no sandbox: a script that names a host's program by its
//! absolute path, or sets its own `PATH`, reaches that program.

mod boot;
mod processes;
mod programs;
mod tripwire;

pub use boot::{Boot, Request};
pub use programs::{RUN_SCRIPT, command, furnish, install, listener_script};
pub use tripwire::Tripwire;
