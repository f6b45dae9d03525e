//! A period's bill. The host records give its total, and the meter only divides that.

use std::collections::BTreeMap;

use tartfleet_model::base::{Period, Time};
use tartfleet_model::host::{Charge, CostLine, Purpose};

use super::meter::{Account, Meter};
use crate::state::hosts::Hosts;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("hosts from before {0} are no longer remembered; choose a later period")]
pub struct Forgotten(Time);

impl Meter {
    pub fn bill(
        &self,
        period: Period,
        hosts: &Hosts,
        now: Time,
    ) -> Result<Vec<CostLine>, Forgotten> {
        let last = Period::day_of(period.until);
        let until = if last.since == period.until { last.since } else { last.until };
        let period = Period { since: Period::day_of(period.since).since, until };
        let horizon = hosts.remembered_since(now);
        if period.since < horizon {
            return Err(Forgotten(Period::day_of(horizon).until));
        }

        let mut left = BTreeMap::<_, Charge>::new();
        for host in hosts.rented().chain(hosts.released()) {
            *left.entry(host.group.clone()).or_default() += host.charge(period, now);
        }
        // We learn late that a host was released, so the meter can show more than was billed. The
        // accounts that sort last are then cut, and those are the forced time.
        let mut charges = self.charges(period, now);
        for (account, charge) in &mut charges {
            *charge = left.entry(account.group.clone()).or_default().take(*charge);
        }
        charges.extend(left.into_iter().map(|(group, charge)| {
            (Account { purpose: Purpose::Idle, group, pool: None, repository: None }, charge)
        }));
        let charges = charges.into_iter().filter(|(_, charge)| *charge != Charge::default());
        let lines = charges.map(|(Account { purpose, group, pool, repository }, charge)| {
            let name = hosts.group(&group).map(|known| known.settings.name.as_str());
            let node_group = name.unwrap_or(group.as_str()).into();
            CostLine { node_group, pool, repository, purpose, charge }
        });
        Ok(lines.collect())
    }
}
