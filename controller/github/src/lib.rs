//! GitHub as tartfleet meets it: webhooks coming in, and calls going out under one policy.

mod auth;
mod client;
mod error;
mod gate;
mod job;
mod policy;
mod registrations;
mod rest;
mod scale_set;
mod sqs;
mod webhook;

pub use client::{Client, Clients, Timeouts};
pub use error::Error;
pub use job::job_id;
pub use policy::Priority;
pub use registrations::{Deletion, Listed, Registered};
pub use rest::{
    AccountKind, Archive, CreatedApp, Download, Group, Progress, RegisteredApp, Run, Visibility,
};
pub use scale_set::{FoundSet, Message, Session, Statistics};
pub use webhook::{Delivery, MAX_DELIVERY_BYTES, Rejected};
