//! The search for the cheapest mix.

use tartfleet_model::base::Money;
use tartfleet_replay::advice::{Mix, Question, Renting};
use tartfleet_replay::{Demand, Score};

use super::*;

fn question(running_cost: u32, savings_plan_price: Option<f64>) -> Question {
    let macs = owned(1).replace("month: 30", &format!("month: {running_cost}"));
    Question {
        today: Fleet::parse(FLEET).unwrap(),
        offer: Fleet::parse(&format!("{FLEET}{macs}")).unwrap(),
        most_macs: 5000,
        savings_plan_price: savings_plan_price.map(Money),
        hosted_price_per_minute: Some(Money(0.08)),
    }
}

/// A steady job on each of six days, and on one of them a crowd that comes slowly enough to rent for.
fn one_busy_day() -> Vec<TracedJob> {
    let steady = (1..6 * 96).map(|nth| job("macos-8c", secs(nth * 900), secs(1500)));
    let crowd = (0..5).map(|nth| job("macos-8c", DAY * 2 + secs(nth * 3600), secs(8 * 3600)));
    steady.chain(crowd).collect()
}

/// Holds the search against every mix of up to nine Macs, at each running cost. Returns its choices.
fn search_like_trying_all(
    trace: &[TracedJob],
    plan: Option<f64>,
    running_costs: &[u32],
) -> Vec<Mix> {
    let free_to_run = question(0, plan);
    let scenario = Scenario::new(&free_to_run.offer, trace, &[]).unwrap();
    let mixes = (0..=9).flat_map(|macs| [Mix::owning(macs), Mix::on_demand(macs)]);
    let fixed = (1..=9).map(|hosts| Mix { macs: 0, renting: Renting::Exactly(hosts) });
    let mixes = mixes.chain(fixed);
    let outcomes = mixes.filter_map(|mix| free_to_run.outcome_of(mix, &scenario, None).unwrap());
    let outcomes = Vec::from_iter(outcomes.filter(|outcome| outcome.meets_target));
    let choices = running_costs.iter().map(|&running| {
        let costs = outcomes.iter().map(|one| one.bill.total().0 + f64::from(one.owned * running));
        let least = costs.min_by(f64::total_cmp).unwrap();
        let answer = question(running, plan).answer_as_traced(&scenario).unwrap();
        let (mix, outcome) = answer.cheapest.unwrap();
        assert!(outcome.meets_target && outcome.bill.total().0 < least + 1e-6, "{least} {mix:?}");
        assert!(answer.is_exhaustive);
        for beside in [answer.one_fewer, answer.one_more].into_iter().flatten() {
            assert!(
                !beside.meets_target || beside.bill.total() >= outcome.bill.total(),
                "{beside:?}"
            );
        }
        mix
    });
    choices.collect()
}

#[test]
fn the_search_finds_what_trying_every_mix_finds_and_rents_more_as_macs_get_dearer() {
    let mixes = search_like_trying_all(&one_busy_day(), None, &[30, 500, 2000]);
    let kinds =
        Vec::from_iter(mixes.iter().map(|mix| (mix.macs > 0, mix.renting != Renting::Never)));
    assert_eq!(kinds, [(true, false), (true, true), (false, true)]);
}

#[test]
fn so_it_does_on_real_arrivals_with_a_savings_plan() {
    let mixes = search_like_trying_all(&small_team(DAY), Some(0.9), &[30, 900]);
    assert!(mixes[0].macs > mixes[1].macs, "{mixes:?}");
}

