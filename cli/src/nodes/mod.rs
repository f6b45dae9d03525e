//! The commands that act on nodes.
//!
//! - `command`: runs the operator's command for `maintain`.
//! - `selection`: how a command is told which nodes.
//! - `admission`: `cordon`, `uncordon`, `drain` and `remove`.
//! - `label`, `maintain`, `reboot`: the commands of those names.

pub mod admission;
mod command;
pub mod label;
pub mod maintain;
pub mod reboot;
mod selection;
