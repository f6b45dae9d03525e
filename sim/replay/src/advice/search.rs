//! Which mixes are replayed, at one level of demand.
//!
//! Without renting, the answer is the fewest Macs that meet the target. With it, cost against Macs is
//! a bumpy bowl, or a hump. The search samples its shape, and tries more mixes for as long as its
//! allowance lasts, so a small trace gets every mix that could be cheaper. Then come the fleets that
//! keep some hosts all the time, and today's. Last, it walks downhill from the best, until one Mac
//! more or fewer is no better.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tartfleet_model::base::{MONTH, Money};

use super::{Answer, Bill, Mix, Need, Outcome, Question, Renting, both};
use crate::{
    Demand, Error, Scenario,
    search::{bottom, smallest},
};

/// The allowance for mixes that rent, in jobs replayed. A day's forecasts take as long as `DAY` jobs.
const ALLOWANCE: usize = 200_000;
const DAY: usize = 300;
/// Waits that are longer by no more than this factor are not worth another Mac.
const AS_NEAR: f64 = 1.01;
/// A mix that costs no more than this factor above the best may have a neighbour that is cheaper.
const BUMP: f64 = 1.02;

pub struct Search<'a> {
    question: &'a Question,
    scenario: &'a Scenario,
    progress: &'a (dyn Fn() + Sync),
    tried: Mutex<BTreeMap<Mix, Arc<Mutex<Option<Outcome>>>>>,
}

impl<'a> Search<'a> {
    pub fn new(
        question: &'a Question,
        scenario: &'a Scenario,
        progress: &'a (dyn Fn() + Sync),
    ) -> Self {
        Self { question, scenario, progress, tried: Mutex::default() }
    }

    pub fn answer(&self, demand: Demand) -> Result<Answer, Error> {
        let Self { question, scenario, .. } = *self;
        let most = question.most_macs.min(scenario.ample());
        let can_rent = !question.offer.node_groups.is_empty();
        let all_rented = || if can_rent { self.outcome(Mix::on_demand(0)) } else { Ok(None) };
        let todays = question.todays_mix();
        let (today, (all_rented, all_owned)) =
            both(|| self.outcome(todays), || both(all_rented, || self.all_owned(most)));
        let (today, all_rented, all_owned) = (today?, all_rented?, all_owned?);

        let mut found = Vec::from_iter(all_owned.clone());
        found.extend(all_rented.clone().map(|outcome| (Mix::on_demand(0), outcome)));
        let mut is_exhaustive = true;
        if can_rent {
            let worth_owning = all_rented.as_ref().zip(question.mac());
            let guess = worth_owning.map(|(rented, mac)| rented.hosts_worth(mac.price_per_hour()));
            is_exhaustive = self.try_renting(guess.unwrap_or(most), most, &mut found)?;
            self.try_keeping_hosts(most, &mut found)?;
        }
        let is_allowed = |mix: &Mix| mix.macs <= question.most_macs;
        found.extend(Some(todays).filter(is_allowed).zip(today.clone()));
        if self.to_beat(&found).is_none() {
            found.extend(self.nearest_owned(most)?);
        }
        self.descend(most, &mut found)?;

        let best = self.best_of(found.iter()).cloned();
        let cheapest = best.clone().filter(|(_, best)| best.meets_target);
        let beside = |macs: fn(u32) -> Option<u32>| {
            let mix =
                cheapest.as_ref().and_then(|(mix, _)| Some(Mix { macs: macs(mix.macs)?, ..*mix }));
            mix.filter(is_allowed).map_or(Ok(None), |mix| self.outcome(mix))
        };
        let without_macs = self.best_of(found.iter().filter(|(mix, _)| mix.rents_all()));
        let (one_fewer, one_more) =
            both(|| beside(|macs| macs.checked_sub(1)), || beside(|macs| macs.checked_add(1)));
        Ok(Answer {
            demand,
            jobs: scenario.jobs_in(scenario.scored).len(),
            nearest: best.map(|(_, best)| best).filter(|best| !best.meets_target),
            cheapest,
            one_fewer: one_fewer?,
            one_more: one_more?,
            today: today.map(|today| today.with_commitment(0, Money::default())),
            all_owned: all_owned.map(|(_, outcome)| outcome),
            all_rented: without_macs.filter(|_| can_rent).map(|(_, outcome)| outcome.clone()),
            hosted_per_month: question.hosted_per_month(scenario),
            unchanged: None,
            is_exhaustive,
            reached_most_macs: question.most_macs < scenario.ample(),
        })
    }

    /// How the advice for another demand fares at this one.
    pub fn keeping(&self, advice: Option<&(Mix, Outcome)>) -> Result<Option<Outcome>, Error> {
        let Some((mix, Outcome { committed, .. })) = advice else { return Ok(None) };
        let price = self.question.savings_plan_price.unwrap_or_default();
        Ok(self.outcome(*mix)?.map(|outcome| outcome.with_commitment(*committed, price)))
    }

    fn outcome(&self, mix: Mix) -> Result<Option<Outcome>, Error> {
        self.outcome_if(mix, None)
    }

