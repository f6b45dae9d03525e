//! The cluster on a virtual clock. Each scenario checks the promises as it ends.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod audit;
mod blame;
mod cache_transfers;
mod caches;
mod clocks;
mod dead_jobs;
mod demand;
mod disks;
mod enrolment;
mod events;
mod explanations;
mod fairness;
mod holds;
mod ledger;
mod lost_items;
mod nodes;
mod queues;
mod reach;
mod recreation;
mod restores;
mod retirement;
mod revisions;
mod rollouts;
mod scale_sets;
mod serving;
mod sickness;
mod storage;
mod tags;
mod termination;
mod timeouts;
mod top_ups;
mod traffic;
mod unservable;
mod warmth;
