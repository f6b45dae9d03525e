//! Released hosts: how long they are kept, and their part in this month's bill.

use std::time::Duration;

use tartfleet_model::base::{Money, Period, Time};

use super::Hosts;
use crate::state::clock::Clock;

/// Released hosts are remembered for long enough to give a quarter's bill, up to a number of them.
pub const REMEMBER: Duration = Duration::from_hours(24 * 100);
const MAX_RELEASED: usize = 20_000;

/// What the released hosts have cost in one month. It is worked out once a day, or when they
/// change.
#[derive(Clone, Copy, Debug, Default)]
pub struct MonthlyCost {
    day: Period,
    month: Period,
    cost: Money,
}

impl Hosts {
    /// Brings what has been spent this month up to date.
    pub fn update_spent(&mut self, clock: &Clock, now: Time) {
        if !self.released_cost.day.contains(now) {
            if clock.is_confirmed() {
                self.forget_old_hosts(now);
            }
            let month = Period::month_of(now);
            let cost = self.released().map(|host| host.charge(month, now).cost).sum();
            self.released_cost = MonthlyCost { day: Period::day_of(now), month, cost };
        }
        let MonthlyCost { month, cost, .. } = self.released_cost;
        self.spent = self.rented().map(|host| host.charge(month, now).cost).chain([cost]).sum();
    }

    /// No host that was rented after this has been forgotten.
    pub fn remembered_since(&self, now: Time) -> Time {
        let by_age = Time::from_unix_millis(now.unix_millis() - REMEMBER.as_millis() as i64);
        let oldest = self.released().map(|host| host.since).min();
        oldest.filter(|_| self.released.len() >= MAX_RELEASED).unwrap_or(by_age).max(by_age)
    }

    fn forget_old_hosts(&mut self, now: Time) {
        let mut oldest_first =
            Vec::from_iter(self.released().map(|host| (host.since, host.name.clone())));
        oldest_first.sort_unstable();
        let too_old = oldest_first.partition_point(|(since, _)| now.since(*since) > REMEMBER);
        let excess = too_old.max(self.released.len().saturating_sub(MAX_RELEASED));
        for (_, name) in oldest_first.iter().take(excess) {
            self.released.remove(name);
        }
    }
}
