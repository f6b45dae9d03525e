//! The prices that a user gives. A flag takes the place of what `fleet.yaml` says.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tartfleet_model::base::{HOST_RESERVE, Memory, Money, parse_duration};
use tartfleet_model::fleet::{Fleet, NodeGroup, OwnedMacs};
use tartfleet_model::node::{DEDICATED, NodeLabels};
use tartfleet_replay::advice::Question;

use super::jobs::{Jobs, Kind};

/// The size of a Mac or a host that nothing gives a size for. It is that of EC2's M2 Pro.
const USUAL_SIZE: (u32, Memory) = (12, Memory::from_gib(32));
/// For a fleet with no node group. Its `max_hosts` is only a guard, as the forecast sets the number.
const SOME_GROUP: &str = r#"{"name": "ec2", "max_hosts": 100, "price_per_hour": 0,
    "ec2": {"region": "us-east-1", "auto_scaling_group": "macs"}}"#;

#[derive(clap::Args)]
#[command(next_help_heading = "Prices and limits")]
pub struct Prices {
    /// What one Mac costs to buy [default: that of the last of owned_macs]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    mac_price: Option<Money>,
    /// What one Mac costs to run for a month: power, rack space and care
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    mac_running_cost: Option<Money>,
    /// The months over which a Mac's price is spread [default: 36]
    #[arg(long, value_name = "MONTHS", value_parser = clap::value_parser!(u32).range(1..))]
    mac_lifetime: Option<u32>,
    /// The cores of a Mac to buy [default: as today's Macs, or 12]
    #[arg(long, value_name = "CORES", value_parser = clap::value_parser!(u32).range(2..))]
    mac_cpu: Option<u32>,
    /// Its memory [default: as today's Macs, or 32GiB]
    #[arg(long, value_name = "SIZE")]
    mac_memory: Option<Memory>,
    /// The most such Macs that you have room for
    #[arg(long, value_name = "COUNT", default_value_t = OwnedMacs::MAX_COUNT)]
    max_macs: u32,
    /// An EC2 Mac's hour on demand [default: that of the first node group]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    host_price: Option<Money>,
    /// The same hour under a Savings Plan
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    savings_plan_price: Option<Money>,
    /// A minute of a hosted runner
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    hosted_price: Option<Money>,
    /// What you pay in a month today [default: what a replay of today's fleet costs]
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    pub monthly_bill: Option<Money>,
    /// How long nine jobs in ten may wait [default: scaling.wait, or 1m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    p90: Option<Duration>,
    /// How long 99 jobs in 100 may wait [default: scaling.wait, or 15m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    p99: Option<Duration>,
}

fn amount(text: &str) -> Result<Money, &'static str> {
    let amount = text.parse().ok().map(Money).filter(|amount| amount.is_a_price());
    amount.ok_or("write a plain number with no currency or thousands separator, as in 1999.50")
}

impl Prices {
    pub fn question(&self, jobs: &Jobs) -> anyhow::Result<Question> {
        let mut today = jobs.fleet.clone();
        let wait = &mut today.scaling.wait;
        wait.p90 = self.p90.unwrap_or(wait.p90);
        wait.p99 = self.p99.unwrap_or(wait.p99.max(wait.p90));
        ensure!(wait.p90 <= wait.p99, "--p99 is below the target for p90; give --p90 as well");
        ensure!(wait.p99 <= Duration::from_hours(12), "give a wait target of 12h or less");
        if today.owned_macs.is_empty() {
            for (kind, count) in &jobs.joined {
                let name = unused_name("owned", &today)?;
                today.owned_macs.push(self.priced(&name, kind.clone(), *count)?);
            }
        }
        if let Some((group, price)) = today.node_groups.first_mut().zip(self.host_price) {
            group.price_per_hour = price;
        }

        let mut offer = today.clone();
        // Macs of another price or size are a new kind, and those that are there keep their own.
        let to_buy = self.to_buy(&offer)?;
        if offer.owned_macs.last() != Some(&to_buy) {
            offer
                .owned_macs
                .push(OwnedMacs { name: unused_name("minis", &offer)?.parse()?, ..to_buy });
        }
        if let Some(price) = self.host_price.filter(|_| offer.node_groups.is_empty()) {
            let group = some_group(price, &offer, jobs)?;
            offer.node_groups.push(group);
        }
        if self.savings_plan_price.is_some() && offer.node_groups.is_empty() {
            bail!("--savings-plan-price needs the price on demand too; give --host-price");
        }
        Ok(Question {
            today,
            offer,
            most_macs: self.max_macs.min(OwnedMacs::MAX_COUNT),
            savings_plan_price: self.savings_plan_price,
            hosted_price_per_minute: self.hosted_price,
        })
    }

