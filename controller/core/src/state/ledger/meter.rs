//! What rented hosts are used for, by the day. Idle time is not metered: it is the rest of the
//! bill.
//!
//! Each VM runs up charges at a steady rate, which is worked out afresh whenever its node's runners
//! change. The charges are stored every few minutes, so after a failover the last few count as
//! idle.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{GroupId, Money, NodeName, Period, PoolName, Resources, Time};
use tartfleet_model::host::{Charge, Group, Purpose};
use tartfleet_model::runner::Runner;

use super::repository_of;
use crate::{
    state::{
        hosts::{Hosts, REMEMBER},
        seen::Seen,
    },
    table::{Changed, Table},
};

const STORE_EVERY: Duration = Duration::from_mins(10);
/// Forced time depends on a whole group, so it is sampled and not followed exactly.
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

/// One day's charges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub(crate) day: Time,
    /// In order of account.
    lines: Vec<(Account, Charge)>,
}

/// A steady rate of charges: so many hosts, at this price, are being charged to one account.
#[derive(Debug)]
struct ChargeRate {
    account: Account,
    hosts: f64,
    price_per_hour: Money,
    since: Time,
}

/// By day and account.
type Charges = BTreeMap<(Time, Account), Charge>;

#[derive(Debug, Default)]
pub struct Meter {
    days: Table<Time, Usage>,
    /// The nodes whose rates have to be worked out afresh.
    stale: BTreeSet<NodeName>,
    on_nodes: BTreeMap<NodeName, Vec<ChargeRate>>,
    forced: Vec<ChargeRate>,
    unstored: Charges,
    sampled: Time,
    stored: Time,
}

impl ChargeRate {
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
        let place = self.lines.binary_search_by(|(other, _)| other.cmp(&account));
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
    /// Sums the charges of the days that begin in `period`.
    pub(super) fn charges(&self, period: Period, now: Time) -> BTreeMap<Account, Charge> {
        let mut recent = self.unstored.clone();
        let rates = self.on_nodes.values().flatten().chain(&self.forced);
        rates.for_each(|rate| rate.run_up(now, &mut recent));
        let recent = recent.iter().filter(|((day, _), _)| period.contains(*day));
        let stored = self
            .days
            .values()
            .filter(|usage| period.contains(usage.day))
            .flat_map(|usage| &usage.lines);
        let mut sums = BTreeMap::<_, Charge>::new();
        for (account, charge) in stored
            .map(|(account, charge)| (account, charge))
            .chain(recent.map(|((_, account), sum)| (account, sum)))
        {
            *sums.entry(account.clone()).or_default() += *charge;
        }
        sums
    }

