//! The product from outside. These share one binary, as each binary takes a while to link.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic)]

mod access;
mod backups;
mod commands;
mod controllers;
mod crashes;
mod credentials;
mod durability;
mod etcd_trouble;
mod explaining;
mod failover;
mod healing;
mod instances;
mod jobs;
mod ledger;
mod limits;
mod listing;
mod malformed;
mod manual;
mod monitoring;
mod nodes;
mod one_process;
mod outages;
mod people;
mod renewal;
mod rollouts;
mod scale_sets;
mod scaling;
mod secrets;
mod simulating;
mod stores;
mod systemd;
mod upgrades;
mod warmth;
mod webhooks;
