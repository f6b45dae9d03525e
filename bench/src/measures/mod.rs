//! The parts of the benchmark. Each starts a cluster of its own.

mod growth;
mod scale;
mod speed;
mod tarter;

use std::time::Duration;

pub use growth::growth;
pub use scale::scale;
pub use speed::{BURST_JOBS, SINGLE_JOBS, SPEED_NODES, speed};
pub use tarter::tarter;

const LARGE_FLEET: usize = 5000;
const JOBS_A_SECOND: usize = 100;
/// Long enough to keep a VM's start apart from its assignment, as a real boot does.
const BOOT: Duration = Duration::from_millis(500);

/// Nine tenths of the slots.
fn nearly_full(nodes: usize) -> usize {
    nodes * 2 * 9 / 10
}
