//! The cheapest way to rent hosts over the coming steps, when each is rented for a day at least.
//!
//! It is found exactly, as a flow of least cost. Each unit goes forward in time as a rental, from
//! its purchase to its release, and comes back through the steps that it serves. Every step starts
//! with the fleet that would suit it alone. Each rise and fall that this leaves is then paired off
//! along the cheapest path, which may lengthen, shorten or move the rentals that came before. So
//! hosts are staggered, and a night is served by those that had to be kept anyway.

use std::time::Duration;

use crate::{
    Supply,
    flow::{Network, RENT},
    past::{DAY, STEP},
    seasonality::Week,
};

/// The limits on a rental plan, counted in rungs and steps.
pub struct Terms {
    /// The rungs that are owned or are the minimum, and so cost nothing more. `most` is the maximum.
    pub given: usize,
    pub most: usize,
    /// For each rung that is already rented beyond those, for how long it must be kept. Longest first.
    pub bound: Vec<usize>,
    /// The first step for which one can be bought, and what is paid while it boots.
    pub first_purchase: usize,
    pub boot: f32,
}

impl Terms {
    /// The terms of a fleet that has rented no host beyond its minimum.
    pub fn of(week: &Week, supply: &Supply, lead: Duration) -> Self {
        let room = supply.max_hosts.saturating_sub(supply.min_hosts).div_ceil(week.rung);
        let given = supply.given(week);
        let (most, boot) = (given + room as usize, lead.div_duration_f32(STEP));
        Self { given, most, bound: Vec::new(), first_purchase: 0, boot }
    }
}

/// How many rungs to rent in each step, given its loss for each size in the rent of one rung for
/// one step. No rung may save more than the one before it.
pub fn cheapest(losses: &[impl AsRef<[f32]>], terms: &Terms) -> Vec<usize> {
    Planner::new(losses.len(), terms).cheapest(losses)
}

/// Makes several plans on the same terms. Each starts from the last, so like losses take little time.
pub struct Planner {
    network: Network,
    given: usize,
}

impl Planner {
    pub fn new(steps: usize, terms: &Terms) -> Self {
        Self { network: network(steps, terms), given: terms.given }
    }

    /// As [`cheapest`].
    pub fn cheapest(&mut self, losses: &[impl AsRef<[f32]>]) -> Vec<usize> {
        let beyond_given = losses.iter().map(|loss| loss.as_ref().get(self.given..).unwrap_or(&[]));
        self.network.balance(&Vec::from_iter(beyond_given));
        self.network.flows().take(losses.len()).map(|flow| self.given + flow).collect()
    }
}

/// Its first links serve the steps, up to the `end`.
fn network(end: usize, terms: &Terms) -> Network {
    let room = terms.most.saturating_sub(terms.given);
    // Each step's start has two nodes: one for purchases and releases, and one for hosts past their
    // day.
    let (at, releasable) = (|step: usize| 2 * step, |step: usize| 2 * step.min(end) + 1);
    let mut network = Network::new(releasable(end) + 1);
    for step in 0..end {
        network.link(at(step + 1), at(step), RENT, room);
    }
    for step in 0..=end {
        network.link(releasable(step), at(step), 0, usize::MAX);
    }
    for step in 0..end {
        network.link(releasable(step), releasable(step + 1), 0, usize::MAX);
    }
    // The time that a host takes to boot is paid for, and is part of its day.
    let boot = (terms.boot * RENT as f32) as i64;
    let rest_of_day = (DAY as f32 - terms.boot).round().max(1.0) as usize;
    for step in terms.first_purchase..end {
        network.link(at(step), releasable(step + rest_of_day), boot, usize::MAX);
    }
    for &bound in terms.bound.iter().take(room) {
        network.shift(at(0), releasable(bound), 1);
    }
    network
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(bound: Vec<usize>) -> Terms {
        Terms { given: 0, most: 9, bound, first_purchase: 0, boot: 0.0 }
    }

    /// Each step gains much from so many rungs, and nothing from more.
    fn wanting(rungs: impl Iterator<Item = usize>) -> Vec<Vec<f32>> {
        rungs.map(|rungs| (1..=rungs).rev().map(|short| 100.0 * short as f32).collect()).collect()
    }

    #[test]
    fn hosts_are_staggered_so_that_no_night_is_paid_for_twice() {
        // Two are wanted for eight hours on each of four days, and one in the nights between.
        let wanted = (0..3 * 48 + 16).map(|step| if step % 48 < 16 { 2 } else { 1 }).chain([0; 48]);
        let plan = cheapest(&wanting(wanted.clone()), &terms(Vec::new()));
        assert!(plan.iter().zip(wanted).all(|(rented, wanted)| *rented >= wanted), "{plan:?}");
        // With one kept throughout, the other would be rented twice for 32 h.
        assert!(plan.iter().sum::<usize>() <= 160 + 2 * 64, "{plan:?}");
    }

    #[test]
    fn a_plan_that_starts_from_another_is_as_cheap_as_a_fresh_one() {
        let mut planner = Planner::new(300, &terms(Vec::new()));
        for (turn, price) in (3..).zip([1.5, 30.0, 0.25, 4.0, 5.0, 0.0, 12.0]) {
            let loss = |step: usize| {
                let wanted = step * turn % 11 * usize::from(step % 48 < 20);
                Vec::from_iter((1..=wanted).rev().map(|short| price * (short * short) as f32))
            };
            let losses = Vec::from_iter((0..300).map(loss));
            let cost = |plan: Vec<usize>| -> f32 {
                let steps = plan.into_iter().zip(&losses);
                steps.map(|(rungs, loss)| rungs as f32 + loss.get(rungs).unwrap_or(&0.0)).sum()
            };
            let fresh = cheapest(&losses, &terms(Vec::new()));
            assert_eq!(cost(planner.cheapest(&losses)), cost(fresh), "{price}");
        }
    }

    #[test]
    fn a_rental_lasts_a_day_and_is_not_made_for_less_than_it_costs() {
        let rented = |gain: f32| {
            let mut losses = vec![Vec::new(); 200];
            losses.insert(100, vec![gain]);
            cheapest(&losses, &terms(Vec::new())).iter().sum::<usize>()
        };
        assert_eq!([47.0, 49.0].map(rented), [0, 48]);
    }

    #[test]
    fn what_is_rented_stays_until_it_can_go_and_nothing_comes_before_it_could() {
        let terms = Terms { given: 1, most: 4, first_purchase: 4, ..terms(vec![2, 0]) };
        let plan = |wanted| cheapest(&wanting([wanted; 6].into_iter()), &terms);
        assert_eq!(plan(0), [2, 2, 1, 1, 1, 1]);
        assert_eq!(plan(9), [3, 3, 3, 3, 4, 4]);
    }
}
