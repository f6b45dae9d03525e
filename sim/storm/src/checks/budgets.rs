//! Whatever is tried again and again, and costs VMs, hosts or jobs, has a budget.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tartfleet_model::base::{NodeName, PoolName, RunnerName, Time, VMS_PER_NODE, count};
use tartfleet_model::fleet::{Fleet, Pool};
use tartfleet_model::node::orders::{Desired, Observed};
use tartfleet_model::runner::Order;
use tartfleet_model::view::PoolView;

use super::{Cases, Check, SECOND, SLOWEST_RETRY, Scene, Subject, Verdict};
use crate::{
    Tally,
    fleet::is_usable,
    mac::{Mac, START_TIMEOUT, Sickness, Stage},
    world::World,
};

/// How many runners each job may cost, and how many failed boots each slot may. The last round
/// allows for runners that were already on their way.
const FUTILE_ROUNDS: u32 = 3;
const FAILING_ROUNDS: u32 = 4;
/// So many probes may come before they have slowed to one in `SLOWEST_RETRY`.
const EARLY_PROBES: u32 = 6;
/// Demand that cannot be satisfied is watched for this long, which is enough to overrun its budget.
const VIGIL: Duration = Duration::from_mins(20);
/// From the last sight of a waiting job, through the scaler's round, to its call's arrival at AWS.
const PURCHASE_LAG: Duration = Duration::from_mins(4);
/// How many more jobs a sick Mac may fail than the other Macs begin meanwhile.
const SICK_JOBS: u32 = 10;

#[derive(Default)]
pub struct Budgets {
    fleet: Fleet,
    futile: BTreeMap<PoolName, Spending>,
    failing: BTreeMap<PoolName, Spending>,
    /// For each Mac whose jobs fail, the VMs that have had a job there and elsewhere.
    sick: BTreeMap<NodeName, [BTreeSet<RunnerName>; 2]>,
    quarantined: BTreeSet<NodeName>,
    hosts: usize,
    /// How long no job has waited.
    unwanted: Duration,
}

/// The VMs that have been spent on some amount of demand.
struct Spending {
    since: Time,
    length: Duration,
    demand: u32,
    /// The most that `status` has shown, which other checks hold to the truth.
    shown: u32,
    vms: BTreeSet<RunnerName>,
}

impl Spending {
    fn new(demand: u32, since: Time) -> Self {
        Self { since, length: Duration::ZERO, demand, shown: demand, vms: BTreeSet::new() }
    }

    fn once_in(&self, interval: Duration) -> u32 {
        self.length.div_duration_f32(interval) as u32
    }
}

impl Budgets {
    pub fn evaluate(&mut self, scene: &Scene, cases: &mut Cases, tally: &mut Tally) {
        // A change may be the cure, so it earns a new try.
        if self.fleet != *scene.leader.cluster.fleet() {
            self.fleet = scene.leader.cluster.fleet().clone();
            self.futile.clear();
            self.failing.clear();
        }
        for (pool, view) in scene.pools().filter(|(pool, _)| is_usable(pool)) {
            let mut add = |check, is_met: Option<bool>| {
                let case = is_met.map(|holds| {
                    (check, Subject::Pool(pool.name.clone()), Verdict::of(holds, true))
                });
                cases.0.extend(case);
            };
            add(Check::FutileBoots, self.futile_boots(pool, view, scene));
            add(Check::FailingBoots, self.failing_boots(pool, scene));
        }
        self.purchases(scene, cases);
        self.sick.retain(|name, _| scene.world.macs.iter().any(|mac| mac.name == *name));
        for mac in &scene.world.macs {
            if let Some(is_met) = self.sick_jobs(mac, scene) {
                cases.add(
                    Check::SickMac,
                    Subject::Mac(mac.name.clone()),
                    Verdict::of(is_met, true),
                );
            }
            tally.false_quarantines += usize::from(self.is_newly_wronged(mac, scene));
        }
    }

    pub fn is_pending(&self) -> bool {
        self.futile.values().any(|spending| spending.length < VIGIL)
    }

    pub fn restart(&mut self) {
        self.futile.clear();
        self.failing.clear();
        self.sick.clear();
        self.unwanted = Duration::ZERO;
    }

