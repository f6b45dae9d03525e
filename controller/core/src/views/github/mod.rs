//! What people are shown that is particular to GitHub, and what GitHub's tasks in the server read.
//!
//! - `reads` has plain reads of scale sets, feeds and jobs.
//! - `scale_sets` has the problems that fail no call, such as a scale set's wrong labels.
//! - `why` explains the wait of a job that GitHub has not offered to any pool.

mod reads;
mod scale_sets;
mod why;

pub use scale_sets::token_expiry_problem;
