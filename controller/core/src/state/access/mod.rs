//! Who may call the controller, and what they have done.
//!
//! - `tokens` has the join tokens.
//! - `credentials` has the certificates that have been seen, and those that are revoked.
//! - `audit` has the log of what people changed, and of what they were refused.

mod audit;
mod credentials;
mod tokens;

pub use audit::AuditLog;
pub use credentials::{Credentials, Holders, Lockout, RevokeError, ShutOut};
pub use tokens::{JoinRefused, Token, Tokens};
