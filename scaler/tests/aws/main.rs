//! The AWS adapter, with the real SDK, against the stand-in and against moto.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing)]

mod clock;
mod failures;
mod hosts;
mod instances;
mod moto;
mod rig;
mod setup;
mod standalone;
