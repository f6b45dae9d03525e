//! A cluster whose nodes do at once what they are told, and a GitHub that hands out its jobs.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use tartfleet_core::{Change, Cluster, Deregistration, Effect, Record, Settings, StreamId};
use tartfleet_model::*;
use tartfleet_proto::{Error, Mirrored};
use tartfleet_scaler::Controller;

pub struct Ci {
    pub cluster: Cluster,
    pub now: Time,
    pub macs: BTreeMap<NodeName, Mac>,
    pub queued: VecDeque<(Job, Duration)>,
    /// By runner, its job, its node and its end.
    pub running: BTreeMap<RunnerName, (Job, NodeName, Time)>,
    pub finished: Vec<(Job, NodeName)>,
    /// Jobs fail on these.
    pub broken: BTreeSet<NodeName>,
    is_withholding: bool,
    store: BTreeMap<String, Vec<u8>>,
    mirrored: Mirrored,
    jobs: u64,
}

pub struct Mac {
    /// `None` while it is cut off.
    pub stream: Option<StreamId>,
    pub status: NodeStatus,
}

fn load(store: &BTreeMap<String, Vec<u8>>, now: Time) -> Cluster {
    let records = store.values().map(|bytes| Record::decode(bytes).unwrap());
    let (id, seed) = (ClusterId::new([1; 4]), now.unix_millis() as u64);
    let mut cluster = Cluster::load(id, "ca", Settings::default(), records, seed, now).unwrap();
    cluster.set_has_scheduler(true);
    cluster.set_has_scaler(true);
    cluster
}

impl Ci {
    pub fn new(now: Time) -> Self {
        let (macs, queued, running, finished, broken, store, mirrored, jobs) = Default::default();
        Self {
            cluster: load(&store, now),
            now,
            macs,
            queued,
            running,
            finished,
            broken,
            is_withholding: false,
            store,
            mirrored,
            jobs,
        }
    }

    /// As when newer jobs have pushed everything out of it.
    pub fn forget_history(&mut self) {
        self.store.retain(|key, _| !key.starts_with("history/"));
        self.fail_over();
    }

    /// A new leader loads the store. No node is connected to it.
    pub fn fail_over(&mut self) {
        self.settle();
        self.cluster = load(&self.store, self.now);
        self.macs.values_mut().for_each(|mac| mac.stream = None);
    }

    pub fn records(&self) -> Vec<Record> {
        self.store.values().map(|bytes| Record::decode(bytes).unwrap()).collect()
    }

    /// Afterwards each node that is not cut off comes back.
    pub fn restore_into_empty_store(&mut self, backup: Vec<Record>) {
        self.store.retain(|key, _| key == "authority");
        for change in tartfleet_core::restore(self.records(), backup).unwrap() {
            let Change::Put(record) = change else { panic!("{change:?}") };
            self.store.insert(record.key().to_string(), record.encode());
        }
        self.cluster = load(&self.store, self.now);
        let connected = self.macs.iter().filter(|(_, mac)| mac.stream.is_some());
        for name in Vec::from_iter(connected.map(|(name, _)| name.clone())) {
            self.show_certificate(&name);
            self.reconnect(&name);
        }
    }

    /// A store that does not know the node takes it back on the strength of that.
    pub fn show_certificate(&mut self, name: &NodeName) {
        let (key, expires) = (name.to_string(), self.now + Credential::USUAL_LIFETIME);
        let shown =
            Credential { key, name: name.clone(), role: Role::Node, expires, revoked: None };
        self.cluster.admit(&shown, self.now, self.now).unwrap();
    }

