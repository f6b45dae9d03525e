//! Replays a trace through the real controller core and planners, on a virtual clock.
//!
//! No policy lives here. Around the planners stand a GitHub, Macs and an AWS that never fail, and
//! that keep the rules in `traces/README.md`. The same inputs always give the same [`History`].
//!
//! - `scenario`: a trace and a fleet, checked against each other. `route` says where its jobs go,
//!   and `demand` halves or doubles them.
//! - `world`: the virtual clock, which drives the harness. `agenda` is its queue of events, and
//!   `pace` spaces out the work that looks at every runner.
//! - `github`, `macs`, `aws` and `scaler`: the parts around the controller.
//! - `caches`: the Macs' build caches, for a replay that asks for them.
//! - `history` and `score`: what happened, and what it cost.
//! - `fixed` and `office_hours`: two baselines to compare with.
//! - `advice/`: the cheapest mix of owned and rented Macs.
//! - `load` guesses how many Macs a trace needs, and `search` goes on from there by replays.

pub mod advice;
mod agenda;
mod aws;
mod caches;
mod demand;
mod fixed;
mod github;
mod history;
mod load;
mod macs;
mod office_hours;
mod pace;
mod route;
mod scaler;
mod scenario;
mod score;
mod search;
mod world;

pub use caches::{CacheAssumptions, CacheScore};
pub use demand::Demand;
pub use fixed::Fixed;
pub use history::{History, Rental, Run};
pub use load::Load;
pub use office_hours::OfficeHours;
pub use scaler::can_grow;
pub use scenario::{Error, Scenario};
pub use score::Score;
pub use world::Replay;
