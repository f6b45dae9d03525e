//! Released hosts: how long they are kept, and their part in this month's bill.

use std::time::Duration;

use tartfleet_model::{Money, Period, Time};

use super::Rented;
use crate::Cluster;

/// Released hosts are remembered for a quarter's bill, up to a number.
pub const REMEMBER: Duration = Duration::from_hours(24 * 100);
const MAX_RELEASED: usize = 20_000;

/// What the last look through the released hosts found. It holds for a day, or until they change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Review {
    day: Period,
    month: Period,
    cost: Money,
}

impl Cluster {
    /// Brings what has been spent this month up to date.
    pub(crate) fn reckon_bill(&mut self, now: Time) {
        self.rented.reckon(self.is_sure_of_time(), now);
    }
}

impl Rented {
    fn reckon(&mut self, may_forget: bool, now: Time) {
        if !self.review.day.contains(now) {
            if may_forget {
                self.forget_old_hosts(now);
            }
            let month = Period::month_of(now);
            let cost = self.released.values().map(|host| host.charge(month, now).cost).sum();
            self.review = Review { day: Period::day_of(now), month, cost };
        }
        let rented = self.hosts.values().map(|host| host.charge(self.review.month, now).cost);
        self.spent = rented.chain([self.review.cost]).sum();
    }

    /// No host that was rented after this has been forgotten.
    pub fn remembered_since(&self, now: Time) -> Time {
        let by_age = Time::from_unix_millis(now.unix_millis() - REMEMBER.as_millis() as i64);
        let oldest = self.released.values().map(|host| host.since).min();
        oldest.filter(|_| self.released.len() >= MAX_RELEASED).unwrap_or(by_age).max(by_age)
    }

    fn forget_old_hosts(&mut self, now: Time) {
        let released = &mut self.released;
        let mut oldest_first: Vec<_> = released.values().map(|it| (it.since, &it.name)).collect();
        oldest_first.sort_unstable();
        let too_old = oldest_first.partition_point(|(since, _)| now.since(*since) > REMEMBER);
        let excess = too_old.max(released.len().saturating_sub(MAX_RELEASED));
        let names: Vec<_> = oldest_first.iter().take(excess).map(|it| it.1.clone()).collect();
        names.iter().for_each(|name| drop(released.remove(name)));
    }
}
