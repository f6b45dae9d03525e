//! A cluster with a store, a scheduler and nodes that do only what a scenario tells them to.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use tartfleet_core::{
    Change, Cluster, Deregistration, Effect, ProcessStatus, Record, Settings, StreamId, Token,
};
use tartfleet_model::*;

pub const CA: &str = "fingerprint";

pub struct World {
    pub cluster: Cluster,
    pub now: Time,
    pub store: BTreeMap<String, Vec<u8>>,
    /// How many records have been written or deleted.
    pub writes: usize,
    /// Asked for, and not yet answered.
    pub errands: Vec<Effect>,
    pub macs: BTreeMap<NodeName, Mac>,
    pub settings: Settings,
}

pub struct Mac {
    /// `None` while it is silent.
    pub stream: Option<StreamId>,
    pub status: NodeStatus,
    pub assignment: Option<Assignment>,
}

/// Its pools keep no warm VMs, unless one of them says something of that.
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
    Job {
        id: JobId::new(id),
        github_id: Some(GitHubJobId(id)),
        pool: None,
        state,
        repository: "acme/app".into(),
        name: "build".into(),
        branch: None,
        run_id: id,
        labels: labels.iter().map(|label| label.parse().unwrap()).collect(),
        runner: runner.cloned(),
        conclusion: (state == JobState::Completed).then(|| "success".into()),
        queued_at: Time::default(),
        started_at: runner.map(|_| Time::default()),
        completed_at: None,
    }
}

pub fn event_for(job: Job) -> JobEvent {
    JobEvent { job, origin: "https://github.com".into(), enterprise: None }
}

/// A node's report that it has `image`, which is `pinned`.
pub fn fetched(image: &str, pinned: &str) -> ImageReport {
    let (image, pinned) = (image.parse().unwrap(), pinned.parse().ok());
    ImageReport { image, state: ImageState::Ready, pinned, detail: String::new(), room_for: None }
}

impl World {
    pub fn new(fleet: Fleet, macs: usize) -> Self {
        Self::with_settings(fleet, macs, Settings::default())
    }

    pub fn with_settings(fleet: Fleet, macs: usize, settings: Settings) -> Self {
        let now = "2026-08-20T09:00:00Z".parse().unwrap();
        let cluster =
            Cluster::load(ClusterId::new([1; 4]), CA, settings.clone(), [], 0, now).unwrap();
        let (store, errands) = Default::default();
        let mut world =
            Self { cluster, now, store, writes: 0, errands, macs: BTreeMap::new(), settings };
        world.cluster.set_has_scheduler(true);
        world.cluster.apply(fleet, world.now);
        for number in 1..=macs {
            world.join(&format!("mac-{number}"));
        }
        world.settle();
        world
    }

    pub fn join(&mut self, name: &str) {
        let (name, hash) = (name.parse::<NodeName>().unwrap(), String::from("token"));
        let expires = self.now + Duration::from_secs(1);
        self.cluster.add_token(Token {
            hash: hash.clone(),
            role: Role::Node,
            expires,
            uses_left: 1,
            lifetime: None,
        });
        self.cluster.join(&hash, Role::Node, &name, "key", self.now).unwrap();
        let image = fetched("xcode", "xcode");
        let capacity = Resources { slots: 2, cpu: 12, memory: Memory::from_gib(28) };
        let status = NodeStatus { capacity, images: vec![image], ..NodeStatus::default() };
        self.macs.insert(name.clone(), Mac { stream: None, status, assignment: None });
        self.reconnect(name.as_str());
    }

    pub fn mac(&mut self, name: &str) -> &mut Mac {
        self.macs.get_mut(&name.parse().unwrap()).unwrap()
    }

    pub fn reconnect(&mut self, name: &str) {
        self.mac(name).stream = Some(self.cluster.connect(&name.parse().unwrap()));
        self.heartbeat();
    }

    pub fn heartbeat(&mut self) {
        for (name, mac) in &self.macs {
            if let Some(stream) = mac.stream {
                assert!(self.cluster.report(name, stream, mac.status.clone(), self.now));
            }
        }
        self.settle();
    }

    /// A pass must agree with the top-up before it, but for runners whose image it has just changed.
    fn plan(&mut self) {
        let before = self.in_phase(Phase::Pending);
        self.cluster.scale_up(self.now);
        let made = self.cluster.live_runners().filter(|it| it.phase == Phase::Pending);
        let made: Vec<_> = made.filter(|it| !before.contains(&it.name)).cloned().collect();
        self.errands.extend(self.cluster.reconcile(self.now));
        for runner in made {
            let is_current = self.cluster.policies().iter().any(|it| it.spec == runner.spec);
            assert!(!is_current || self.cluster.runner(&runner.name).is_some(), "{runner:?}");
        }
    }

    /// Plans, places and stores until nothing more changes.
    pub fn settle(&mut self) {
        for _ in 0..10 {
            self.plan();
            let nodes: Vec<_> = self.cluster.nodes().collect();
            let (pools, runners) = (self.cluster.policies(), self.cluster.live_runners());
            for proposal in tartfleet_placement::plan(pools, &nodes, runners, self.now) {
                // A node's first runner of a pass may throttle it.
                let is_taken = self.cluster.propose(&proposal, self.now);
                assert!(is_taken || self.cluster.nodes().any(|it| it.throttled), "{proposal:?}");
            }
            let changes = self.cluster.take_changes();
            for (node, assignment) in changes.assignments {
                let mac = self.macs.get_mut(&node).unwrap();
                let assigned =
                    |vm: &VmReport| assignment.runners.iter().any(|it| it.name == vm.name);
                mac.status.vms.retain(|vm| !vm.phase.has_ended() || assigned(vm));
                mac.assignment = Some(Assignment::clone(&assignment));
            }
            let lent = self.cluster.lend_nodes().into_iter().map(Cow::into_owned);
            assert_eq!(Vec::from_iter(lent), Vec::from_iter(self.cluster.nodes()));
            if changes.records.is_empty() {
                return;
            }
            self.writes += changes.records.len();
            for change in changes.records {
                self.write(change);
            }
        }
        panic!("planning does not settle");
    }

