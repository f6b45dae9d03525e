//! Who holds credentials, and what people have done with theirs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{NodeName, Role, Time};

/// What is known of the certificates for one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// The key's fingerprint.
    pub key: String,
    pub name: NodeName,
    pub role: Role,
    pub expires: Time,
    /// `None` while it is good.
    pub revoked: Option<Time>,
}

impl Credential {
    pub const USUAL_LIFETIME: Duration = Duration::from_hours(30 * 24);
    pub const LONGEST_LIFETIME: Duration = Duration::from_hours(90 * 24);
}

/// A join token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TokenView {
    pub id: String,
    pub role: Role,
    pub expires: Time,
    pub uses_left: u32,
}

/// A change that a person made, or tried to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub number: u64,
    pub at: Time,
    pub name: NodeName,
    pub role: Role,
    /// Of their credentials. People choose their names, and cannot choose this.
    pub id: String,
    pub action: String,
    /// `None` if it was done.
    pub refusal: Option<String>,
}

/// What people call a key or a token: the start of its fingerprint.
pub fn short_id(fingerprint: &str) -> &str {
    fingerprint.get(..12).unwrap_or(fingerprint)
}
