//! Plain reads of what the owners hold.

use tartfleet_model::access::{AuditEntry, Credential, TokenView};
use tartfleet_model::base::{ImageRef, NodeName, Period, RunnerName, Time};
use tartfleet_model::fleet::Registry;
use tartfleet_model::host::CostLine;
use tartfleet_model::job::{LedgerJob, PastJob};
use tartfleet_model::placement::PoolPolicy;
use tartfleet_model::runner::{HandOver, Hold, JitConfig};
use tartfleet_model::view::Event;

use crate::{cluster::Cluster, state::ledger::Forgotten};

impl Cluster {
    /// The oldest comes first.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter()
    }

    /// The oldest comes first.
    pub fn audit_log(&self) -> impl DoubleEndedIterator<Item = &AuditEntry> {
        self.audit.iter()
    }

    pub fn token_views(&self) -> Vec<TokenView> {
        self.tokens.views()
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.iter()
    }

    pub fn is_revoked(&self, key: &str) -> bool {
        self.credentials.is_revoked(key)
    }

    /// Whether streams that were opened with this key may go on.
    pub fn is_valid(&self, key: &str) -> bool {
        self.settings.inner_keys.contains(key)
            || self.credentials.get(key).is_some_and(|known| known.revoked.is_none())
    }

    /// False for a removed node, even if another has since taken its name.
    pub fn knows_node(&self, name: &NodeName, key: &str) -> bool {
        self.nodes.has_key(name, key)
    }

    /// What the scheduler is to go by, as of the last reconcile pass.
    pub fn policies(&self) -> &[PoolPolicy] {
        self.pools.policies()
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.values()
    }

    /// The hold that has a runner's VM.
    pub fn hold_on(&self, runner: &RunnerName) -> Option<&Hold> {
        self.holds().find(|hold| hold.vm.as_ref().is_some_and(|vm| vm.runner == *runner))
    }

    pub fn hold_in_run(&self, repository: &str, run: u64) -> Option<&Hold> {
        self.holds().find(|hold| {
            let job = hold.vm.as_ref().and_then(|vm| self.find_job(vm.job.as_ref()?));
            job.is_some_and(|job| {
                job.run_id == run && job.repository.eq_ignore_ascii_case(repository)
            })
        })
    }

    /// Returns up to `limit` jobs in the order in which they were entered, and the cursor for the
    /// next. The first cursor is 0.
    pub fn ledger(&self, cursor: u64, limit: usize) -> (Vec<LedgerJob>, u64) {
        self.ledger.read(cursor, limit)
    }

    /// As [`Self::ledger`], without the repositories, for the forecast.
    pub fn past_jobs(&self, cursor: u64, limit: usize) -> (Vec<PastJob>, u64) {
        let (jobs, next) = self.ledger(cursor, limit);
        (jobs.into_iter().map(|entry| entry.job).collect(), next)
    }

    /// `period` is widened to whole days.
    pub fn cost(&self, period: Period, now: Time) -> Result<Vec<CostLine>, Forgotten> {
        self.meter.bill(period, &self.hosts, now)
    }

    /// The registry's entry, if the node has been told to fetch the image or to look it up.
    pub fn registry_for(&self, node: &NodeName, image: &ImageRef) -> Option<&Registry> {
        let is_asked = self.images.is_needed_on(node, image, self.seen())
            || self.images.look_ups_for(node).iter().any(|look_up| look_up.image == *image);
        self.fleet.registry_of(image).filter(|_| is_asked)
    }

    /// What a VM is handed in place of a runner's credentials, if it is for a smoke test. It gets
    /// no secret.
    pub fn smoke_test_for(&self, node: &NodeName, name: &RunnerName) -> Option<HandOver> {
        let runner = self.runners.get(name);
        let runner =
            runner.filter(|runner| runner.is_smoke_test && runner.node.as_ref() == Some(node))?;
        let script = self.fleet.pool(&runner.pool)?.rollout.smoke_test.clone()?;
        let (_, template) = self.images.revision_of(runner)?;
        let env = template?.env.clone();
        Some(HandOver {
            env,
            smoke_test: Some(script),
            ..HandOver::of(JitConfig::new(String::new()))
        })
    }
}