    fn outcome_if(&self, mix: Mix, need: Option<Need>) -> Result<Option<Outcome>, Error> {
        // Each mix has a lock of its own, so a second thread that wants it waits for the first.
        let slot = locked(&self.tried).entry(mix).or_default().clone();
        let mut known = locked(&slot);
        if known.is_none() {
            *known = self.question.outcome_of(mix, self.scenario, need)?;
            (self.progress)();
        }
        Ok(known.clone())
    }

    fn all_owned(&self, most: u32) -> Result<Option<(Mix, Outcome)>, Error> {
        let Some(mac) = self.question.mac() else { return Ok(None) };
        let others = self.question.offer.owned_count() - mac.count;
        let guess = self.scenario.guess_for(mac.capacity()).saturating_sub(others);
        let found = smallest(guess, 0..=most, |macs| {
            Ok::<_, Error>(self.outcome(Mix::owning(macs))?.filter(|outcome| outcome.meets_target))
        });
        Ok(found?.map(|(macs, outcome)| (Mix::owning(macs), outcome)))
    }

    /// The fewest Macs that come about as near to the target as the `most` do.
    fn nearest_owned(&self, most: u32) -> Result<Option<(Mix, Outcome)>, Error> {
        let Some(with_most) = self.outcome(Mix::owning(most))? else { return Ok(None) };
        let miss = |outcome: &Outcome| outcome.miss(self.scenario.fleet.scaling.wait);
        let found = smallest(most / 2, 0..=most, |macs| {
            let is_as_near = |outcome: &Outcome| {
                miss(outcome) <= miss(&with_most) * AS_NEAR
                    && outcome.cancelled <= with_most.cancelled
            };
            Ok::<_, Error>(self.outcome(Mix::owning(macs))?.filter(is_as_near))
        });
        Ok(found?.map(|(macs, outcome)| (Mix::owning(macs), outcome)))
    }

    /// Adds mixes that rent to `found`. Returns whether none is left that could be cheaper.
    fn try_renting(
        &self,
        guess: u32,
        most: u32,
        found: &mut Vec<(Mix, Outcome)>,
    ) -> Result<bool, Error> {
        let work = self.scenario.jobs.len() + DAY * self.scenario.whole.days().count();
        let (mut untried, mut start) = (Vec::from_iter(1..=most), guess);
        for turn in 0.. {
            let to_beat = self.to_beat(found);
            untried.retain(|&macs| to_beat.is_none_or(|cost| self.cost_of_owning(macs) < cost));
            let Some(&dearest) = untried.last() else { break };
            // Half of the allowance is spent in any case, and the rest only to try them all.
            let after = |replays: usize| (turn + 1 + replays) * work;
            let has_allowance = after(1) <= ALLOWANCE / 2 || after(untried.len()) <= ALLOWANCE;
            let aims = match turn {
                0 => {
                    start = start.min(dearest);
                    vec![start, start / 2]
                }
                1 if let Some(costs) = costs_up_to(start, found)
                    && let Some(macs) = bottom(start, costs) =>
                {
                    vec![macs]
                }
                _ if has_allowance => {
                    vec![self.best_of(mixed(found)).map_or(start, |(mix, _)| mix.macs)]
                }
                _ => return Ok(false),
            };
            let mut mixes = aims.into_iter().filter_map(|aim| {
                let nearest = untried.iter().copied().min_by_key(|macs| macs.abs_diff(aim))?;
                untried.retain(|macs| *macs != nearest);
                Some(Mix::on_demand(nearest))
            });
            self.try_two([mixes.next(), mixes.next()], to_beat.map(Need::Under), found)?;
        }
        Ok(true)
    }

    /// Replays the mixes side by side, and adds them to `found`.
    fn try_two(
        &self,
        [one, other]: [Option<Mix>; 2],
        need: Option<Need>,
        found: &mut Vec<(Mix, Outcome)>,
    ) -> Result<(), Error> {
        let outcome = |mix: Option<Mix>| {
            Ok::<_, Error>(mix.zip(mix.map_or(Ok(None), |mix| self.outcome_if(mix, need))?))
        };
        let (one, other) = both(|| outcome(one), || outcome(other));
        found.extend(one?.into_iter().chain(other?));
        Ok(())
    }

