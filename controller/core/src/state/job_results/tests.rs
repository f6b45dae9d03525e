//! A seeded simulation of a pool with an endless queue, judged by the real rules.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use fastrand::Rng;
use tartfleet_model::base::ClusterId;

use super::*;

#[derive(Clone, Copy)]
struct Weather {
    nodes: usize,
    /// The share of jobs that fail on any node.
    base_rate: f64,
    /// How many jobs in a row come from one commit, and so pass or fail together.
    together: u32,
    /// The share of jobs that a broken branch fails within seconds, for 20 minutes of every two
    /// hours.
    breaks: f64,
    /// From when on the first node fails every job within seconds.
    sick_from: Option<u64>,
}

const USUAL: Weather =
    Weather { nodes: 5, base_rate: 0.2, together: 1, breaks: 0.0, sick_from: None };
const STEP: u64 = 5;

/// Returns each quarantine's node, and how many jobs that node had failed by being sick.
fn run(weather: Weather, jobs: u32, seed: u64) -> Vec<(usize, u32)> {
    let (mut rng, mut results) = (Rng::with_seed(seed), JobResults::default());
    let pool: PoolName = "ios".parse().unwrap();
    let nodes =
        Vec::from_iter((0..weather.nodes).map(|n| format!("mac-{n}").parse::<NodeName>().unwrap()));
    let mut slots = vec![None::<(u64, Place, bool)>; 2 * nodes.len()];
    let (mut quarantines, mut started, mut spoilt, mut commit_fails) = (Vec::new(), 0, 0, false);
    for second in (STEP..).step_by(STEP as usize) {
        let now = Time::default() + Duration::from_secs(second);
        for (slot, running) in slots.iter_mut().enumerate() {
            if let Some((_, place, failed)) = running.take_if(|(ends, ..)| *ends <= second) {
                results.add(&pool, &nodes[slot / 2], place, failed);
                results.suspects.extend(nodes.iter().cloned());
            }
        }
        // The evidence changes only with a result.
        for node in std::mem::take(&mut results.suspects) {
            if results.streak_of(&node) > 0 && results.evidence(&node, false).is_some() {
                let number = nodes.iter().position(|name| *name == node).unwrap();
                quarantines.push((number, spoilt));
                results.forget_node(&node);
                if number == 0 && spoilt > 0 {
                    return quarantines;
                }
            }
        }
        for slot in 0..slots.len() {
            if slots[slot].is_some() || results.should_throttle(&nodes[slot / 2], false, now) {
                continue;
            }
            if started % weather.together == 0 {
                commit_fails = rng.f64() < weather.base_rate;
            }
            started += 1;
            let is_sick = slot < 2 && weather.sick_from.is_some_and(|from| second >= from);
            let is_broken = second % 7200 >= 6000 && rng.f64() < weather.breaks;
            spoilt += u32::from(is_sick);
            let lasts = match (is_sick || is_broken, commit_fails) {
                (true, _) => rng.u64(1..15),
                (false, true) => rng.u64(5..300),
                (false, false) => rng.u64(120..600),
            };
            let place = (now, RunnerName::new(&ClusterId::new([1; 4]), rng.u64(..)));
            slots[slot] = Some((second + lasts, place, is_sick || is_broken || commit_fails));
            results.work_given(&pool, &nodes[slot / 2], now);
        }
        if started >= jobs {
            break;
        }
    }
    quarantines
}

#[test]
fn at_a_base_rate_of_a_fifth_there_is_under_one_false_quarantine_in_ten_thousand_jobs() {
    for (nodes, together) in [(2, 1), (5, 1), (20, 1), (5, 4)] {
        let quarantines = run(Weather { nodes, together, ..USUAL }, 100_000, 1).len();
        println!("{nodes} nodes, {together} jobs to a commit: {quarantines} in 100,000 jobs");
        assert!(quarantines < 10);
    }
}

#[test]
fn a_broken_main_branch_quarantines_no_node() {
    for (nodes, breaks) in [(2, 1.0), (5, 1.0), (20, 1.0), (5, 0.5)] {
        let weather = Weather { nodes, base_rate: 0.0, breaks, ..USUAL };
        assert_eq!(run(weather, 50_000, 2), [], "{nodes} nodes");
    }
}

#[test]
fn a_node_that_fails_every_job_is_quarantined_within_about_ten() {
    for (nodes, base_rate, most) in [(2, 0.0, 10), (5, 0.0, 10), (5, 0.2, 13), (20, 0.2, 15)] {
        let weather = Weather { nodes, base_rate, sick_from: Some(3600), ..USUAL };
        let spoilt = |seed| {
            run(weather, 5000, seed)
                .into_iter()
                .find(|(node, spoilt)| *node == 0 && *spoilt > 0)
                .unwrap()
                .1
        };
        let mut spoilt = Vec::from_iter((0..40).map(spoilt));
        spoilt.sort();
        println!(
            "{nodes} nodes at a base rate of {base_rate}: median {}, most {}",
            spoilt[20], spoilt[39]
        );
        assert!(spoilt[20] <= most);
    }
}

#[test]
fn old_failures_elsewhere_do_not_let_a_sick_node_take_every_job() {
    let (mut results, pool) = (JobResults::default(), "ios".parse().unwrap());
    let [sick, unlucky] = ["sick", "unlucky"].map(|name| name.parse::<NodeName>().unwrap());
    let throttles = (0..8).map(|job| {
        let (node, now) = (if job < 3 { &unlucky } else { &sick }, Time::from_unix_millis(job));
        results.work_given(&pool, node, now);
        let place = (now, RunnerName::new(&ClusterId::new([1; 4]), job.unsigned_abs()));
        results.add(&pool, node, place, true);
        results.should_throttle(&sick, false, now)
    });
    assert_eq!(Vec::from_iter(throttles).iter().position(|is_on| *is_on), Some(7));
}

#[test]
fn what_is_kept_grows_with_the_nodes_plus_the_pools_and_not_with_their_product() {
    let (mut results, cluster) = (JobResults::default(), "00000000".parse().unwrap());
    let (nodes, pools) = (100, 7);
    for job in 0..30_000 {
        let pool = format!("pool-{}", job % pools).parse().unwrap();
        let node = format!("mac-{}", job % nodes).parse().unwrap();
        let place = (Time::from_unix_millis(job as i64), RunnerName::new(&cluster, 0));
        results.add(&pool, &node, place, false);
    }
    let kept: usize = results.pools.values().map(BTreeMap::len).sum();
    assert!((nodes * LATEST..=nodes * LATEST + pools * (SPARE + LATEST)).contains(&kept), "{kept}");
}
