//! The rates at which a host has been billed over its life.

use serde::{Deserialize, Serialize};

use super::Charge;
use crate::base::{Money, Period, Time};

/// Past this many, the oldest two are averaged into one, which keeps the total.
const MAX_RATES: usize = 64;

/// A rate applies until the next one begins.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub since: Time,
    /// The share of the time for which the host itself is billed. That is 0 during a scrub.
    pub billed: f64,
    /// What its instance's volumes cost for an hour.
    pub volumes: Money,
}

/// The rates, oldest first. Before the first, the host is billed in full and has no volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates(pub Vec<Rate>);

impl Rate {
    fn plain(since: Time) -> Self {
        Self { since, billed: 1.0, volumes: Money(0.0) }
    }

    pub fn per_hour(self, host: Money) -> Money {
        Money(host.0 * self.billed + self.volumes.0)
    }
}

impl Rates {
    pub fn present(&self) -> Rate {
        self.0.last().copied().unwrap_or(Rate::plain(Time::default()))
    }

    pub fn is_billed(&self) -> bool {
        self.present().billed > 0.0
    }

    pub fn has_had_scrub(&self) -> bool {
        self.0.iter().any(|rate| rate.billed < 1.0)
    }

    pub fn change(&mut self, rate: Rate) {
        let present = self.present();
        if present.billed == rate.billed && present.volumes == rate.volumes {
            return;
        }
        self.0.push(Rate { since: rate.since.max(present.since), ..rate });
        if self.0.len() > MAX_RATES
            && let [first, second, third, ..] = self.0.as_mut_slice()
        {
            let whole = third.since.since(first.since).as_secs_f64().max(f64::MIN_POSITIVE);
            let share = second.since.since(first.since).as_secs_f64() / whole;
            let mean = |one: f64, other: f64| one * share + other * (1.0 - share);
            first.billed = mean(first.billed, second.billed);
            first.volumes = Money(mean(first.volumes.0, second.volumes.0));
            self.0.remove(1);
        }
    }

    /// The charge for the part of `period` in which a host at this price was `rented`.
    pub fn charge(&self, price: Money, rented: Period, period: Period) -> Charge {
        let rates = [Rate::plain(rented.since)].into_iter().chain(self.0.iter().copied());
        let ends = self.0.iter().map(|rate| rate.since).chain([rented.until]);
        let mut sum = Charge::default();
        for (rate, until) in rates.zip(ends) {
            let (since, until) = (rate.since.max(rented.since), until.min(rented.until));
            let time = period.overlap(Period { since, until: until.max(since) });
            sum += Charge::new(rate.billed, price, time);
            sum.cost.0 += rate.volumes.over(time).0;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_total_survives_more_changes_than_are_kept() {
        let hour = |count: u64| Time::default() + Duration::from_hours(count);
        let mut rates = Rates::default();
        for day in 0..100 {
            rates.change(Rate { since: hour(day * 24), billed: 1.0, volumes: Money(0.5) });
            rates.change(Rate { since: hour(day * 24 + 20), billed: 0.0, volumes: Money(0.0) });
        }
        let rented = Period { since: hour(0), until: hour(2400) };
        let Charge { host_hours, cost } = rates.charge(Money(2.0), rented, rented);
        assert_eq!(
            (rates.0.len(), host_hours.round(), cost.0.round()),
            (MAX_RATES, 2000.0, 5000.0)
        );
    }
}
