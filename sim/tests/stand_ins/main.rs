//! The stand-ins, driven from outside as their clients drive them.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod api;
mod guest;
mod host;
mod rest;
mod runner;
mod tart;
mod webhooks;
