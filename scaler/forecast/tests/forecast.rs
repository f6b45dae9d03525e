//! The advice for a made-up office, whose jobs come from nine to five on weekdays.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::time::Duration;

use tartfleet_forecast::{Advice, Forecaster, Past, Shape, Subject, Supply};
use tartfleet_model::{base::Time, fleet::WaitTarget, job::PastJob};

/// Hours from the midnight that begins a Monday.
fn at(hours: f64) -> Time {
    "2026-03-02T00:00:00Z".parse::<Time>().unwrap() + Duration::from_secs_f64(hours * 3600.0)
}

/// The Wednesday of the fourth week.
const TODAY: f64 = 23.0 * 24.0;

#[derive(Clone)]
struct Office {
    /// Pushes in an hour, each of five jobs, and what today's are multiplied by.
    pushes: f64,
    today: f64,
    /// How many hours its day is behind UTC's.
    behind: f64,
    wait: Option<Duration>,
    supply: Supply,
}

impl Default for Office {
    fn default() -> Self {
        let supply = Supply { max_hosts: 10_000, ..Supply::default() };
        Self { pushes: 20.0, today: 1.0, behind: 0.0, wait: None, supply }
    }
}

fn forecaster() -> Forecaster {
    aiming_at(WaitTarget::default())
}

fn aiming_at(target: WaitTarget) -> Forecaster {
    let pools = [("macos".parse().unwrap(), Shape::Half)].into();
    Forecaster::new(Subject { pools, target, lead: Duration::from_mins(20) })
}

impl Office {
    fn past(&self, until: f64) -> Past {
        let (mut past, mut rng) = (Past::default(), fastrand::Rng::with_seed(1));
        let is_open = |hour: &u32| hour / 24 % 7 < 5 && (9..17).contains(&(hour % 24));
        for hour in (0..(until - self.behind) as u32).filter(is_open).map(f64::from) {
            let pushes = self.pushes * if hour >= TODAY { self.today } else { 1.0 };
            for _ in 0..(pushes + rng.f64()) as u32 {
                let queued = at(hour + self.behind + rng.f64());
                for _ in 0..5 {
                    let length = Duration::from_secs(rng.u64(300..1500));
                    past.add(PastJob {
                        pool: "macos".parse().unwrap(),
                        queued,
                        length,
                        wait: self.wait,
                    });
                }
            }
        }
        past
    }

    fn advice(&self, hours: f64) -> Option<Advice> {
        forecaster().advise(&self.past(hours), || self.supply.clone(), at(hours)).cloned()
    }

    /// What it should have at some hour of today, by its own clock.
    fn have(&self, hour: f64) -> u32 {
        self.advice(TODAY + self.behind + hour).unwrap().have
    }

    fn renting(self, hosts: usize, releasable_from: f64) -> Self {
        Self { supply: Supply { hosts: vec![at(releasable_from); hosts], ..self.supply }, ..self }
    }
}

#[test]
fn there_is_no_advice_without_a_day_of_history_or_for_a_handful_of_jobs() {
    assert_eq!(Office::default().advice(0.0), None);
    assert_eq!(Office::default().advice(20.0), None);
    assert!(Office::default().advice(40.0).is_some());
    assert_eq!(Office { pushes: 0.02, ..Office::default() }.advice(TODAY), None);
}

#[test]
fn hosts_are_bought_just_before_the_morning_in_any_time_zone() {
    for behind in [0.0, 8.0, 15.0] {
        let office = Office { behind, ..Office::default() };
        assert!(office.have(5.0) <= 6, "{}", office.have(5.0));
        // Its jobs keep 25 slots busy on average.
        assert!((13..25).contains(&office.have(9.7)), "{}", office.have(9.7));
        assert!(office.have(8.7) >= 10);
    }
}

#[test]
fn old_hosts_go_for_the_weekend() {
    let office = Office::default().renting(20, 0.0);
    assert_eq!(office.advice(TODAY + 2.0 * 24.0 + 20.0).unwrap().keep, 0);
}

#[test]
fn no_host_is_released_for_a_night_if_the_next_would_be_bought_for_friday_alone() {
    let office = Office::default().renting(20, 0.0);
    let keep = |day: f64| office.advice(TODAY + day * 24.0 + 19.5).unwrap().keep;
    assert!(
        keep(-1.0) < 5 && keep(1.0) > 10,
        "{} on Tuesday, {} on Thursday",
        keep(-1.0),
        keep(1.0)
    );
}

#[test]
fn a_holiday_and_a_surge_are_noticed_within_hours() {
    let at_noon = |today| {
        Office { today, ..Office::default() }.renting(30, 0.0).advice(TODAY + 12.0).unwrap()
    };
    let (holiday, usual, surge) = (at_noon(0.0), at_noon(1.0), at_noon(3.0));
    assert!((0.9..1.1).contains(&usual.level), "{usual:?}");
    assert!(holiday.keep * 4 <= usual.keep * 3, "{} against {}", holiday.keep, usual.keep);
    assert!(surge.keep * 4 >= usual.keep * 5, "{} against {}", surge.keep, usual.keep);
}

#[test]
fn it_holds_more_when_waits_have_run_over_and_less_when_they_have_run_under() {
    let have = |wait: Option<u64>| {
        Office { wait: wait.map(Duration::from_secs), ..Office::default() }.have(11.0)
    };
    let (under, unknown, over) = (have(Some(3)), have(None), have(Some(120)));
    assert!(under < unknown && unknown < over, "{under}, {unknown}, {over}");
}

