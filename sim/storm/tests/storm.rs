//! A few seeds. `scripts/storm` runs many.
#![allow(clippy::unwrap_used)]

use tartfleet_storm::{Sabotage, run};

#[test]
fn the_promises_hold() {
    let summaries = Vec::from_iter((0..10).map(|seed| run(seed, None, None).unwrap()));
    assert!(summaries.iter().all(|it| it.jobs > 0), "{summaries:?}");
    assert!(summaries.iter().any(|it| it.held > 0), "{summaries:?}");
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
    ] {
        let mut failures = (0..1000).filter_map(|seed| run(seed, Some(sabotage), None).err());
        assert!(failures.any(|failure| failure.what.contains(harm)), "{sabotage:?}");
    }
}
