//! Who is calling.

use serde::{Deserialize, Serialize};

/// Written in each certificate. It decides which calls the holder may make.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Admin,
    Node,
    Scheduler,
    Scaler,
    /// Held only by those who have the CA itself. No token grants it.
    Controller,
}