    /// For a node that has joined.
    pub fn start(&mut self, name: NodeName, cpu: u32, tenure: Tenure) {
        let (image, state, detail) =
            ("xcode".parse::<ImageRef>().unwrap(), ImageState::Ready, String::new());
        let images =
            vec![ImageReport { pinned: Some(image.clone()), image, state, detail, room_for: None }];
        let capacity = Resources::of_mac(cpu, Memory::from_gib(32));
        let status = NodeStatus { capacity, images, tenure, ..NodeStatus::default() };
        self.macs.insert(name.clone(), Mac { stream: None, status });
        self.reconnect(&name);
    }

    pub fn join_by_token(&mut self, name: &str, tenure: Tenure) {
        let (name, hash) = (name.parse::<NodeName>().unwrap(), String::from("token"));
        let expires = self.now + Duration::from_secs(1);
        self.cluster.add_token(tartfleet_core::Token {
            hash: hash.clone(),
            role: Role::Node,
            expires,
            uses_left: 1,
            lifetime: None,
        });
        self.cluster.join(&hash, Role::Node, &name, "key", self.now).unwrap();
        self.start(name, 12, tenure);
    }

    pub fn reconnect(&mut self, name: &NodeName) {
        self.macs.get_mut(name).unwrap().stream = Some(self.cluster.connect(name));
    }

    pub fn cut_off(&mut self, name: &NodeName) {
        self.macs.get_mut(name).unwrap().stream = None;
    }

    pub fn queue(&mut self, pool: &str, jobs: usize, length: Duration) {
        for _ in 0..jobs {
            self.jobs += 1;
            let job = Job {
                id: JobId::new(self.jobs),
                github_id: Some(GitHubJobId(self.jobs)),
                pool: None,
                state: JobState::Queued,
                repository: "acme/app".into(),
                name: "build".into(),
                branch: None,
                run_id: self.jobs,
                labels: [pool.parse().unwrap()].into(),
                runner: None,
                conclusion: None,
                queued_at: self.now,
                started_at: None,
                completed_at: None,
            };
            self.tell(job.clone());
            self.queued.push_back((job, length));
        }
    }

    /// From now on, GitHub counts the jobs that are queued and gives them to no runner.
    pub fn withhold_jobs(&mut self) {
        self.is_withholding = true;
        self.queued.clear();
    }

    /// Ends the jobs that are due, and lets every node report and obey.
    pub fn tick(&mut self) {
        let over: Vec<_> = self.running.extract_if(.., |_, (.., end)| *end <= self.now).collect();
        for (runner, (job, node, _)) in over {
            let conclusion =
                Some(if self.broken.contains(&node) { "failure" } else { "success" }.into());
            let job =
                Job { state: JobState::Completed, conclusion, completed_at: Some(self.now), ..job };
            self.tell(job.clone());
            let vms = &mut self.macs.get_mut(&node).unwrap().status.vms;
            let vm = vms.iter_mut().find(|vm| vm.name == runner).unwrap();
            (vm.phase, vm.outcome) = (Phase::Finished, Some(Reason::JobEnded.into()));
            self.finished.push((job, node));
        }
        self.settle();
    }

