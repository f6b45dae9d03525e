//! The state as people see it. Every wait is explained by the rules that the planners act on.

mod blockers;
mod estimate;
mod github;
mod nodes;
mod scaler;
mod status;
mod views;
mod why;

pub(crate) use blockers::fetch_cure;
pub use github::token_expiry_problem;
pub use status::ProcessStatus;
