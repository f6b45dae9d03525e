//! Replays a trace through the real controller core and planners, on a virtual clock.
//!
//! No policy lives here. Around the planners stand a GitHub, Macs and an AWS that never fail, and
//! that keep the rules in `traces/README.md`. The same inputs always give the same [`History`].

mod agenda;
mod aws;
mod github;
mod history;
mod macs;
mod scaler;
mod scenario;
mod score;
mod world;

pub use history::{History, Rental, Run};
pub use scenario::{Alias, Error, Scenario};
pub use score::{Period, Score};
pub use world::Replay;
