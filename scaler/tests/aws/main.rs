//! The AWS adapter, with the real SDK, against the stand-in and against moto.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod account;
mod cache_bucket;
mod clock;
mod doctor;
mod failures;
mod first_boot;
mod front;
mod guide;
mod hosts;
mod iam;
mod instances;
mod moto;
mod rig;
mod setup;
mod sign_on;
mod standalone;
