//! A few seeds. `scripts/storm` runs many.
#![allow(clippy::unwrap_used)]

use tartfleet_storm::{Sabotage, run};

#[test]
fn the_promises_hold() {
    let tallies = Vec::from_iter((0..10).map(|seed| run(seed, None, None).unwrap().tally));
    assert!(tallies.iter().all(|it| it.jobs > 0), "{tallies:?}");
    assert!(tallies.iter().any(|it| it.held > 0), "{tallies:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| run(seed, None, None).unwrap();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1).digest, run(2).digest);
}

#[test]
fn each_safeguard_is_missed_when_it_is_taken_out() {
    for (sabotage, harm) in [
        (Sabotage::Fence, "is left"),
        (Sabotage::Withdrawal, "was stopped under its job"),
        (Sabotage::RetireGrace, "was stopped under its job"),
        (Sabotage::LeaderGrace, "no time to report"),
        (Sabotage::StoredHolds, "was let go under its hold"),
        (Sabotage::Evidence, "more than two hosts"),
        (Sabotage::SignOfLife, "ended-runner: "),
        (Sabotage::Retirement, "dead-job: "),
        (Sabotage::PoolMemory, "futile-boots: "),
        (Sabotage::Unservable, "the host h-"),
        (Sabotage::JobResults, "sick-mac: "),
        (Sabotage::RunningCount, "queue-ceiling: "),
        (Sabotage::Sweeps, "queue-floor: "),
        (Sabotage::RunListing, "stranded: "),
        (Sabotage::ProcessId, "cloned-mac: "),
        (Sabotage::ClockWitness, "by a clock that is far off"),
        (Sabotage::SteadyClock, "was stopped under its job"),
        (Sabotage::NoteTimes, "was stopped under its job"),
    ] {
        let mut failures = (0..1000).filter_map(|seed| run(seed, Some(sabotage), None).err());
        assert!(failures.any(|failure| failure.what.contains(harm)), "{sabotage:?}");
    }
}
