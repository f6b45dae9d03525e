//! A period's bill. The host records give its total, and the meter only divides that.

use std::collections::BTreeMap;

use tartfleet_model::{Charge, CostLine, Period, Purpose, Time};

use super::meter::Account;
use crate::Cluster;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("hosts from before {0} are no longer remembered; choose a later period")]
pub struct Forgotten(Time);

impl Cluster {
    /// `period` is widened to whole days.
    pub fn cost(&self, period: Period, now: Time) -> Result<Vec<CostLine>, Forgotten> {
        let last = Period::day_of(period.until);
        let until = if last.since == period.until { last.since } else { last.until };
        let period = Period { since: Period::day_of(period.since).since, until };
        let horizon = self.rented.remembered_since(now);
        if period.since < horizon {
            return Err(Forgotten(Period::day_of(horizon).until));
        }

        let mut left = BTreeMap::<_, Charge>::new();
        for host in self.rented.hosts.values().chain(self.rented.released.values()) {
            *left.entry(host.group.clone()).or_default() += host.charge(period, now);
        }
        // A release is learnt of late, so the meter can run over. What comes last gives way: forced time.
        let mut charges = self.meter.charges(period, now);
        for (account, charge) in &mut charges {
            *charge = left.entry(account.group.clone()).or_default().take(*charge);
        }
        charges.extend(left.into_iter().map(|(group, charge)| {
            (Account { purpose: Purpose::Idle, group, pool: None, repository: None }, charge)
        }));
        let charges = charges.into_iter().filter(|(_, charge)| *charge != Charge::default());
        let lines = charges.map(|(Account { purpose, group, pool, repository }, charge)| {
            let name = self.rented.groups.get(&group).map(|it| it.settings.name.as_str());
            let node_group = name.unwrap_or(group.as_str()).into();
            CostLine { node_group, pool, repository, purpose, charge }
        });
        Ok(lines.collect())
    }
}
