//! The steps of a scenario. Each makes a Mac or GitHub say one thing, and lets the cluster settle.

use std::time::Duration;

use tartfleet_core::{Deregistration, Effect, GitHubEffect, Settings};
use tartfleet_model::{base::*, fleet::*, job::*, node::*, runner::*, view::*};

use super::TestCluster;
use crate::{
    Mac,
    build::{queued_job, ready_image},
};

/// A fleet of these pools. They keep no warm VMs, unless one of them has a `warm` key.
pub fn fleet(pools: &str) -> Fleet {
    let pools = if pools.contains("warm") {
        pools.into()
    } else {
        pools.replace("image:", "warm: 0, image:")
    };
    let github = "{url: 'https://github.com/acme', token_file: t, webhook_secret_file: s}";
    Fleet::parse(&format!("github: {github}\npools: [{pools}]")).unwrap()
}

/// A fleet of the one webhook pool `macos`.
pub fn pool(settings: &str) -> Fleet {
    fleet(&format!("{{name: macos, image: xcode, demand: webhook, {settings}}}"))
}

pub fn job(id: u64, state: JobState, labels: &[&str], runner: Option<&RunnerName>) -> Job {
    let labels = labels.iter().map(|label| label.parse().unwrap()).collect();
    Job {
        state,
        runner: runner.cloned(),
        conclusion: (state == JobState::Completed).then(|| "success".into()),
        started_at: runner.map(|_| Time::default()),
        ..queued_job(id, labels, Time::default())
    }
}

/// A node's report that it has `image`, which is `pinned`.
pub fn fetched(image: &str, pinned: &str) -> ImageReport {
    ImageReport { pinned: pinned.parse().ok(), ..ready_image(image.parse().unwrap()) }
}

impl TestCluster {
    pub fn new(fleet: Fleet, macs: usize) -> Self {
        Self::with_settings(fleet, macs, Settings::default())
    }

    pub fn with_settings(fleet: Fleet, macs: usize, settings: Settings) -> Self {
        let mut world = Self::empty(settings, "2026-08-20T09:00:00Z".parse().unwrap());
        world.cluster.apply(fleet, world.now);
        for number in 1..=macs {
            world.join(&format!("mac-{number}"));
        }
        world.settle();
        world
    }

    pub fn join(&mut self, name: &str) {
        let capacity = Resources { slots: 2, cpu: 12, memory: Memory::from_gib(28) };
        self.add_mac(name, Mac::new(capacity, "xcode".parse().unwrap(), CapacityType::Owned));
        self.heartbeat();
    }

    pub fn reconnect(&mut self, name: &str) {
        self.connect(&name.parse().unwrap());
        self.heartbeat();
    }

    pub fn heartbeat(&mut self) {
        assert!(self.send_reports());
    }

    /// Lets time pass, with heartbeats from the nodes that are not silent.
    pub fn wait(&mut self, seconds: u64) {
        for step in (0..seconds).step_by(5).map(|passed| (seconds - passed).min(5)) {
            self.now = self.now + Duration::from_secs(step);
            self.heartbeat();
        }
    }

    /// An event for a job of `macos`.
    pub fn event(&mut self, id: u64, state: JobState, runner: Option<&RunnerName>) {
        self.hear(job(id, state, &["macos"], runner));
    }

    pub fn queue(&mut self, ids: impl IntoIterator<Item = u64>) {
        ids.into_iter().for_each(|id| self.event(id, JobState::Queued, None));
    }

    pub fn runner(&self, name: &RunnerName) -> &Runner {
        self.cluster.runner(name).unwrap()
    }

    pub fn live(&self) -> usize {
        self.cluster.live_runners().count()
    }

