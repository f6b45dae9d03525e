//! GitHub.

pub mod doctor;
pub mod lookup;
pub mod scale_set;
pub mod sqs;
pub mod sweep;
pub mod webhook;
