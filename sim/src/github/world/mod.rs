//! The stand-in's whole state. Every change is one synchronous call, and none does any I/O.
//!
//! After each, no idle runner suits a queued job.

mod jobs;
mod runners;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use fastrand::Rng;
use tokio::sync::mpsc::UnboundedSender;

use super::rest::Allowances;
use super::webhook::{Hook, Parcel, Target};
use super::{Faults, JobId, JobState, Records, RunnerId, Settings, Webhook};
use crate::runner::protocol::ToRunner;

pub struct World {
    pub settings: Settings,
    pub url: String,
    pub records: Records,
    pub faults: Faults,
    pub allowances: Allowances,
    pub hook: Option<(Hook, Target)>,
    pub rng: Rng,
    /// Where runners connect.
    runners_address: SocketAddr,
    /// The secrets of the JIT configs that have not been used.
    unused: BTreeMap<RunnerId, String>,
    /// Connected runners, whose registrations may have gone.
    sessions: BTreeMap<RunnerId, Session>,
    /// The runner that each unfinished job was sent to, which may not have started it yet.
    assigned: BTreeMap<JobId, RunnerId>,
    outbox: UnboundedSender<Parcel>,
}

struct Session {
    name: String,
    outbox: UnboundedSender<ToRunner>,
}

impl World {
    pub fn new(
        settings: Settings,
        url: String,
        runners_address: SocketAddr,
        outbox: UnboundedSender<Parcel>,
    ) -> Self {
        Self {
            url,
            records: Records::default(),
            faults: Faults::default(),
            allowances: Allowances::new(settings.calls_per_hour),
            hook: None,
            rng: Rng::with_seed(settings.seed),
            runners_address,
            unused: BTreeMap::new(),
            sessions: BTreeMap::new(),
            assigned: BTreeMap::new(),
            outbox,
            settings,
        }
    }

    /// Moves a job to `state` and announces it.
    fn advance(&mut self, id: JobId, state: JobState) {
        let Some(job) = self.records.job_mut(id) else { return };
        job.state = state;
        let Some((hook, target)) = &self.hook else { return };
        let (guid, fate) = (guid(), self.faults.webhooks.fate(&mut self.rng));
        let _ = self.outbox.send(Parcel {
            delivery: hook.deliver(job, &guid, &self.url),
            target: target.clone(),
            job: id,
            fate,
            lateness: self.faults.webhooks.lateness,
            record: self.records.webhooks.len(),
        });
        self.records.webhooks.push(Webhook { guid, job: id, action: state, fate, answers: vec![] });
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
