//! The scaler's rounds, through the real SDK to the stand-in for AWS, with the controller's and the
//! scheduler's own logic beside them. Days pass in seconds, as all are on one virtual clock.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod bad_amis;
mod cost;
mod durations;
mod growing;
mod guard;
mod hardware;
mod pauses;
mod predicting;
mod regions;
mod repair;
mod restoring;
mod rollouts;
mod session;
mod shrinking;
mod swaps;
mod world;
