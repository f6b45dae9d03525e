//! Job traces as CSV: `queued_at,duration_s,labels,repository`.
//!
//! A trace that has been through a spreadsheet reads the same, or is refused with its line.
//!
//! `read` and `write` handle whole files, and `cells` has what one cell may say.

mod cells;
mod read;
mod write;

use std::time::Duration;

pub use cells::inert;
pub use read::{Mistake, read};
pub use write::{Writer, write};

pub const MAX_JOBS: usize = 2_000_000;
pub const MAX_BYTES: u64 = 512 << 20;
/// From the first job to the last.
pub const MAX_SPAN: Duration = Duration::from_hours(24 * 400);

const COLUMNS: [&str; 4] = ["queued_at", "duration_s", "labels", "repository"];

fn too_many() -> String {
    format!("a trace holds at most {MAX_JOBS} jobs; take a shorter period")
}
