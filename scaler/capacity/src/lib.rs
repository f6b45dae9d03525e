//! The capacity planner: which hosts to buy, keep, replace and release. No I/O and no clock.

mod call;
mod survey;

pub use call::{Call, Reply};
pub use survey::{Condition, Launched, Lifecycle, Membership, SeenHost, SeenInstance, Survey};
