//! The monthly budget as a limit on purchases.

use std::time::Duration;

use tartfleet_model::base::{Money, Period, Time};
use tartfleet_model::host::{Group, HostInventory, MINIMUM_RENTAL};

/// The forecast may plan to spend this share of the remaining budget. The rest is kept for queues.
pub const FOR_THE_FORECAST: f64 = 0.9;
/// Purchases for a queue may run this far ahead of spending the budget evenly over the month.
const AHEAD: Duration = Duration::from_hours(48);

/// For how many more of a group's hosts the budget can pay the minimum of one day.
#[derive(Clone, Copy)]
pub struct Affordable {
    pub in_all: u32,
    /// This is lower, so that one backlog cannot spend the rest of the month's money.
    pub for_a_queue: u32,
}

impl Affordable {
    pub fn of(group: &Group, inventory: &HostInventory, now: Time) -> Self {
        let Some(budget) = inventory.scaling.monthly_budget else {
            return Self { in_all: u32::MAX, for_a_queue: u32::MAX };
        };
        // A host that has no instance yet will have its volumes too.
        let owed = inventory.hosts.iter().map(|host| {
            let group = inventory.groups.iter().find(|group| group.settings.id() == host.group);
            let price = host.price_per_hour.0 + group.map_or(0.0, |group| group.volume_price().0);
            Money(price).over((host.began() + MINIMUM_RENTAL).since(now))
        });
        let committed = inventory.spent.0 + owed.sum::<Money>().0;
        let hosts = |limit: f64| {
            ((limit - committed) / group.price_per_hour().over(MINIMUM_RENTAL).0) as u32
        };
        let Period { since, until } = Period::month_of(now);
        let pace = (now + AHEAD).since(since).div_duration_f64(until.since(since)).min(1.0);
        Self { in_all: hosts(budget.0), for_a_queue: hosts(budget.0 * pace) }
    }
}

pub fn is_spent(inventory: &HostInventory) -> bool {
    inventory.scaling.monthly_budget.is_some_and(|budget| inventory.spent >= budget)
}
