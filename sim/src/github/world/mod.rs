//! The stand-in's whole state. Every change is one synchronous call, and none does any I/O.
//!
//! After each change, no idle runner is left beside a job that it could be given.
//!
//! - Jobs: `jobs`, `repositories`, `past` and `false_starts`.
//! - Runners: `runners`, `groups` and `tokens`.
//! - Scale sets: `sets`, `leases`, `claims`, `feed` and `items`.

mod claims;
mod false_starts;
mod feed;
mod groups;
mod items;
mod jobs;
mod leases;
mod past;
mod repositories;
mod runners;
mod sets;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::mpsc::UnboundedSender;

pub use self::claims::Stage;
use self::groups::Group;
pub use self::repositories::{Repository, Run};
use self::sets::SetState;
pub use self::sets::{SetError, SetSpec};
use self::tokens::Tokens;
pub use self::tokens::{Grant, TokenKind};
use super::downloads::Published;
use super::rest::Allowances;
use super::webhook::{Hook, Parcel, Target};
use super::{
    App, Fate, Faults, JobId, JobState, Records, Registration, RunnerId, ScaleSetId, Settings,
    Webhook,
};
use crate::runner::protocol::ToRunner;

/// A change to make after a delay.
pub type Timer = (Duration, Box<dyn FnOnce(&mut World) + Send>);

pub struct Addresses {
    pub web: String,
    pub service: String,
    pub runners: SocketAddr,
}

pub struct World {
    pub settings: Settings,
    pub url: String,
    /// The origin of the scale set service.
    pub service_url: String,
    pub records: Records,
    pub faults: Faults,
    pub allowances: Allowances,
    pub hook: Option<(Hook, Target)>,
    pub rng: Rng,
    pub tokens: Tokens,
    pub published: Published,
    pub sets: BTreeMap<ScaleSetId, SetState>,
    /// By name, in lower case.
    pub repositories: BTreeMap<String, Repository>,
    /// Apps that were created from a manifest, by the code that will fetch their key.
    pub unconverted_apps: BTreeMap<String, App>,
    sets_made: u64,
    groups: Vec<Group>,
    /// Queued jobs that no runner or scale set has taken.
    open: BTreeSet<JobId>,
    /// Queued jobs that are not assigned again until a runner that suits them connects.
    dormant: BTreeSet<JobId>,
    /// Where runners connect.
    runners_address: SocketAddr,
    /// The secrets of the JIT configs that have not been used.
    unused: BTreeMap<RunnerId, String>,
    /// Connected runners, whose registrations may have gone.
    sessions: BTreeMap<RunnerId, Session>,
    /// The runner that each unfinished job was sent to, which may not have started it yet.
    assigned: BTreeMap<JobId, RunnerId>,
    outbox: UnboundedSender<Parcel>,
    clock: UnboundedSender<Timer>,
}

struct Session {
    /// As it was when it connected.
    runner: Registration,
    outbox: UnboundedSender<ToRunner>,
}

impl World {
    pub fn new(
        settings: Settings,
        addresses: Addresses,
        outbox: UnboundedSender<Parcel>,
        clock: UnboundedSender<Timer>,
    ) -> Self {
        Self {
            url: addresses.web,
            service_url: addresses.service,
            records: Records::default(),
            faults: Faults::default(),
            allowances: Allowances::new(settings.calls_per_hour),
            hook: None,
            rng: Rng::with_seed(settings.seed),
            tokens: Tokens::default(),
            sets: BTreeMap::new(),
            published: Published::new(),
            repositories: BTreeMap::new(),
            unconverted_apps: BTreeMap::new(),
            sets_made: 0,
            groups: vec![Group::standard()],
            open: BTreeSet::new(),
            dormant: BTreeSet::new(),
            runners_address: addresses.runners,
            unused: BTreeMap::new(),
            sessions: BTreeMap::new(),
            assigned: BTreeMap::new(),
            outbox,
            clock,
            settings,
        }
    }

    /// Moves a job to `state` and announces it.
    fn advance(&mut self, id: JobId, state: JobState) {
        let Some(job) = self.records.job_mut(id) else { return };
        job.state = state;
        self.update_run(id);
        let (Some(job), Some((hook, target))) = (self.records.job(id), &self.hook) else { return };
        let Some(repository) = self.repositories.get(&job.spec.repository.to_ascii_lowercase())
        else {
            return;
        };
        let (guid, fate) = (guid(), self.faults.webhooks.fate(&mut self.rng));
        let fate = if job.has_ended_untold() { Fate::Dropped } else { fate };
        let _ = self.outbox.send(Parcel {
            delivery: hook.deliver(job, repository, &guid, &self.url),
            target: target.clone(),
            job: id,
            fate,
            lateness: self.faults.webhooks.lateness,
            record: self.records.webhooks.len(),
        });
        self.records.webhooks.push(Webhook { guid, job: id, action: state, fate, answers: vec![] });
    }

    fn after(&self, delay: Duration, change: impl FnOnce(&mut Self) + Send + 'static) {
        let _ = self.clock.send((delay, Box::new(change)));
    }

    fn tell(&self, runner: RunnerId, message: ToRunner) {
        if let Some(session) = self.sessions.get(&runner) {
            // A session that has just broken is about to report that.
            let _ = session.outbox.send(message);
        }
    }
}

/// Unseeded, so that two stand-ins never share one.
fn guid() -> String {
    let group = |length| (0..length).map(|_| fastrand::digit(16)).collect::<String>();
    [8, 4, 4, 4, 12].map(group).join("-")
}
