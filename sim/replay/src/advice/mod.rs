//! The cheapest mix of owned and rented Macs that meets the wait target, and what it compares with.
//!
//! - `mix`: the fleets that are tried.
//! - `outcome`: what the replay of one fleet cost, and how long its jobs waited.
//! - `search`: which fleets are replayed.

mod mix;
mod outcome;
mod search;

use std::{panic::resume_unwind, thread, time::Duration};

pub use mix::{Mix, Renting};
pub use outcome::{Bill, Need, Outcome};
use search::Search;
use tartfleet_model::base::{MONTH, Money};
use tartfleet_model::fleet::{Fleet, NodeGroup, OwnedMacs};

use crate::{Demand, Error, Scenario};

/// What there is to choose from, and at what prices.
pub struct Question {
    /// The fleet as it is today, which may have no Macs at all.
    pub today: Fleet,
    /// The same, with the node groups that could be rented from. The last of its `owned_macs` is
    /// the kind whose count is to be chosen.
    pub offer: Fleet,
    pub most_macs: u32,
    /// In place of the first node group's `price_per_hour`, for a host that is paid for all the time.
    pub savings_plan_price: Option<Money>,
    pub hosted_price_per_minute: Option<Money>,
}

/// The answer at one level of demand. A fleet that could not run every job has no outcome.
pub struct Answer {
    pub demand: Demand,
    /// How many were scored.
    pub jobs: usize,
    /// `None` if no mix meets the target.
    pub cheapest: Option<(Mix, Outcome)>,
    /// If none does, the one that comes nearest.
    pub nearest: Option<Outcome>,
    pub one_fewer: Option<Outcome>,
    pub one_more: Option<Outcome>,
    pub today: Option<Outcome>,
    /// The fewest that meet the target.
    pub all_owned: Option<Outcome>,
    pub all_rented: Option<Outcome>,
    pub hosted_per_month: Option<Money>,
    /// At another demand: what is cheapest at the trace's own, with the same commitment.
    pub unchanged: Option<Outcome>,
    /// Whether every mix that was not replayed is known to cost more.
    pub is_exhaustive: bool,
    /// Whether the jobs could use more Macs than the question allows.
    pub reached_most_macs: bool,
}

impl Question {
    /// The answers as traced, at half the demand and at twice. `scenario` is for `offer`, and
    /// `progress` is called after each replay.
    pub fn answer(
        &self,
        scenario: &Scenario,
        progress: &(dyn Fn() + Sync),
    ) -> Result<[Answer; 3], Error> {
        let [half, twice] = [Demand::Half, Demand::Twice].map(|demand| scenario.at(demand));
        let [traced, half, twice] =
            [scenario, &half, &twice].map(|scenario| Search::new(self, scenario, progress));
        let (twice_answer, lower) = both(
            || twice.answer(Demand::Twice),
            || {
                let (answer, half_answer) =
                    both(|| traced.answer(Demand::AsTraced), || half.answer(Demand::Half));
                let answer = answer?;
                let advice = answer.cheapest.as_ref();
                let (at_half, at_twice) = both(|| half.keeping(advice), || twice.keeping(advice));
                Ok::<_, Error>((answer, Answer { unchanged: at_half?, ..half_answer? }, at_twice?))
            },
        );
        let (answer, half, unchanged) = lower?;
        Ok([answer, half, Answer { unchanged, ..twice_answer? }])
    }

    /// The first of [`Self::answer`]'s answers alone.
    pub fn answer_as_traced(&self, scenario: &Scenario) -> Result<Answer, Error> {
        Search::new(self, scenario, &|| {}).answer(Demand::AsTraced)
    }

    /// What the replay of one mix gives. `None` if it could not run every job, or as soon as it is
    /// certain to fall short of the `need`.
    pub fn outcome_of(
        &self,
        mix: Mix,
        scenario: &Scenario,
        need: Option<Need>,
    ) -> Result<Option<Outcome>, Error> {
        let fleet = mix.fleet(self);
        let prices = self.savings_plan_price.zip(fleet.node_groups.first());
        let discount =
            prices.map_or(1.0, |(plan, group)| (plan.0 / group.price_per_hour.0).min(1.0));
        let outcome = Outcome::of(scenario, &fleet, need, discount)?;
        Ok(outcome.map(|outcome| outcome.with_best_commitment(self.savings_plan_price)))
    }

    pub fn mac(&self) -> Option<&OwnedMacs> {
        self.offer.owned_macs.last()
    }

    /// How many of the kind on offer are owned already.
    pub fn owned_today(&self) -> u32 {
        let name = self.mac().map(|mac| &mac.name);
        let owned = self.today.owned_macs.iter().find(|macs| Some(&macs.name) == name);
        owned.map_or(0, |macs| macs.count)
    }

    /// The node groups that could run some pool's jobs, with the cheapest for each VM first. Each comes
    /// with its place in the list, and with the price of an hour for a host that is always rented.
    fn groups_by_price(&self) -> impl Iterator<Item = (usize, &NodeGroup, Money)> {
        let Fleet { pools, node_groups, .. } = &self.offer;
        let vms = |group: &NodeGroup| -> f64 {
            let room = group.capacity().unwrap_or_default();
            let specs = pools.iter().map(|pool| pool.spec()).filter(|spec| group.could_hold(spec));
            let sizes = specs.map(|spec| spec.resources());
            sizes.map(|size| if room.covers(size + size) { 2.0 } else { 1.0 }).sum()
        };
        let useful = node_groups.iter().enumerate().filter(|(_, group)| vms(group) > 0.0);
        let mut priced = Vec::from_iter(useful.map(|(place, group)| {
            let plan =
                self.savings_plan_price.filter(|plan| place == 0 && *plan < group.price_per_hour);
            (place, group, plan.unwrap_or(group.price_per_hour))
        }));
        let per_vm = |(_, group, price): &(usize, &NodeGroup, Money)| price.0 / vms(group);
        priced.sort_by(|one, other| per_vm(one).total_cmp(&per_vm(other)));
        priced.into_iter()
    }

    /// The simplest mix that gives today's fleet.
    fn todays_mix(&self) -> Mix {
        let macs = self.owned_today();
        let mut simple = [Mix::owning(macs), Mix::on_demand(macs)].into_iter();
        let same = simple.find(|mix| mix.fleet(self) == self.today);
        same.unwrap_or(Mix { macs, renting: Renting::AsToday })
    }

    /// GitHub rounds each job up to a whole minute.
    fn hosted_per_month(&self, scenario: &Scenario) -> Option<Money> {
        let jobs = scenario.jobs_in(scenario.scored).iter();
        let minutes: f64 =
            jobs.map(|job| job.length.div_duration_f64(Duration::from_mins(1)).ceil()).sum();
        Some(Money(self.hosted_price_per_minute?.0 * minutes / months_of(scenario)))
    }
}

fn months_of(scenario: &Scenario) -> f64 {
    scenario.scored.length().div_duration_f64(MONTH)
}

/// Runs two things at once.
fn both<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (one.join().unwrap_or_else(|panic| resume_unwind(panic)), other)
    })
}
