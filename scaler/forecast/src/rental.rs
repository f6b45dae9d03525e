//! The cheapest way to rent hosts over the coming steps, when each is rented for a day at least.
//!
//! It is found exactly, as a flow of least cost. Each unit goes forward in time as a rental, from
//! its purchase to its release, and comes back through the steps that it serves. Every step starts
//! with the fleet that would suit it alone. Each rise and fall that this leaves is then paired off
//! along the cheapest path, which may lengthen, shorten or move the rentals that came before. So
//! hosts are staggered, and a night is served by those that had to be kept anyway.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use crate::{
    Supply,
    past::{DAY, STEP},
    seasonality::Week,
};

/// The rent of one rung for one step. Costs are whole numbers, so that equal ones are equal.
const RENT: i64 = 1 << 10;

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
        let rungs = |hosts: u32| supply.owned.saturating_add(hosts).div_ceil(week.rung) as usize;
        let (given, most, boot) =
            (rungs(supply.min_hosts), rungs(supply.max_hosts), lead.div_duration_f32(STEP));
        Self { given, most, bound: Vec::new(), first_purchase: 0, boot }
    }
}

/// How many rungs to rent in each step, given its loss for each size in the rent of one rung for
/// one step. No rung may save more than the one before it.
pub fn cheapest(losses: &[Vec<f32>], terms: &Terms) -> Vec<usize> {
    let (end, room) = (losses.len(), terms.most.saturating_sub(terms.given));
    // Each step's start has two nodes: one for purchases and releases, and one for hosts past their
    // day.
    let (at, releasable) = (|step: usize| 2 * step, |step: usize| 2 * step.min(end) + 1);
    let mut network = Network::new(releasable(end) + 1);
    for (step, loss) in losses.iter().enumerate() {
        let loss = loss.get(terms.given..).unwrap_or_default();
        network.link(at(step + 1), at(step), RENT, room, loss);
    }
    for step in 0..=end {
        network.link(releasable(step), at(step), 0, usize::MAX, &[]);
    }
    for step in 0..end {
        network.link(releasable(step), releasable(step + 1), 0, usize::MAX, &[]);
    }
    // The time that a host takes to boot is paid for, and is part of its day.
    let boot = (terms.boot * RENT as f32) as i64;
    let rest_of_day = (DAY as f32 - terms.boot).round().max(1.0) as usize;
    for step in terms.first_purchase..end {
        network.link(at(step), releasable(step + rest_of_day), boot, usize::MAX, &[]);
    }
    for &bound in terms.bound.iter().take(room) {
        network.shift(at(0), releasable(bound), 1);
    }
    network.balance();
    network.links.iter().take(end).map(|link| terms.given + link.flow).collect()
}

struct Network<'a> {
    nodes: Vec<Node>,
    links: Vec<Link<'a>>,
}

#[derive(Clone, Default)]
struct Node {
    ways: Vec<Way>,
    /// What flows in, less what flows out.
    excess: i64,
    /// The node's potential. It is added to the cost of leaving and taken from the cost of
    /// arriving, so that no way has a negative cost.
    height: i64,
    /// In the present search: how far it is, and from where. `None` until it is reached.
    reached: Option<(i64, usize, Way)>,
}

/// Along a link, or against it to take a unit back.
#[derive(Clone, Copy, Default)]
struct Way {
    to: usize,
    link: usize,
    is_back: bool,
}

struct Link<'a> {
    cost: i64,
    room: usize,
    /// The loss at each amount of flow. What a unit saves of the loss is taken off its cost.
    loss: &'a [f32],
    flow: usize,
    /// The cost of one more unit, and of one fewer. `None` if there cannot be.
    more: Option<i64>,
    fewer: Option<i64>,
}

impl Link<'_> {
    fn carry(&mut self, flow: usize) {
        let loss = |flow: usize| self.loss.get(flow).copied().unwrap_or_default();
        let cost = |unit: usize| self.cost - ((loss(unit) - loss(unit + 1)) * RENT as f32) as i64;
        self.more = (flow < self.room).then(|| cost(flow));
        self.fewer = flow.checked_sub(1).map(|unit| -cost(unit));
        self.flow = flow;
    }
}

impl<'a> Network<'a> {
    fn new(nodes: usize) -> Self {
        Self { nodes: vec![Node::default(); nodes], links: Vec::new() }
    }

    /// It starts with every unit that gains more than it costs.
    fn link(&mut self, from: usize, to: usize, cost: i64, room: usize, loss: &'a [f32]) {
        let mut link = Link { cost, room, loss, flow: 0, more: None, fewer: None };
        link.carry(0);
        while link.more.is_some_and(|cost| cost < 0) {
            link.carry(link.flow + 1);
        }
        self.shift(from, to, link.flow as i64);
        for (from, to, is_back) in [(from, to, false), (to, from, true)] {
            let way = Way { to, link: self.links.len(), is_back };
            self.nodes.get_mut(from).into_iter().for_each(|node| node.ways.push(way));
        }
        self.links.push(link);
    }

    fn shift(&mut self, from: usize, to: usize, units: i64) {
        for (node, units) in [(from, -units), (to, units)] {
            self.nodes.get_mut(node).into_iter().for_each(|node| node.excess += units);
        }
    }

    fn balance(&mut self) {
        for source in 0..self.nodes.len() {
            while self.nodes.get(source).is_some_and(|node| node.excess > 0)
                && self.send(source).is_some()
            {}
        }
    }

    /// Sends one unit to the nearest node that lacks one, by Dijkstra's search.
    fn send(&mut self, source: usize) -> Option<()> {
        self.nodes.get_mut(source)?.reached = Some((0, source, Way::default()));
        // Most ways cost nothing at these heights, and where they lead needs no sorting.
        let (mut near, mut far) = (VecDeque::from([(0, source)]), BinaryHeap::new());
        let mut reached = vec![source];
        let (farthest, sink) = loop {
            let (distance, here) =
                near.pop_front().or_else(|| far.pop().map(|Reverse(next)| next))?;
            let node = self.nodes.get(here)?;
            if node.excess < 0 {
                break (distance, here);
            } else if node.reached?.0 < distance {
                continue;
            }
            let height = node.height;
            for way in 0..node.ways.len() {
                let way = *self.nodes.get(here)?.ways.get(way)?;
                let (link, next) = (self.links.get(way.link)?, self.nodes.get_mut(way.to)?);
                let Some(cost) = (if way.is_back { link.fewer } else { link.more }) else {
                    continue;
                };
                // Rounding can leave a way just below nothing.
                let further = distance + (cost + height - next.height).max(0);
                if next.reached.is_some_and(|(known, ..)| known <= further) {
                    continue;
                } else if next.reached.replace((further, here, way)).is_none() {
                    reached.push(way.to);
                }
                match further == distance {
                    true => near.push_back((further, way.to)),
                    false => far.push(Reverse((further, way.to))),
                }
            }
        };
        let mut here = sink;
        while here != source {
            let (_, from, way) = self.nodes.get(here)?.reached?;
            let link = self.links.get_mut(way.link)?;
            link.carry(if way.is_back { link.flow - 1 } else { link.flow + 1 });
            here = from;
        }
        for node in reached {
            let node = self.nodes.get_mut(node)?;
            node.height += (node.reached.take()?.0 - farthest).min(0);
        }
        self.shift(source, sink, 1);
        Some(())
    }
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
