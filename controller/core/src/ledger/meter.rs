//! What rented hosts are used for, by the day. Idle time is not metered: it is the rest of the bill.
//!
//! A node is read whenever its runners change, and the reading runs until the next. What has run up
//! is stored every few minutes, so a new leader takes the last few for idle.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tartfleet_model::{
    Charge, Group, GroupId, Money, NodeName, Period, PoolName, Purpose, Resources, Runner, Time,
};

use crate::{Cluster, estate::REMEMBER, table::Table};

const STORE_EVERY: Duration = Duration::from_mins(10);
/// Forced time turns on a whole group, so it is sampled.
const SAMPLE_EVERY: Duration = Duration::from_mins(1);
/// Past this many lines in a day, new ones name no repository.
const MAX_LINES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub purpose: Purpose,
    pub group: GroupId,
    pub pool: Option<PoolName>,
    pub repository: Option<String>,
}

/// One day's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub(crate) day: Time,
    /// In order of account.
    lines: Vec<(Account, Charge)>,
}

/// So many hosts, at this price, are going on one account.
#[derive(Debug)]
struct Flow {
    account: Account,
    hosts: f64,
    price_per_hour: Money,
    since: Time,
}

/// By day and account.
type Charges = BTreeMap<(Time, Account), Charge>;

#[derive(Debug, Default)]
pub struct Meter {
    pub days: Table<Time, Usage>,
    /// Nodes to read again.
    stale: BTreeSet<NodeName>,
    on_nodes: BTreeMap<NodeName, Vec<Flow>>,
    forced: Vec<Flow>,
    unstored: Charges,
    sampled: Time,
    stored: Time,
}

impl Flow {
    fn run_up(&self, now: Time, charges: &mut Charges) {
        let mut since = self.since;
        while since < now {
            let day = Period::day_of(since);
            *charges.entry((day.since, self.account.clone())).or_default() +=
                Charge::new(self.hosts, self.price_per_hour, day.until.min(now).since(since));
            since = day.until;
        }
    }
}

impl Usage {
    fn add(&mut self, account: Account, charge: Charge) {
        let place = self.lines.binary_search_by(|(it, _)| it.cmp(&account));
        match place {
            Ok(place) => self.lines.get_mut(place).into_iter().for_each(|(_, sum)| *sum += charge),
            Err(_) if account.repository.is_some() && self.lines.len() >= MAX_LINES => {
                self.add(Account { repository: None, ..account }, charge);
            }
            Err(place) => self.lines.insert(place, (account, charge)),
        }
    }
}

impl Meter {
    /// For the days that begin in `period`.
    pub(super) fn charges(&self, period: Period, now: Time) -> BTreeMap<Account, Charge> {
        let mut recent = self.unstored.clone();
        let flows = self.on_nodes.values().flatten().chain(&self.forced);
        flows.for_each(|flow| flow.run_up(now, &mut recent));
        let recent = recent.iter().filter(|((day, _), _)| period.contains(*day));
        let stored =
            self.days.values().filter(|it| period.contains(it.day)).flat_map(|it| &it.lines);
        let mut sums = BTreeMap::<_, Charge>::new();
        for (account, charge) in
            stored.map(|(it, charge)| (it, charge)).chain(recent.map(|((_, it), sum)| (it, sum)))
        {
            *sums.entry(account.clone()).or_default() += *charge;
        }
        sums
    }

    fn store(&mut self, now: Time) {
        for flow in self.on_nodes.values_mut().flatten().chain(&mut self.forced) {
            flow.run_up(now, &mut self.unstored);
            flow.since = flow.since.max(now);
        }
        let mut days = BTreeMap::new();
        for ((day, account), charge) in mem::take(&mut self.unstored) {
            let known = || self.days.get(&day).cloned().unwrap_or(Usage { day, lines: vec![] });
            days.entry(day).or_insert_with(known).add(account, charge);
        }
        for (day, usage) in days {
            self.days.put(day, usage);
        }
    }

    fn forget_old_days(&mut self, now: Time) {
        while let Some(&day) = self.days.keys().next().filter(|it| now.since(**it) > REMEMBER) {
            self.days.remove(&day);
        }
    }
}