#[test]
fn the_advice_costs_what_a_plain_replay_of_its_fleet_costs() {
    let (question, trace) = (question(500, None), one_busy_day());
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let [answer, half, twice] = question.answer(&scenario, &|| {}).unwrap();
    let (mix, outcome) = answer.cheapest.unwrap();
    let plain = Scenario::new(&mix.fleet(&question), &trace, &[]).unwrap();
    let history = Replay::with_head_start(&plain, &plain.fleet).unwrap().finish().unwrap();
    let score = Score::of(&history, &plain, plain.scored);
    let per_month = score.cost.0 * 730.0 / (6.0 * 24.0);
    assert!((per_month - outcome.bill.total().0).abs() < 1e-6, "{per_month} {outcome:?}");
    assert_eq!(score.wait(99), outcome.p99);

    let owned = [answer.one_fewer, answer.one_more].map(|outcome| outcome.unwrap().owned);
    assert_eq!(owned, [mix.macs - 1, mix.macs + 1]);
    assert!(half.jobs.abs_diff(trace.len() / 2) <= 2 && twice.jobs == 2 * trace.len());
    assert_eq!([half.unchanged, twice.unchanged].map(|same| same.unwrap().owned), [mix.macs; 2]);
    let minutes = (6.0 * 96.0 - 1.0) * 25.0 + 5.0 * 480.0;
    assert!((answer.hosted_per_month.unwrap().0 - minutes * 0.08 * 730.0 / 144.0).abs() < 1e-6);
}

#[test]
fn a_savings_plan_covers_the_hosts_that_are_nearly_always_rented() {
    let rented = |plan| {
        let question = question(30, plan);
        let scenario = Scenario::new(&question.offer, &one_busy_day(), &[]).unwrap();
        question.outcome_of(Mix::on_demand(0), &scenario, None).unwrap().unwrap()
    };
    let [on_demand, cheap, dear] = [None, Some(0.9), Some(1.6)].map(rented);
    assert_eq!(dear, on_demand);
    let saved = (on_demand.bill.rent.0 - cheap.bill.rent.0) / f64::from(cheap.committed) / 730.0;
    assert!(cheap.committed >= 2 && saved > 0.0 && saved <= 1.56 - 0.9, "{saved} {cheap:?}");
}

#[test]
fn a_limit_on_macs_is_kept_and_a_target_out_of_reach_gets_no_advice() {
    let mut question = Question { most_macs: 1, ..question(30, None) };
    let scenario = Scenario::new(&question.offer, &one_busy_day(), &[]).unwrap();
    let answer = question.answer_as_traced(&scenario).unwrap();
    assert!(answer.all_owned.is_none());
    assert_eq!(answer.cheapest.unwrap().0.macs, 1);

    question.offer.node_groups.clear();
    question.today.node_groups.clear();
    assert!(question.answer_as_traced(&scenario).unwrap().cheapest.is_none());
}

#[test]
fn twice_the_demand_stays_within_the_traces_days() {
    for days in [1, 16, 23] {
        let trace = [secs(0), DAY * days - secs(1)].map(|after| job("macos-4c", after, secs(1)));
        let twice = scenario(FLEET, &trace).at(Demand::Twice);
        let arrivals = twice.loads().into_iter().filter(|load| load.is_arrival);
        assert_eq!(arrivals.filter(|load| twice.whole.contains(load.at)).count(), 4, "{days}");
    }
}

#[test]
fn hosts_are_kept_all_the_time_where_the_forecast_would_miss_the_target() {
    let question = question(5000, Some(0.9));
    let trace = vec![job("macos-8c", secs(7200), secs(3600)); 4];
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let answer = question.answer_as_traced(&scenario).unwrap();
    let (mix, outcome) = answer.cheapest.unwrap();
    let min_hosts = mix.fleet(&question).node_groups[0].min_hosts;
    assert_eq!((mix.macs, min_hosts, outcome.committed), (0, 4, 4));
    assert!(!answer.today.unwrap().meets_target && answer.all_rented == Some(outcome));
}

#[test]
fn short_jobs_need_macs_for_the_boots_between_them() {
    let mut question = question(30, None);
    question.offer.node_groups.clear();
    question.today.node_groups.clear();
    let trace = Vec::from_iter((0..200).map(|nth| job("macos-4c", secs(3600 + 2 * nth), secs(1))));
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let (mix, _) = question.answer_as_traced(&scenario).unwrap().cheapest.unwrap();
    assert!(mix.macs > 4, "{mix:?}");
}

