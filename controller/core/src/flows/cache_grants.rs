//! Grants a cache to a job that has started, and takes in what its node did with that. The grant
//! rests on the job source's word alone: nothing that a guest or a node says can widen it.

use tartfleet_model::base::{ByteSize, CacheId, NodeName, RunnerName, Time, printable};
use tartfleet_model::cache::{CacheGrant, CacheOrder, CacheUse, CloneFate, CloneReport, Trust};
use tartfleet_model::job::{Conclusion, JobState};
use tartfleet_model::runner::Runner;

use crate::{
    cluster::{Cluster, seen},
    state::caches::{CacheCount, CacheOwner, CacheResult, settings_of},
};

const MAX_DETAIL_CHARS: usize = 300;

impl Cluster {
    /// Does nothing unless the runner waits for a grant, and its source has said who started its job.
    pub(super) fn grant_cache(&mut self, name: &RunnerName, now: Time) {
        let Some(runner) = self.runners.get(name) else { return };
        let Some(record) = seen!(self).awaiting_cache_grant(runner) else { return };
        let refusal = |why: String| CacheGrant {
            run_id: record.job.run_id,
            trust: Trust::None,
            cache: None,
            size: ByteSize::default(),
            why,
        };
        let settings = settings_of(&runner.pool, &record.origin, &self.fleet);
        let grant = match (settings, self.sources.provenance(record)) {
            (None, _) => refusal("its pool no longer has a cache".into()),
            (_, None) => return,
            (_, Some(Err(error))) => {
                self.caches.trouble.look_ups.add(&runner.pool, Err(error));
                refusal(format!("GitHub did not say who started its run: {error}"))
            }
            (Some(settings), Some(Ok(provenance))) => {
                self.caches.trouble.look_ups.add(&runner.pool, Ok(()));
                let (pool, origin) = (runner.pool.clone(), record.origin.clone());
                let owner = CacheOwner { pool, origin, repository_id: provenance.repository_id };
                let cache = (provenance.trust > Trust::None).then(|| {
                    let fresh = CacheId::new(self.rng.u64(..));
                    self.caches.open(owner, &record.job.repository, settings.size, fresh, now)
                });
                let (trust, size) = (provenance.trust, settings.size);
                CacheGrant { trust, cache, size, ..refusal(provenance.why) }
            }
        };
        self.edit_cache_use(name, |used| used.grant = Some(grant), now);
    }

    /// The order for a runner, live or ended. `None` if it has no grant.
    pub(super) fn cache_order(&self, runner: &Runner) -> Option<CacheOrder> {
        let mut grant = runner.cache.as_ref()?.grant.clone()?;
        if grant.cache.as_ref().is_some_and(|id| !self.caches.contains_key(id)) {
            grant.trust = Trust::Read;
            grant.why = "its cache has been cleared since it began".into();
        }
        Some(CacheOrder { runner: runner.name.clone(), passed: self.has_passed(runner), grant })
    }

    /// Takes in a node's report on the clone of one of its own runners.
    pub(super) fn observe_clone(&mut self, node: &NodeName, report: &CloneReport, now: Time) {
        let is_its_own = |runner: &&Runner| runner.node.as_ref() == Some(node);
        let Some(runner) = self.runner(&report.runner).filter(is_its_own) else { return };
        let report = CloneReport {
            detail: printable(&report.detail, MAX_DETAIL_CHARS),
            fate_detail: printable(&report.fate_detail, MAX_DETAIL_CHARS),
            ..report.clone()
        };
        if runner.cache.as_ref().and_then(|used| used.report.as_ref()) != Some(&report) {
            self.edit_cache_use(&report.runner.clone(), |used| used.report = Some(report), now);
        }
    }

    /// Whether the job that the grant was for succeeded on this runner. `None` until that is known.
    fn has_passed(&self, runner: &Runner) -> Option<bool> {
        let grant = runner.cache.as_ref()?.grant.as_ref()?;
        let job = self.seen().job_of(runner).filter(|job| job.state == JobState::Completed)?;
        let is_the_one = job.run_id == grant.run_id && job.runner.as_ref() == Some(&runner.name);
        job.conclusion.as_ref().map(|_| is_the_one && job.ending() == Some(Conclusion::Success))
    }

    /// A job is counted once it has both a grant and a report, in whichever order they come.
    fn edit_cache_use(&mut self, name: &RunnerName, edit: impl FnOnce(&mut CacheUse), now: Time) {
        let Some(mut runner) = self.runner(name).cloned() else { return };
        let before = runner.cache.as_deref().cloned().unwrap_or_default();
        edit(runner.cache.get_or_insert_default());
        if let Some(CacheUse { grant: Some(grant), report: Some(report) }) = runner.cache.as_deref()
        {
            let counted = before.report.filter(|_| before.grant.is_some());
            if counted.is_none() {
                self.count_cache_start(&runner, grant, report, now);
            }
            if counted.is_none_or(|counted| counted.fate.is_none()) {
                self.count_clone_fate(&runner, grant, report, now);
            }
        }
        if self.runners.contains_key(name) {
            self.put_runner(runner);
        } else {
            self.history.edit_runner(name, |past| past.cache = runner.cache);
        }
    }

    fn count_cache_start(
        &mut self,
        runner: &Runner,
        grant: &CacheGrant,
        report: &CloneReport,
        now: Time,
    ) {
        let result = match &grant.cache {
            None => CacheResult::Denied,
            Some(_) if report.is_warm => CacheResult::Warm,
            Some(_) => CacheResult::Cold,
        };
        self.caches.publish(CacheCount::Job { pool: runner.pool.clone(), result });
        let Some(id) = &grant.cache else { return };
        self.caches.count_job(id, report.is_warm, now);
        let status = runner.node.as_ref().and_then(|node| self.nodes.status(node)?.caches.as_ref());
        if report.is_warm {
            self.caches.trouble.reads.add(&runner.pool, Ok(()));
        } else if status.is_some_and(|status| status.master(id).is_some()) {
            self.caches.trouble.reads.add(&runner.pool, Err(&report.detail));
        }
    }

    /// Only a writer's clone says anything of the cache, so that a pull request cannot empty it.
    fn count_clone_fate(
        &mut self,
        runner: &Runner,
        grant: &CacheGrant,
        report: &CloneReport,
        now: Time,
    ) {
        let Some(id) = grant.cache.as_ref().filter(|_| grant.trust == Trust::Write) else { return };
        match report.fate {
            Some(CloneFate::Promoted) => {
                self.caches.publish(CacheCount::Promoted { pool: runner.pool.clone() });
                self.caches.trouble.writes.add(&runner.pool, Ok(()));
            }
            Some(CloneFate::Outgrown) => {
                self.caches.restart_outgrown(id, CacheId::new(self.rng.u64(..)), now);
            }
            Some(CloneFate::Damaged) => {
                report
                    .cloned
                    .into_iter()
                    .for_each(|cloned| self.caches.withdraw_generation(id, cloned));
                self.caches.trouble.writes.add(&runner.pool, Err(&report.fate_detail));
            }
            Some(CloneFate::Discarded) if self.has_passed(runner) != Some(false) => {
                self.caches.trouble.writes.add(&runner.pool, Err(&report.fate_detail));
            }
            Some(CloneFate::Discarded) | None => {}
        }
    }
}