    pub fn tell(&mut self, job: Job) {
        let event = JobEvent { job, origin: "https://github.com".into(), enterprise: None };
        self.cluster.job_event(event, self.now);
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            for (name, mac) in &self.macs {
                mac.stream
                    .map(|stream| self.cluster.report(name, stream, mac.status.clone(), self.now));
            }
            for errand in self.cluster.reconcile(self.now) {
                let Effect::Deregister(it) = errand else { panic!("{errand:?}") };
                let answer = if self.running.contains_key(&it.runner) {
                    Deregistration::Busy
                } else {
                    Deregistration::Gone
                };
                self.cluster.deregistered(&it.runner, answer, self.now);
            }
            let nodes: Vec<_> = self.cluster.nodes().collect();
            let runners: Vec<_> = self.cluster.live_runners().cloned().collect();
            assert_eq!(promises::check(&nodes, &runners, &[]), []);
            for proposal in
                tartfleet_placement::plan(self.cluster.policies(), &nodes, &runners, self.now)
            {
                // A node's first runner of a pass may throttle it.
                let is_taken = self.cluster.propose(&proposal, self.now);
                assert!(is_taken || self.cluster.nodes().any(|it| it.throttled), "{proposal:?}");
            }
            let changes = self.cluster.take_changes();
            if changes.records.is_empty() && changes.assignments.is_empty() {
                return;
            }
            for change in changes.records {
                match change {
                    Change::Put(record) => {
                        self.store.insert(record.key().to_string(), record.encode())
                    }
                    Change::Delete(key) => self.store.remove(&key.to_string()),
                };
            }
            changes.assignments.into_iter().for_each(|(node, it)| self.obey(&node, (*it).clone()));
        }
        panic!("planning does not settle");
    }

    fn obey(&mut self, node: &NodeName, assignment: Assignment) {
        let Some(mac) = self.macs.get(node).filter(|mac| mac.stream.is_some()) else { return };
        let mut vms = mac.status.vms.clone();
        vms.retain(|vm| {
            vm.phase == Phase::Running || assignment.runners.iter().any(|it| it.name == vm.name)
        });
        for AssignedRunner { name, pool, spec, order, .. } in assignment.runners {
            let stays =
                |vm: &VmReport| vm.job_started || order == Order::Run || vm.phase.has_ended();
            if vms.iter().any(|vm| vm.name == name && vm.phase >= Phase::Running && stays(vm)) {
                continue;
            }
            vms.retain(|vm| vm.name != name);
            let next = self.queued.iter().position(|(job, _)| job.labels.contains(&(&pool).into()));
            let vm = VmReport::creating(name, pool, spec);
            vms.push(match (order, next) {
                (Order::Warm, _) => VmReport { phase: Phase::Warm, ..vm },
                (Order::Run, Some(next)) => {
                    self.run(next, &vm.name, node);
                    vm.with_job()
                }
                (Order::Run, None) if self.is_withholding => {
                    self.cluster.claim(node, &vm.name, self.now).unwrap();
                    self.cluster.registered(&vm.name, RegistrationId(1));
                    VmReport { job_started: false, ..vm.with_job() }
                }
                _ => vm.ended(Reason::Unwanted),
            });
        }
        let status = &mut self.macs.get_mut(node).unwrap().status;
        (status.vms, status.leaving) = (vms, assignment.leaving);
    }

    fn run(&mut self, place: usize, runner: &RunnerName, node: &NodeName) {
        self.cluster.claim(node, runner, self.now).unwrap();
        self.cluster.registered(runner, RegistrationId(1));
        let (job, length) = self.queued.remove(place).unwrap();
        let job = Job {
            state: JobState::Running,
            runner: Some(runner.clone()),
            started_at: Some(self.now),
            ..job
        };
        self.tell(job.clone());
        self.running.insert(runner.clone(), (job, node.clone(), self.now + length));
    }
}

impl Controller for Ci {
    async fn intend(&mut self, intents: &[Intent], plan: Option<&Plan>) -> Result<Estate, Error> {
        plan.into_iter().for_each(|plan| self.cluster.set_plan(plan.clone()));
        assert_eq!(self.cluster.intend(intents, self.now), 0, "some were refused: {intents:#?}");
        self.mirrored = Mirrored {
            pools: self.cluster.policies().to_vec(),
            nodes: self.cluster.nodes().map(|it| (it.name.clone(), it)).collect(),
            runners: self.cluster.live_runners().map(|it| (it.name.clone(), it.clone())).collect(),
        };
        Ok(self.cluster.estate())
    }

    async fn past_jobs(&mut self, cursor: u64) -> Result<(Vec<PastJob>, u64), Error> {
        Ok(self.cluster.past_jobs(cursor, 1000))
    }

    fn mirrored(&self) -> &Mirrored {
        &self.mirrored
    }

    async fn while_active<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        Ok(work.await)
    }
}