#[test]
fn a_fleet_is_short_of_hosts_only_if_it_had_all_that_it_may() {
    let reached = |max_hosts| {
        let mut question = question(30, None);
        question.offer.node_groups[0].max_hosts = max_hosts;
        let scenario = Scenario::new(&question.offer, &one_busy_day(), &[]).unwrap();
        question.outcome_of(Mix::on_demand(0), &scenario, None).unwrap().unwrap().reached_max_hosts
    };
    assert_eq!([1, 1000].map(reached), [true, false]);
}

#[test]
fn renting_everything_is_shown_on_target_even_where_owning_is_far_cheaper() {
    let question = question(30, None);
    let trace = vec![job("macos-8c", secs(7200), secs(3600)); 4];
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let answer = question.answer_as_traced(&scenario).unwrap();
    assert_eq!(answer.cheapest.unwrap().0, Mix::owning(4));
    assert!(answer.all_rented.unwrap().meets_target);
}

#[test]
fn the_nearest_to_a_target_out_of_reach_has_no_mac_that_does_not_help() {
    let mut question = question(30, None);
    for fleet in [&mut question.offer, &mut question.today] {
        fleet.node_groups.clear();
        fleet.pools.iter_mut().for_each(|pool| pool.max_runners = Some(1));
    }
    let trace = vec![job("macos-4c", secs(7200), secs(3600)); 8];
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    assert_eq!(question.answer_as_traced(&scenario).unwrap().nearest.unwrap().owned, 1);
}

#[test]
fn the_nearest_to_the_target_loses_the_fewest_jobs_when_all_fleets_lose_many() {
    let mut question = Question { most_macs: 4, ..question(30, None) };
    question.offer.node_groups.clear();
    question.today.node_groups.clear();
    let trace = vec![job("macos-8c", secs(7200), secs(10 * 3600)); 40];
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let answer = question.answer_as_traced(&scenario).unwrap();
    assert!(answer.reached_most_macs);
    assert_eq!(answer.nearest.unwrap().owned, 4);
}

#[test]
fn hosts_that_are_always_kept_fill_the_cheapest_node_group_first() {
    let mut question = question(5000, None);
    let mut cheaper = question.offer.node_groups[0].clone();
    (cheaper.name, cheaper.ec2.auto_scaling_group) =
        ("cheaper".parse().unwrap(), "more".parse().unwrap());
    (cheaper.price_per_hour, cheaper.max_hosts) = (Money(1.0), 3);
    question.offer.node_groups.push(cheaper);
    let trace = vec![job("macos-8c", secs(7200), secs(3600)); 4];
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let (mix, _) = question.answer_as_traced(&scenario).unwrap().cheapest.unwrap();
    let kept = mix.fleet(&question).node_groups.into_iter().map(|group| group.min_hosts);
    assert_eq!((mix.macs, Vec::from_iter(kept)), (0, vec![1, 3]));
}

#[test]
fn a_node_group_that_costs_less_by_the_hour_but_more_for_each_vm_is_not_filled_first() {
    let mut question = question(5000, None);
    let mut small = question.offer.node_groups[0].clone();
    (small.name, small.ec2.auto_scaling_group) =
        ("small".parse().unwrap(), "more".parse().unwrap());
    (small.price_per_hour, small.cpu) = (Money(1.2), Some(4));
    question.offer.node_groups.push(small);
    let trace = vec![job("macos-4c", secs(7200), secs(3600)); 8];
    let scenario = Scenario::new(&question.offer, &trace, &[]).unwrap();
    let (mix, _) = question.answer_as_traced(&scenario).unwrap().cheapest.unwrap();
    let kept = mix.fleet(&question).node_groups.into_iter().map(|group| group.max_hosts);
    assert_eq!((mix.macs, Vec::from_iter(kept)), (0, vec![4, 0]));
}