    /// Walks downhill from the best mix, and from the best that both owns and rents if that is close.
    fn descend(&self, most: u32, found: &mut Vec<(Mix, Outcome)>) -> Result<(), Error> {
        let (mut looked_around, mut steps) = (BTreeSet::new(), [0; 2]);
        let mut tried = [None; 2];
        loop {
            let to_beat = self.to_beat(found);
            let is_close = |outcome: &Outcome| {
                to_beat.is_none_or(|cost| outcome.bill.total().0 < cost.0 * BUMP)
            };
            let best = self.best_of(found.iter()).filter(|(_, best)| best.meets_target);
            let close = self.best_of(mixed(found)).filter(|(_, outcome)| is_close(outcome));
            let [best, close] = [best, close].map(|found| found.map(|(mix, _)| *mix));
            let is_apart = |mix: &Mix| {
                best.is_none_or(|best| {
                    best.renting != mix.renting || best.macs.abs_diff(mix.macs) > 1
                })
            };
            let mut tops = best.into_iter().chain(close.filter(is_apart));
            let Some(centre) = tops.find(|mix| !looked_around.contains(mix)) else { return Ok(()) };
            // The steps double for as long as that pays.
            steps = match steps.into_iter().zip(tried).find(|(_, mix)| *mix == Some(centre)) {
                Some((step, _)) => [2 * step, 0],
                None => {
                    looked_around.insert(centre);
                    [-1, 1]
                }
            };
            tried = steps.map(|step: i32| {
                let macs = centre.macs.checked_add_signed(step)?;
                (step != 0 && macs <= most).then_some(Mix { macs, ..centre })
            });
            self.try_two(tried, None, found)?;
        }
    }

    /// Adds mixes in which some hosts are never released. Under a Savings Plan those cost no more,
    /// and a steady fleet may meet a target that the forecast misses.
    fn try_keeping_hosts(&self, most: u32, found: &mut Vec<(Mix, Outcome)>) -> Result<(), Error> {
        let Self { question, scenario, .. } = *self;
        let Some((_, group, hourly)) = question.groups_by_price().next() else { return Ok(()) };
        let per_host = hourly.over(MONTH);
        let max_hosts = question.groups_by_price().map(|(_, group, _)| group.max_hosts);
        let max_hosts = max_hosts.fold(0, u32::saturating_add);
        let renting = self.best_of(found.iter().filter(|(mix, _)| mix.renting != Renting::Never));
        if let Some(&(mix, Outcome { committed: hosts @ 1.., .. })) = renting
            && self.to_beat(found).is_none_or(|cost| per_host.0 * f64::from(hosts) < cost.0)
        {
            let mix = Mix { renting: Renting::AtLeast(hosts), ..mix };
            found.extend(
                self.outcome_if(mix, self.to_beat(found).map(Need::Under))?
                    .map(|outcome| (mix, outcome)),
            );
        }

        // A host that is always rented stands in for one Mac, so only the two extremes can be cheapest.
        let needed = scenario.guess_for(group.capacity().unwrap_or_default());
        for macs in BTreeSet::from([0, most]) {
            let owned = Mix::owning(macs).fleet(question).owned_count();
            // The best way to rent everything is shown even if owning is cheaper.
            let rivals = found.iter().filter(|(mix, _)| macs > 0 || mix.rents_all());
            let spare = self
                .to_beat(&Vec::from_iter(rivals.cloned()))
                .map(|cost| cost.0 - self.cost_of_owning(macs).0);
            let affordable = spare.map_or(scenario.ample(), |spare| (spare / per_host.0) as u32);
            let (guess, most_hosts) = (needed.saturating_sub(owned), affordable.min(max_hosts));
            if guess / 2 > most_hosts {
                continue;
            }
            let fixed = |hosts| Mix { macs, renting: Renting::Exactly(hosts) };
            let least = smallest(guess, 1..=most_hosts, |hosts| {
                let outcome = self.outcome_if(fixed(hosts), Some(Need::OnTarget))?;
                Ok::<_, Error>(outcome.filter(|outcome| outcome.meets_target))
            });
            found.extend(least?.map(|(hosts, outcome)| (fixed(hosts), outcome)));
        }
        Ok(())
    }

    /// The cost of the best that meets the target.
    fn to_beat(&self, found: &[(Mix, Outcome)]) -> Option<Money> {
        let best = self.best_of(found.iter()).filter(|(_, best)| best.meets_target);
        best.map(|(_, best)| best.bill.total())
    }

    fn cost_of_owning(&self, macs: u32) -> Money {
        let mut kinds = self.question.offer.owned_macs.clone();
        kinds.last_mut().into_iter().for_each(|kind| kind.count = macs);
        Bill::for_owning(&kinds).total()
    }

    fn best_of<'f>(
        &self,
        found: impl Iterator<Item = &'f (Mix, Outcome)>,
    ) -> Option<&'f (Mix, Outcome)> {
        let target = self.scenario.fleet.scaling.wait;
        let key = |(mix, outcome): &(Mix, Outcome)| (outcome.rank(target), mix.renting, mix.macs);
        found.min_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(std::cmp::Ordering::Equal))
    }
}

/// Those that both own and rent.
fn mixed(found: &[(Mix, Outcome)]) -> impl Iterator<Item = &(Mix, Outcome)> {
    found.iter().filter(|(mix, _)| mix.renting != Renting::Never && mix.macs > 0)
}

/// The cost of renting on demand beside no Mac, beside half of `macs` and beside all of them.
fn costs_up_to(macs: u32, found: &[(Mix, Outcome)]) -> Option<[f64; 3]> {
    let cost = |macs| {
        let (_, outcome) = found.iter().find(|(mix, _)| *mix == Mix::on_demand(macs))?;
        Some(outcome.bill.total().0)
    };
    Some([cost(0)?, cost(macs / 2)?, cost(macs)?])
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