    pub fn write(&mut self, change: Change) {
        match change {
            Change::Put(record) => self.store.insert(record.key().to_string(), record.encode()),
            Change::Delete(key) => self.store.remove(&key.to_string()),
        };
    }

    /// Lets time pass, with heartbeats from the nodes that are not silent.
    pub fn wait(&mut self, seconds: u64) {
        for step in (0..seconds).step_by(5).map(|passed| (seconds - passed).min(5)) {
            self.now = self.now + Duration::from_secs(step);
            self.heartbeat();
        }
    }

    /// A new leader loads the store, after `gap` seconds with none. No node is connected to it.
    pub fn fail_over(&mut self, gap: u64) {
        self.now = self.now + Duration::from_secs(gap);
        let records = self.store.values().map(|bytes| Record::decode(bytes).unwrap());
        let (id, settings, seed) =
            (self.cluster.id().clone(), self.settings.clone(), self.writes as u64);
        self.cluster = Cluster::load(id, CA, settings, records, seed, self.now).unwrap();
        self.cluster.set_has_scheduler(true);
        self.errands.clear();
        self.macs.values_mut().for_each(|mac| mac.stream = None);
        self.settle();
    }

    pub fn hear(&mut self, job: Job) {
        self.cluster.job_event(event_for(job), self.now);
        self.settle();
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

    pub fn in_phase(&self, phase: Phase) -> Vec<RunnerName> {
        let runners = self.cluster.live_runners().filter(|runner| runner.phase == phase);
        runners.map(|runner| runner.name.clone()).collect()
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
        self.cluster.registered(&name, RegistrationId(self.writes as u64));
        self.report(&name, |vm| {
            (vm.phase, vm.handed_over, vm.guest_heard, vm.listened) =
                (Phase::Running, true, true, true)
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
        self.report(name, |vm| (vm.phase, vm.outcome) = (reason.phase(), Some(reason.into())));
    }

    pub fn fail(&mut self, name: &RunnerName, blame: Option<Blame>) {
        let outcome = Outcome { blame, ..Outcome::new(Reason::StartFailed, "booting: it hung") };
        self.report(name, |vm| (vm.phase, vm.outcome) = (Phase::Failed, Some(outcome)));
    }

    pub fn node(&self, name: &str) -> Node {
        self.cluster.node(&name.parse().unwrap()).unwrap()
    }

    pub fn problems(&self) -> Vec<String> {
        let around = ProcessStatus { has_webhook_listener: true, ..ProcessStatus::default() };
        let problems = self.cluster.status(around, self.now).problems;
        assert!(problems.iter().all(|problem| problem.cure.is_some()), "{problems:?}");
        problems.into_iter().map(|problem| problem.what).collect()
    }

    /// Gives this answer to every withdrawal that has been asked for, and returns whose they were.
    pub fn withdraw(&mut self, answer: Deregistration) -> Vec<RunnerName> {
        let mut asked = Vec::new();
        self.errands.retain(|errand| {
            let Effect::Deregister(registration) = errand else { return true };
            asked.push(registration.runner.clone());
            false
        });
        asked.iter().for_each(|name| self.cluster.deregistered(name, answer, self.now));
        self.settle();
        asked
    }

    /// Gives this answer to every look-up of a run that has been asked for, and returns how many.
    pub fn list_runs(&mut self, jobs: Option<Vec<Job>>) -> usize {
        let asked = self.errands.extract_if(.., |it| matches!(it, Effect::ListRun(_)));
        let asked: Vec<_> = asked.collect();
        for errand in &asked {
            if let Effect::ListRun(check) = errand {
                self.cluster.run_listed(check, jobs.clone(), self.now);
            }
        }
        self.settle();
        asked.len()
    }

    /// Has every runner that is being retired go, as GitHub and its node would.
    pub fn let_retire(&mut self) {
        self.withdraw(Deregistration::Gone);
        let going = self.cluster.live_runners().filter(|it| it.order >= Order::Retire);
        for name in Vec::from_iter(going.map(|it| it.name.clone())) {
            self.end(&name, Reason::Unwanted);
        }
    }

    pub fn view(&self, pool: &str) -> PoolView {
        self.cluster.pool_views(self.now).into_iter().find(|it| it.name.as_str() == pool).unwrap()
    }

    pub fn has_problem(&self, words: &str) -> bool {
        self.problems().iter().any(|problem| problem.contains(words))
    }

    pub fn why(&self, id: u64) -> String {
        let job = self.cluster.find_job(&JobId::new(id)).unwrap().clone();
        self.cluster.explain(job, self.now).summary
    }

    pub fn stored(&self, prefix: &str) -> usize {
        self.store.keys().filter(|key| key.starts_with(prefix)).count()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let nodes: Vec<_> = self.cluster.nodes().collect();
        let runners: Vec<_> = self.cluster.live_runners().cloned().collect();
        let broken = promises::check(&nodes, &runners, &self.cluster.job_views(true));
        assert!(broken.is_empty() || std::thread::panicking(), "{broken:?}");
    }
}
