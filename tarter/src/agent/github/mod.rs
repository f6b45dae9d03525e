//! GitHub's runner.

pub mod programs;