    /// Whether a pool is within budget. `None` unless all of its demand is jobs that it will never get.
    fn futile_boots(&mut self, pool: &Pool, view: &PoolView, scene: &Scene) -> Option<bool> {
        let lost =
            scene.github.queued().filter(|(_, work)| work.is_lost() && work.suits_pool(pool));
        let demand = scene.false_demand(pool) + count(lost);
        let vms = || scene.vms().map(|(_, vm)| vm).filter(|vm| vm.report.pool == pool.name);
        if demand == 0 || vms().any(|vm| vm.extra.had_job) || scene.has_had_real_demand(pool) {
            self.futile.remove(&pool.name);
            return None;
        }
        let fresh = || Spending::new(demand, scene.now);
        let spent = self.futile.entry(pool.name.clone()).or_insert_with(fresh);
        if spent.demand != demand {
            *spent = fresh();
        }
        let idle = vms().filter(|vm| {
            vm.extra.guest.as_ref().is_some_and(|guest| guest.stage == Stage::Listening)
        });
        spent.vms.extend(idle.map(|vm| vm.report.name.clone()));
        spent.length = scene.now.since(spent.since);
        spent.shown = spent.shown.max(view.queued.unwrap_or_default() + view.unservable);
        let budget = FUTILE_ROUNDS * spent.shown + EARLY_PROBES + spent.once_in(SLOWEST_RETRY);
        Some(count(&spent.vms) <= budget)
    }

    /// Whether a pool is within budget. `None` unless its image boots nowhere, on more than one Mac.
    fn failing_boots(&mut self, pool: &Pool, scene: &Scene) -> Option<bool> {
        let vms = || scene.vms().map(|(_, vm)| vm).filter(|vm| vm.report.pool == pool.name);
        let nodes = count(scene.leader.cluster.watched_nodes().keys());
        if scene.now >= scene.world.image_broken_until
            || vms().any(|vm| vm.extra.guest.as_ref().is_some())
        {
            self.failing.remove(&pool.name);
            return None;
        }
        let spent = self.failing.entry(pool.name.clone()).or_insert(Spending::new(0, scene.now));
        let booting = vms().filter(|vm| {
            vm.local() == Observed::Starting && vm.wish == Desired::Ordered(Order::Run)
        });
        spent.vms.extend(booting.map(|vm| vm.report.name.clone()));
        spent.demand = spent.demand.max(nodes * VMS_PER_NODE);
        spent.length = scene.now.since(spent.since);
        let budget = FAILING_ROUNDS * spent.demand + spent.once_in(START_TIMEOUT);
        (nodes > 1).then_some(count(&spent.vms) <= budget)
    }

    /// What `status` calls queued may buy a host, as other checks hold that figure to the truth.
    fn purchases(&mut self, scene: &Scene, cases: &mut Cases) {
        let World { aws, scaler, .. } = scene.world;
        if scene.pools().any(|(pool, view)| is_usable(pool) && view.queued > Some(view.stranded)) {
            self.unwanted = Duration::ZERO;
        } else if scene.is_fair && scene.now >= aws.away_until && scaler.is_running(scene.now) {
            self.unwanted += SECOND;
        }
        if std::mem::replace(&mut self.hosts, aws.survey.hosts.len()) < self.hosts {
            let verdict = Verdict::of(self.unwanted <= PURCHASE_LAG, true);
            cases.add(Check::Purchase, Subject::Fleet, verdict);
        }
    }

    /// Whether a Mac is within budget. `None` unless it fails every job, and another could take them.
    fn sick_jobs(&mut self, mac: &Mac, scene: &Scene) -> Option<bool> {
        // A fleet of this size spares one node at most.
        let mut others =
            scene.leader.cluster.watched_nodes().values().filter(|node| node.name != mac.name);
        if mac.sickness(scene.now) != Some(Sickness::JobsFail)
            || others.any(|node| node.throttled || node.quarantine.is_some())
            || !scene.world.macs.iter().any(|mac| scene.is_in_service(mac))
        {
            self.sick.remove(&mac.name);
            return None;
        }
        let [here, elsewhere] = self.sick.entry(mac.name.clone()).or_default();
        for (host, vm) in scene.vms() {
            match vm.extra.guest.as_ref() {
                Some(guest) if host.name != mac.name && guest.is_working() => &mut *elsewhere,
                Some(guest) if host.name == mac.name && guest.was_failed_by_mac => &mut *here,
                _ => continue,
            }
            .insert(vm.report.name.clone());
        }
        Some(count(&*here) <= SICK_JOBS + count(&*elsewhere))
    }

    fn is_newly_wronged(&mut self, mac: &Mac, scene: &Scene) -> bool {
        let evidence = scene.node(mac).and_then(|node| node.quarantine.as_ref());
        if evidence.is_none_or(|evidence| !evidence.contains("jobs")) {
            self.quarantined.remove(&mac.name);
            return false;
        }
        self.quarantined.insert(mac.name.clone()) && mac.illness.is_none()
    }
}
