//! The controller's state and every decision about it. No I/O, no clock, no threads.
//!
//! A [`Cluster`] is told what happened, and when. It answers with [`Changes`] to store and publish,
//! and with [`Effect`]s to run at GitHub. The caller must make the changes durable before it acts on
//! anything that came with them.

mod apply;
mod audit;
mod blame;
mod census;
mod clock;
mod cluster;
mod credentials;
mod credit;
mod demand;
mod disks;
mod duplicates;
mod enrolment;
mod errands;
mod estate;
mod events;
mod explain;
mod history;
mod holds;
mod images;
mod job_record;
mod jobs;
mod ledger;
mod lockouts;
mod nodes;
mod pools;
mod programs;
mod proposals;
mod queue;
mod record;
mod recreation;
mod registrations;
mod reports;
mod restore;
mod results;
mod rollouts;
mod runners;
mod scale_sets;
mod serving;
mod set_jobs;
mod sickness;
mod sources;
mod sweeps;
mod table;
mod unservable;
mod warm;
mod witnesses;

pub use apply::Conflict;
pub use cluster::{Changes, Cluster, Settings};
pub use credentials::{RevokeError, ShutOut};
pub use enrolment::{JoinRefused, Token};
pub use errands::{Effect, backoff};
pub use estate::AmiRolloutError;
pub use explain::{ProcessStatus, token_expiry_problem};
pub use holds::HoldError;
pub use job_record::{JobAnswer, JobCheck};
pub use ledger::{Forgotten, Seeded};
pub use nodes::{NodeError, StreamId};
pub use record::{Ca, Change, Key, LoadError, Record};
pub use recreation::RecreateError;
pub use registrations::{Claim, ClaimRefused, Deregistration, Registration};
pub use restore::{restore, restore_summary, restored_fleet};
pub use results::JobResult;
pub use rollouts::RolloutError;
pub use scale_sets::{ScaleSet, WantedSet};
pub use set_jobs::RunCheck;
pub use sources::Source;
