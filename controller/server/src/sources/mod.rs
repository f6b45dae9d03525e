//! Job sources.

pub mod github;
pub mod registration;
pub mod supervisor;