    /// The last entry of `owned_macs`, or else a usual Mac, with what the flags say of it.
    fn to_buy(&self, fleet: &Fleet) -> anyhow::Result<OwnedMacs> {
        let rented = fleet.node_groups.first().and_then(|group| group.cpu.zip(group.memory));
        let (cpu, memory) = rented.unwrap_or(USUAL_SIZE);
        let usual =
            || self.priced("minis", Kind { cpu, memory, labels: labels_asked_for(fleet) }, 1);
        let known = fleet.owned_macs.last().cloned().map_or_else(usual, Ok)?;
        let memory = self.mac_memory.unwrap_or(known.memory);
        ensure!(memory > HOST_RESERVE, "--mac-memory is all the memory of one Mac, as in 32GiB");
        Ok(OwnedMacs {
            cpu: self.mac_cpu.unwrap_or(known.cpu),
            memory,
            price: self.mac_price.unwrap_or(known.price),
            lifetime_months: self.mac_lifetime.unwrap_or(known.lifetime_months),
            running_cost_per_month: self.mac_running_cost.unwrap_or(known.running_cost_per_month),
            ..known
        })
    }

    /// Macs that `fleet.yaml` gives no price for.
    fn priced(&self, name: &str, kind: Kind, count: u32) -> anyhow::Result<OwnedMacs> {
        let Kind { cpu, memory, labels } = kind;
        Ok(OwnedMacs {
            name: name.parse()?,
            count,
            cpu,
            memory,
            price: self
                .mac_price
                .context("say what one Mac costs to buy, as in --mac-price 2000")?,
            lifetime_months: self.mac_lifetime.unwrap_or(OwnedMacs::USUAL_LIFETIME_MONTHS),
            running_cost_per_month: self.mac_running_cost.unwrap_or_default(),
            labels,
        })
    }
}

/// Labels for a Mac that nothing describes, so that the pools select it. It is dedicated to none.
fn labels_asked_for(fleet: &Fleet) -> NodeLabels {
    let wanted = fleet.pools.iter().rev().flat_map(|pool| pool.selector.written());
    let wanted = wanted.filter(|(key, _)| key.as_str() != DEDICATED);
    wanted
        .filter_map(|(key, values)| Some((key.clone(), values.split(',').next()?.parse().ok()?)))
        .collect()
}

fn some_group(price: Money, fleet: &Fleet, jobs: &Jobs) -> anyhow::Result<NodeGroup> {
    let group: NodeGroup = serde_json::from_str(SOME_GROUP)?;
    let (given, mut labels) = (group.node_labels(), labels_asked_for(fleet));
    labels.retain(|key, _| !given.contains_key(key));
    // The user has set no limit, so it must never bind, even at twice the demand.
    let ample = 2 * jobs.most_in_an_hour();
    Ok(NodeGroup {
        name: unused_name(group.name.as_str(), fleet)?.parse()?,
        cpu: Some(USUAL_SIZE.0),
        memory: Some(USUAL_SIZE.1),
        max_hosts: ample.next_multiple_of(group.max_hosts).min(OwnedMacs::MAX_COUNT),
        price_per_hour: price,
        labels,
        ..group
    })
}

fn unused_name(stem: &str, fleet: &Fleet) -> anyhow::Result<String> {
    let owned = fleet.owned_macs.iter().map(|macs| macs.name.as_str());
    let used =
        Vec::from_iter(owned.chain(fleet.node_groups.iter().map(|group| group.name.as_str())));
    let mut names = (1..).map(|nth| if nth == 1 { stem.into() } else { format!("{stem}-{nth}") });
    names.find(|name: &String| !used.contains(&name.as_str())).context("every name is taken")
}