    fn store(&mut self, now: Time) {
        for rate in self.on_nodes.values_mut().flatten().chain(&mut self.forced) {
            rate.run_up(now, &mut self.unstored);
            rate.since = rate.since.max(now);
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
        while let Some(&day) = self.days.keys().next().filter(|day| now.since(**day) > REMEMBER) {
            self.days.remove(&day);
        }
    }

    pub fn load(&mut self, usage: Usage) {
        self.days.load(usage.day, usage);
    }

    pub fn take_changed(&mut self) -> Changed<Time, Usage> {
        self.days.take_changed()
    }

    /// A node's runners have changed, so it is read again in the next reconcile pass.
    pub fn runners_changed(&mut self, node: &NodeName, hosts: &Hosts) {
        if hosts.has_groups() || self.on_nodes.contains_key(node) {
            self.stale.insert(node.clone());
        }
    }

    pub fn read(&mut self, hosts: &Hosts, seen: Seen, now: Time) {
        for node in mem::take(&mut self.stale) {
            let before = match Self::rates_on(&node, hosts, seen, now) {
                Some(rates) => self.on_nodes.insert(node, rates),
                None => self.on_nodes.remove(&node),
            };
            before.iter().flatten().for_each(|rate| rate.run_up(now, &mut self.unstored));
        }
        let is_due = |last: Time, every| now < last || now.since(last) >= every;
        if is_due(self.sampled, SAMPLE_EVERY) {
            let forced = hosts
                .groups(seen.fleet)
                .filter_map(|group| self.forced_in(group, hosts, now))
                .flatten()
                .collect();
            for rate in mem::replace(&mut self.forced, forced) {
                rate.run_up(now, &mut self.unstored);
            }
            self.sampled = now;
        }
        if is_due(self.stored, STORE_EVERY) {
            self.store(now);
            self.stored = now;
            if seen.clock.is_confirmed() {
                self.forget_old_days(now);
            }
        }
    }

    /// A VM is charged for its slot's share of a host. If no further VM would fit, those that are
    /// there share the whole host.
    fn rates_on(node: &NodeName, hosts: &Hosts, seen: Seen, now: Time) -> Option<Vec<ChargeRate>> {
        let host = hosts.of_node(node)?;
        let capacity = seen.nodes.get(node)?.capacity;
        let bound = seen.runners.on(node);
        let used: Resources = bound.clone().map(|runner| runner.spec.resources()).sum();
        let free = capacity.saturating_sub(used);
        let has_room = seen.fleet.pools.iter().any(|pool| free.covers(pool.resources()));
        let hosts = 1.0 / f64::from(if has_room { capacity.slots } else { used.slots });
        let rate = |runner: &Runner| {
            let is_warm =
                runner.began_warm && runner.timeline.taken.is_none() && !runner.took_job();
            let account = Account {
                purpose: if is_warm { Purpose::Warm } else { Purpose::Busy },
                group: host.group.clone(),
                pool: Some(runner.pool.clone()),
                repository: repository_of(runner, seen).map(str::to_lowercase),
            };
            ChargeRate { account, hosts, price_per_hour: host.rate(), since: now }
        };
        Some(bound.map(rate).collect())
    }

    /// Forced time is what a group pays for hosts that it does not want, and that AWS's minimum
    /// rental keeps it from releasing. Warm VMs fill such hosts only because they are there, so
    /// that part of their charge is moved to forced time.
    fn forced_in(&self, group: &Group, hosts: &Hosts, now: Time) -> Option<Vec<ChargeRate>> {
        let plan = hosts.plan()?.groups.iter().find(|plan| plan.name == group.settings.name)?;
        let id = group.settings.id();
        let hosts = hosts.in_group(&id);
        let hosts = hosts.filter(|host| host.allocation.is_some() && host.rates.is_billed());
        let young =
            hosts.clone().filter(|host| host.releasable_from().is_some_and(|from| now < from));
        let count = young.clone().count() as f64;
        let unwanted = Some(count - f64::from(plan.wanted)).filter(|hosts| *hosts > 0.0)?;
        let price_per_hour = Money(young.map(|host| host.rate()).sum::<Money>().0 / count);

        let (mut jobless, mut warm) = (hosts.count() as f64, BTreeMap::<_, f64>::new());
        for rate in self.on_nodes.values().flatten().filter(|rate| rate.account.group == id) {
            match rate.account.purpose {
                Purpose::Warm => *warm.entry(&rate.account).or_default() += rate.hosts,
                _ => jobless -= rate.hosts,
            }
        }
        let forced = Some(jobless.min(unwanted)).filter(|hosts| *hosts > 0.0)?;
        let all_warm: f64 = warm.values().sum();
        let displaced = (forced + all_warm - jobless).max(0.0);
        let account = Account { purpose: Purpose::Forced, group: id, pool: None, repository: None };
        let refunds = warm
            .into_iter()
            .map(|(account, hosts)| (account.clone(), -displaced * hosts / all_warm));
        let rates = refunds.chain([(account, forced)]);
        Some(
            rates
                .map(|(account, hosts)| ChargeRate { account, hosts, price_per_hour, since: now })
                .collect(),
        )
    }
}