    /// Changes what a runner's node says of its VM, which starts out as `Creating`.
    pub fn report(&mut self, name: &RunnerName, change: impl FnOnce(&mut VmReport)) {
        let Runner { pool, spec, node, .. } = self.runner(name).clone();
        let vms = &mut self.macs.get_mut(&node.unwrap()).unwrap().status.vms;
        if !vms.iter().any(|vm| vm.name == *name) {
            vms.push(VmReport::creating(name.clone(), pool, spec));
        }
        change(vms.iter_mut().find(|vm| vm.name == *name).unwrap());
        self.heartbeat();
    }

    /// Takes a scheduled runner as far as its claim.
    pub fn claim(&mut self) -> RunnerName {
        let name = self.in_phase(Phase::Scheduled).remove(0);
        self.report(&name, |_| ());
        let node = self.runner(&name).node.clone().unwrap();
        self.cluster.claim(&node, &name, self.now).unwrap();
        self.settle();
        name
    }

    /// Takes a scheduled runner as far as listening for jobs.
    pub fn start(&mut self) -> RunnerName {
        let name = self.claim();
        self.cluster.registered(&name, RegistrationId(self.store.writes as u64));
        self.report(&name, |vm| {
            vm.phase = Phase::Running;
            vm.handed_over = true;
            vm.guest_heard = true;
            vm.listened = true;
        });
        name
    }

    /// Queues a job and has a new runner start it.
    pub fn run_job(&mut self, id: u64) -> RunnerName {
        self.queue([id]);
        let name = self.start();
        self.report(&name, |vm| vm.job_started = true);
        self.event(id, JobState::Running, Some(&name));
        name
    }

    pub fn end(&mut self, name: &RunnerName, reason: Reason) {
        self.report(name, |vm| *vm = vm.clone().ended(reason));
    }

    pub fn fail(&mut self, name: &RunnerName, blame: Option<FailureCause>) {
        let outcome = Outcome { blame, ..Outcome::new(Reason::StartFailed, "booting: it hung") };
        self.report(name, |vm| {
            vm.phase = Phase::Failed;
            vm.outcome = Some(outcome);
        });
    }

    pub fn node(&self, name: &str) -> Node {
        self.cluster.node(&name.parse().unwrap()).unwrap()
    }

    /// Gives this answer to every call to delete a registration, and returns whose they were.
    pub fn withdraw(&mut self, answer: Deregistration) -> Vec<RunnerName> {
        let asked = self.answer_deregistrations(|_, _| answer);
        self.settle();
        asked
    }

    /// Gives this answer to every look-up of a run that has been asked for, and returns how many.
    pub fn list_runs(&mut self, jobs: Option<Vec<Job>>) -> usize {
        let asked = self
            .effects
            .extract_if(.., |effect| matches!(effect, Effect::GitHub(GitHubEffect::ListRun(_))));
        let asked: Vec<_> = asked.collect();
        for effect in &asked {
            if let Effect::GitHub(GitHubEffect::ListRun(check)) = effect {
                self.cluster.run_listed(check, jobs.clone(), self.now);
            }
        }
        self.settle();
        asked.len()
    }

    /// Has every runner that is being retired go, as GitHub and its node would.
    pub fn let_retire(&mut self) {
        self.withdraw(Deregistration::Gone);
        let going = self.cluster.live_runners().filter(|runner| runner.order >= Order::Retire);
        for name in Vec::from_iter(going.map(|runner| runner.name.clone())) {
            self.end(&name, Reason::Unwanted);
        }
    }

    pub fn view(&self, pool: &str) -> PoolView {
        self.cluster
            .pool_views(self.now)
            .into_iter()
            .find(|view| view.name.as_str() == pool)
            .unwrap()
    }

    pub fn has_problem(&self, words: &str) -> bool {
        self.problems().iter().any(|problem| problem.contains(words))
    }

    pub fn why(&self, id: u64) -> String {
        let job = self.cluster.find_job(&JobId::new(id)).unwrap().clone();
        self.cluster.explain(job, self.now).summary
    }

    pub fn stored(&self, prefix: &str) -> usize {
        self.store.rows.keys().filter(|key| key.starts_with(prefix)).count()
    }
}
