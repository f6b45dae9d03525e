//! GitHub's endpoints.

mod peers;
pub mod webhook;