#[test]
fn a_looser_target_never_plans_more_hours_and_is_used() {
    let office = Office { pushes: 4.0, ..Office::default() };
    let past = office.past(TODAY);
    let hours = |(p90, p99)| {
        let (p90, p99) = (Duration::from_mins(p90), Duration::from_mins(p99));
        let mut forecaster = aiming_at(WaitTarget { p90, p99 });
        let advice = forecaster.advise(&past, || office.supply.clone(), at(TODAY)).unwrap();
        advice.hours.iter().map(|hour| hour.hosts).sum::<u32>()
    };
    for ever_looser in [
        [(1, 5), (1, 10), (1, 15), (1, 30), (1, 60)],
        [(5, 5), (5, 10), (5, 15), (5, 30), (5, 60)],
        [(1, 60), (2, 60), (5, 60), (15, 60), (30, 60)],
    ] {
        let hours = ever_looser.map(hours);
        assert!(hours.is_sorted_by(|a, b| a >= b), "{ever_looser:?}: {hours:?}");
    }
    assert!(hours((15, 60)) * 5 < hours((1, 15)) * 4);
}

#[test]
fn limits_owned_macs_and_a_budget_bind() {
    let with = |supply| Office { supply, ..Office::default() };
    let (free, usual) = (Office::default().supply, Office::default().have(11.0));
    assert_eq!(with(Supply { max_hosts: 5, ..free.clone() }).have(11.0), 5);
    assert_eq!(with(Supply { min_hosts: 30, ..free.clone() }).have(5.0), 30);
    let beside_six = with(Supply { owned: 6, ..free.clone() }).have(11.0);
    assert!(beside_six.abs_diff(usual - 6) <= 1, "{beside_six} against {usual}");

    let allowance = Some((800.0, at(TODAY + 11.0 + 168.0)));
    let advice = with(Supply { allowance, ..free }).advice(TODAY + 11.0).unwrap();
    assert!(advice.is_limited_by_budget && (1..usual * 2 / 3).contains(&advice.have), "{advice:?}");
}

#[test]
fn a_large_fleet_is_sized_to_its_work_too() {
    let have = Office { pushes: 200.0, ..Office::default() }.have(11.0);
    assert!((125..170).contains(&have), "{have}");
}

#[test]
fn a_large_fleet_rents_nothing_that_it_does_not_need_whatever_it_owns_or_must_keep() {
    let office = Office { pushes: 200.0, ..Office::default() };
    let keep = |supply, hours| Office { supply, ..office.clone() }.advice(hours).unwrap().keep;
    let (free, saturday) = (office.supply.clone(), TODAY + 3.0 * 24.0 + 2.0);
    for more in 0..4 {
        assert_eq!(keep(Supply { owned: 300 + more, ..free.clone() }, TODAY + 11.0), 0);
        let (min_hosts, hosts) = (20 + more, vec![at(0.0); 30]);
        assert_eq!(keep(Supply { min_hosts, hosts, ..free.clone() }, saturday), min_hosts);
    }
}

#[test]
fn a_large_fleet_buys_nothing_to_go_with_hosts_that_it_cannot_yet_release() {
    let saturday = TODAY + 3.0 * 24.0 + 2.0;
    for (owned, hosts) in [(0, 8), (0, 9), (1, 7), (2, 6), (3, 1)] {
        let mut office = Office { pushes: 200.0, ..Office::default() };
        office.supply.owned = owned;
        let advice = office.renting(hosts, saturday + 10.0).advice(saturday).unwrap();
        assert!(advice.have <= hosts as u32, "{} for {hosts}, beside {owned}", advice.have);
    }
}

#[test]
fn the_error_is_that_of_a_week_that_it_had_not_seen() {
    assert_eq!(Office::default().advice(7.0 * 24.0).unwrap().error, None);
    let error = |today| {
        Office { today, ..Office::default() }.advice(TODAY + 7.0 * 24.0).unwrap().error.unwrap()
    };
    assert!(error(1.0) < 0.1 && (0.4..0.6).contains(&error(2.0)), "{}, {}", error(1.0), error(2.0));
}

#[test]
fn a_forecaster_that_has_run_all_along_agrees_with_a_new_one() {
    let (office, mut old) = (Office::default(), forecaster());
    let mut advise =
        |hours| old.advise(&office.past(hours), || office.supply.clone(), at(hours)).cloned();
    [100.0, 200.0, 300.0].into_iter().for_each(|hours| drop(advise(hours)));
    assert_eq!(advise(TODAY + 8.0).unwrap().hours, office.advice(TODAY + 8.0).unwrap().hours);
}

#[test]
fn one_freak_burst_is_not_planned_for_ever_after() {
    let office = Office { pushes: 3.0, wait: Some(Duration::from_secs(3)), ..Office::default() };
    let have = |burst| {
        let mut past = office.past(TODAY + 11.0);
        let (length, wait) = (Duration::from_mins(10), Some(Duration::from_mins(30)));
        let job = PastJob {
            pool: "macos".parse().unwrap(),
            queued: at(16.0 * 24.0 + 11.0),
            length,
            wait,
        };
        (0..burst).for_each(|_| past.add(job.clone()));
        forecaster().advise(&past, || office.supply.clone(), at(TODAY + 11.0)).unwrap().have
    };
    assert!(have(200) <= have(0) + 2, "{} against {}", have(200), have(0));
}

#[test]
fn a_holiday_season_is_not_learnt_afresh_each_morning() {
    let morning = |today| {
        Office { pushes: 3.0, today, ..Office::default() }.advice(TODAY + 6.0 * 24.0 + 8.7).unwrap()
    };
    let (slack, usual) = (morning(0.0), morning(1.0));
    assert!(slack.level < 0.6 && slack.have < usual.have, "{slack:?}");
}
