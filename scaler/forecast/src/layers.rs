//! The cheapest way to rent hosts over the coming steps, when each is rented for a day at least.
//!
//! Hosts are laid on one at a time. Each is rented whenever what it saves in lateness, beside those
//! below it, is worth more than its rent; a backward pass finds its best purchases and releases.

use std::time::Duration;

use crate::{
    Supply,
    past::{DAY, STEP},
    rhythm::Week,
};

/// Counted in rungs and steps. Costs are in the rent of one rung for one step.
pub struct Terms {
    /// Those that cost nothing more to have, and the most that there can be.
    pub given: usize,
    pub most: usize,
    /// For each rung that is rented beyond those, how long it has to be. Longest first.
    pub bound: Vec<usize>,
    /// The first step for which one can be bought, and what is paid while it boots.
    pub first_purchase: usize,
    pub boot: f32,
}

impl Terms {
    /// With no host rented beyond the minimum.
    pub fn of(week: &Week, supply: &Supply, lead: Duration) -> Self {
        let rungs = |hosts: u32| supply.owned.saturating_add(hosts).div_ceil(week.rung) as usize;
        let (given, most, boot) =
            (rungs(supply.min_hosts), rungs(supply.max_hosts), lead.div_duration_f32(STEP));
        Self { given, most, bound: Vec::new(), first_purchase: 0, boot }
    }
}

/// How many rungs to rent in each step, given its loss for each size, and the price of that.
pub fn cheapest(losses: &[impl AsRef<[f32]>], price: f32, terms: &Terms) -> Vec<usize> {
    let mut rented = vec![terms.given; losses.len()];
    for layer in 0..terms.most.saturating_sub(terms.given) {
        let gains = losses.iter().zip(&rented).map(|(loss, &size)| {
            let at = |size: usize| loss.as_ref().get(size).copied().unwrap_or_default();
            price * (at(size) - at(size + 1)) - 1.0
        });
        let bound = terms.bound.get(layer).copied();
        let stays = best_stays(&gains.collect::<Vec<_>>(), bound, terms);
        if bound.is_none() && !stays.contains(&true) {
            break;
        }
        rented.iter_mut().zip(stays).for_each(|(size, stays)| *size += usize::from(stays));
    }
    rented
}

/// The best that one rung can make of the steps from some step on, and its first move towards that.
#[derive(Clone, Copy, Default)]
struct Best {
    /// If it is not rented, and if it is rented and could be released.
    without: f32,
    with: f32,
    buys: bool,
    keeps: bool,
    /// The gains from here to the end, summed.
    rest: f32,
}

/// In which steps to rent one more rung. `bound` is `None` if it is not rented now.
fn best_stays(gains: &[f32], bound: Option<usize>, terms: &Terms) -> Vec<bool> {
    let mut from_the_end: Vec<Best> = Vec::with_capacity(gains.len());
    for (step, gain) in gains.iter().enumerate().rev() {
        let later = |steps| from_the_end.iter().nth_back(steps - 1).copied().unwrap_or_default();
        let (next, tomorrow) = (later(1), later(DAY as usize));
        let rest = gain + next.rest;
        let buying = rest - tomorrow.rest + tomorrow.with - terms.boot;
        let buys = step >= terms.first_purchase && buying > next.without;
        let without = if buys { buying } else { next.without };
        let keeping = gain + next.with;
        from_the_end.push(Best {
            without,
            with: keeping.max(without),
            buys,
            keeps: keeping > without,
            rest,
        });
    }
    // For how many more steps it has to be rented; `None` while it is not.
    let mut bound = bound;
    let stays = from_the_end.iter().rev().map(|best| {
        bound = match bound {
            Some(left @ 1..) => Some(left - 1),
            Some(0) if best.keeps => Some(0),
            _ => best.buys.then_some(DAY as usize - 1),
        };
        bound.is_some()
    });
    stays.collect()
}
