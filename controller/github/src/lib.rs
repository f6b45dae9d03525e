//! GitHub as tartfleet meets it: webhooks coming in, and API calls going out.

mod error;
mod job;
mod rest;
mod secrets;
mod sqs;
mod webhook;

pub use error::Error;
pub use rest::{Api, Deletion, Registered};
pub use secrets::{SecretError, Secrets};
pub use webhook::{Delivery, MAX_DELIVERY_BYTES, Rejected};
