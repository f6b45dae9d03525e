//! The leader.

pub mod callbacks;
pub mod challenges;
pub mod journal;
mod state;

pub use state::*;