impl Cluster {
    /// For a node whose runners have changed.
    pub(crate) fn meter_node(&mut self, node: &NodeName) {
        if !self.rented.groups.is_empty() || self.meter.on_nodes.contains_key(node) {
            self.meter.stale.insert(node.clone());
        }
    }

    pub(crate) fn read_meters(&mut self, now: Time) {
        for node in mem::take(&mut self.meter.stale) {
            let before = match self.flows_on(&node, now) {
                Some(flows) => self.meter.on_nodes.insert(node, flows),
                None => self.meter.on_nodes.remove(&node),
            };
            before.iter().flatten().for_each(|flow| flow.run_up(now, &mut self.meter.unstored));
        }
        let is_due = |last: Time, every| now < last || now.since(last) >= every;
        if is_due(self.meter.sampled, SAMPLE_EVERY) {
            let forced =
                self.groups().filter_map(|group| self.forced_in(group, now)).flatten().collect();
            for flow in mem::replace(&mut self.meter.forced, forced) {
                flow.run_up(now, &mut self.meter.unstored);
            }
            self.meter.sampled = now;
        }
        if is_due(self.meter.stored, STORE_EVERY) {
            self.meter.store(now);
            self.meter.stored = now;
            if self.is_sure_of_time() {
                self.meter.forget_old_days(now);
            }
        }
    }

    /// A VM is its slot's share of a host. VMs beside which no other would fit share all of it.
    fn flows_on(&self, node: &NodeName, now: Time) -> Option<Vec<Flow>> {
        let (host, capacity) = (self.rented.host_of(node)?, self.nodes.get(node)?.capacity);
        let bound = self.presence.get(node)?.bound.iter().filter_map(|it| self.runners.get(it));
        let used: Resources = bound.clone().map(|it| it.spec.resources()).sum();
        let free = capacity.saturating_sub(used);
        let has_room = self.fleet.pools.iter().any(|pool| free.covers(pool.resources()));
        let hosts = 1.0 / f64::from(if has_room { capacity.slots } else { used.slots });
        let flow = |runner: &Runner| {
            let is_warm =
                runner.began_warm && runner.timeline.taken.is_none() && !runner.took_job();
            let account = Account {
                purpose: if is_warm { Purpose::Warm } else { Purpose::Busy },
                group: host.group.clone(),
                pool: Some(runner.pool.clone()),
                repository: self.repository_of(runner).map(str::to_lowercase),
            };
            Flow { account, hosts, price_per_hour: host.rate(), since: now }
        };
        Some(bound.map(flow).collect())
    }

    /// The group's time without jobs, up to the number of hosts that are too young to release and
    /// not wanted. Warm VMs fill such hosts only because they are there, so that is taken off them.
    fn forced_in(&self, group: &Group, now: Time) -> Option<Vec<Flow>> {
        let plan = self.scaler_plan()?.groups.iter().find(|it| it.name == group.settings.name)?;
        let id = group.settings.id();
        let hosts = self.rented.hosts_in(&id);
        let hosts = hosts.filter(|host| host.allocation.is_some() && host.rates.is_billed());
        let young = hosts.clone().filter(|it| it.releasable_from().is_some_and(|from| now < from));
        let count = young.clone().count() as f64;
        let unwanted = Some(count - f64::from(plan.wanted)).filter(|it| *it > 0.0)?;
        let price_per_hour = Money(young.map(|it| it.rate()).sum::<Money>().0 / count);

        let (mut jobless, mut warm) = (hosts.count() as f64, BTreeMap::<_, f64>::new());
        for flow in self.meter.on_nodes.values().flatten().filter(|it| it.account.group == id) {
            match flow.account.purpose {
                Purpose::Warm => *warm.entry(&flow.account).or_default() += flow.hosts,
                _ => jobless -= flow.hosts,
            }
        }
        let forced = Some(jobless.min(unwanted)).filter(|it| *it > 0.0)?;
        let all_warm: f64 = warm.values().sum();
        let displaced = (forced + all_warm - jobless).max(0.0);
        let account = Account { purpose: Purpose::Forced, group: id, pool: None, repository: None };
        let refunds =
            warm.into_iter().map(|(it, hosts)| (it.clone(), -displaced * hosts / all_warm));
        let flows = refunds.chain([(account, forced)]);
        Some(
            flows
                .map(|(account, hosts)| Flow { account, hosts, price_per_hour, since: now })
                .collect(),
        )
    }
}
