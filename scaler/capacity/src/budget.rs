//! The monthly budget as a limit. The forecast spreads it over the month; this stops at its end.

use tartfleet_model::{Estate, MINIMUM_RENTAL, Time, fleet::NodeGroup};

/// How many more of a group's hosts the month's budget pays a day for, with what is owed on young
/// hosts set aside.
pub fn affordable(group: &NodeGroup, estate: &Estate, now: Time) -> u32 {
    let Some(budget) = estate.scaling.monthly_budget else { return u32::MAX };
    let owed = estate
        .hosts
        .iter()
        .map(|it| it.price_per_hour.over((it.began() + MINIMUM_RENTAL).since(now)).0);
    let left = budget.0 - estate.spent.0 - owed.sum::<f64>();
    (left / group.price_per_hour.over(MINIMUM_RENTAL).0) as u32
}

pub fn is_spent(estate: &Estate) -> bool {
    estate.scaling.monthly_budget.is_some_and(|budget| estate.spent >= budget)
}
