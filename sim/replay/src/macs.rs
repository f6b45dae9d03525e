//! Macs that hold every image, never fall silent, and do what they are told in a fixed time.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use tartfleet_core::{Cluster, StreamId};
use tartfleet_model::{
    AssignedRunner, Assignment, HostId, ImageReport, ImageState, NodeName, NodeStatus, Order,
    Phase, Reason, RegistrationId, Resources, RunnerName, Tenure, Time, VmReport,
};

use crate::{
    Run,
    agenda::Agenda,
    github::{GitHub, Taken},
};

const BOOT: Duration = Duration::from_secs(30);
/// From a job's end or an eviction, to a free slot.
const TEARDOWN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Macs {
    macs: BTreeMap<NodeName, Mac>,
    vms: BTreeMap<RunnerName, Vm>,
    agenda: Agenda<(RunnerName, Step)>,
    /// Those with news that planning should hear. A VM's other steps go along with the next report.
    to_report: BTreeSet<NodeName>,
}

struct Mac {
    host: HostId,
    stream: StreamId,
    /// But for its VMs.
    status: NodeStatus,
    vms: Vec<RunnerName>,
}

struct Vm {
    node: NodeName,
    report: VmReport,
    order: Order,
    started: Time,
}

enum Step {
    Booted,
    Gone,
}

impl Macs {
    pub fn start(&mut self, name: NodeName, host: HostId, room: Resources, cluster: &mut Cluster) {
        let image = cluster.fleet().pools.first().map(|pool| ImageReport {
            room_for: None,
            image: pool.image.clone(),
            state: ImageState::Ready,
            pinned: Some(pool.image.clone()),
            detail: String::new(),
        });
        let (images, tenure) = (image.into_iter().collect(), Tenure::Rented);
        let status = NodeStatus { capacity: room, images, tenure, ..NodeStatus::default() };
        let mac = Mac { host, stream: cluster.connect(&name), status, vms: Vec::new() };
        self.macs.insert(name.clone(), mac);
        self.to_report.insert(name);
    }

    pub fn remove(&mut self, name: &NodeName) {
        self.macs.remove(name);
    }

    pub fn next_step(&self) -> Option<Time> {
        self.agenda.next()
    }

    /// Takes the steps that are due. Returns the jobs that have ended, each with how long it ran.
    pub fn advance<'a>(
        &mut self,
        github: &mut GitHub<'a>,
        cluster: &mut Cluster,
        now: Time,
    ) -> Vec<(Taken<'a>, Duration)> {
        let mut ended = Vec::new();
        while let Some((name, step)) = self.agenda.pop(now) {
            let Some(vm) = self.vms.get_mut(&name) else { continue };
            match step {
                Step::Booted if vm.report.phase != Phase::Creating => continue,
                Step::Booted => {
                    vm.report.phase = Phase::Warm;
                    vm.register_if_wanted(github, cluster, now);
                }
                Step::Gone => {
                    let job = github.finish(&name, cluster, now);
                    vm.end(if job.is_some() { Reason::JobEnded } else { Reason::Unwanted });
                    let length = |it: &Taken| now.since(it.started + TEARDOWN);
                    ended.extend(job.map(|it| (it.clone(), length(&it))));
                }
            }
            self.to_report.insert(vm.node.clone());
        }
        ended
    }

    /// Whether a VM has gone that the controller has yet to hear of.
    pub fn has_freed_room(&self) -> bool {
        let macs = self.to_report.iter().filter_map(|name| self.macs.get(name));
        let mut vms = macs.flat_map(|mac| &mac.vms).filter_map(|name| self.vms.get(name));
        vms.any(|vm| vm.report.phase.has_ended())
    }

    pub fn obey(
        &mut self,
        node: &NodeName,
        assignment: &Assignment,
        github: &mut GitHub,
        cluster: &mut Cluster,
        now: Time,
    ) {
        let Some(mac) = self.macs.get_mut(node) else { return };
        let mut has_news =
            mem::replace(&mut mac.status.leaving, assignment.leaving) != assignment.leaving;
        for runner in assignment.runners.iter().cloned() {
            let (name, order) = (runner.name.clone(), runner.order);
            let vm = self.vms.entry(name.clone()).or_insert_with(|| {
                mac.vms.push(name.clone());
                self.agenda.add(now + BOOT, (name.clone(), Step::Booted));
                Vm::new(node, runner, now)
            });
            vm.order = order;
            has_news |= vm.register_if_wanted(github, cluster, now);
            let is_free = vm.report.phase < Phase::Stopping && !vm.report.job_started;
            if order >= Order::Retire && is_free {
                vm.report.phase = Phase::Stopping;
                self.agenda.add(now + TEARDOWN, (name, Step::Gone));
            }
        }
        self.to_report.extend(has_news.then(|| node.clone()));
    }

    pub fn run(&mut self, Taken { job, runner, started, .. }: &Taken) -> Option<Run> {
        let vm = self.vms.get_mut(runner)?;
        vm.report.job_started = true;
        let length = job.length.min(vm.report.spec.job_timeout);
        self.agenda.add(*started + length + TEARDOWN, (runner.clone(), Step::Gone));
        self.to_report.insert(vm.node.clone());
        let host = self.macs.get(&vm.node)?.host.clone();
        Some(Run {
            host,
            vm_started: vm.started,
            started: *started,
            wait: started.since(job.queued),
        })
    }

    /// Returns whether any had news.
    pub fn report(&mut self, cluster: &mut Cluster, now: Time) -> bool {
        let has_news = !self.to_report.is_empty();
        while let Some(name) = self.to_report.pop_first() {
            let Some(mac) = self.macs.get_mut(&name) else { continue };
            let vms = mac.vms.iter().filter_map(|vm| Some(self.vms.get(vm)?.report.clone()));
            let status = NodeStatus { vms: vms.collect(), ..mac.status.clone() };
            for gone in status.vms.iter().filter(|vm| vm.phase.has_ended()) {
                mac.vms.retain(|vm| *vm != gone.name);
                self.vms.remove(&gone.name);
            }
            cluster.report(&name, mac.stream, status, now);
        }
        has_news
    }
}

impl Vm {
    fn new(node: &NodeName, runner: AssignedRunner, now: Time) -> Self {
        let AssignedRunner { name, pool, spec, order, .. } = runner;
        let report = VmReport::creating(name, pool, spec);
        Self { node: node.clone(), report, order, started: now }
    }

    /// Returns whether it did.
    fn register_if_wanted(
        &mut self,
        github: &mut GitHub,
        cluster: &mut Cluster,
        now: Time,
    ) -> bool {
        let report = &mut self.report;
        let is_claimed = (self.order, report.phase) == (Order::Run, Phase::Warm)
            && cluster.claim(&self.node, &report.name, now).is_ok();
        if is_claimed {
            cluster.registered(&report.name, RegistrationId(1));
            github.register(report.name.clone(), report.pool.clone());
            report.phase = Phase::Running;
            (report.handed_over, report.guest_heard, report.listened) = (true, true, true);
        }
        is_claimed
    }

    fn end(&mut self, reason: Reason) {
        (self.report.phase, self.report.outcome) = (reason.phase(), Some(reason.into()));
    }
}
