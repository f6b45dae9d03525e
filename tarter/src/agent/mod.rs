//! Agents.

pub mod github;
