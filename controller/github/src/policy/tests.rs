use super::{Bucket::*, Priority::*, *};

fn at(seconds: i64) -> Time {
    Time::from_unix_millis((1_000_000 + seconds) * 1000)
}

fn see(options: &mut Limits, observed: Observation, remaining: Option<u32>, now: i64) {
    let allowance =
        remaining.map(|remaining| Allowance { remaining, limit: 5000, resets: at(3600) });
    options.observe((Start, Core), observed, allowance, at(now));
}

fn next(options: &Limits, priority: Priority, now: i64) -> Option<Time> {
    options.pause(priority, Core, at(now)).map(|pause| pause.until)
}

#[test]
fn housekeeping_leaves_the_end_of_the_allowance_to_starts() {
    for (remaining, allowed) in [
        (1001, [true, true, true]),
        (1000, [true, true, false]),
        (250, [true, false, false]),
        (0, [false, false, false]),
    ] {
        let mut options = Limits::default();
        see(&mut options, Observation::Answered, Some(remaining), 0);
        assert_eq!(
            [Start, Upkeep, Sweep].map(|priority| next(&options, priority, 0).is_none()),
            allowed
        );
        assert_eq!(options.pause(Start, Registration, at(0)), None, "that limit is another");
        assert_eq!(next(&options, Sweep, 3600), None, "it has been reset");
    }
}

#[test]
fn sweeps_spend_at_most_a_fifth_of_the_allowance_in_an_hour() {
    let mut options = Limits::default();
    let mut calls = 0;
    for second in 0..3600 {
        while options.admit(Sweep, Core, at(second)).is_ok() {
            calls += 1;
        }
    }
    assert!((990..=1000).contains(&calls), "{calls}");
    assert_eq!(next(&options, Upkeep, 3599), None);
}

#[test]
fn retry_and_reset_times_are_obeyed() {
    for (why, observed, remaining, until) in [
        ("retry-after", Observation::Limited(Some(Duration::from_secs(7))), Some(100), 7),
        ("the reset", Observation::Limited(None), Some(0), 3600),
        ("a minute, with neither", Observation::Limited(None), Some(4000), 60),
        ("an absurd wait", Observation::Limited(Some(Duration::MAX)), None, 3600),
    ] {
        let mut options = Limits::default();
        see(&mut options, observed, remaining, 0);
        assert_eq!(next(&options, Start, 0), Some(at(until)), "{why}");
    }
}

#[test]
fn the_wait_grows_when_a_secondary_limit_repeats() {
    let mut options = Limits::default();
    for now in [0, 0, 0, 60] {
        see(&mut options, Observation::Limited(None), None, now);
    }
    assert_eq!(next(&options, Start, 60), Some(at(180)));
}

#[test]
fn the_circuit_opens_lets_one_start_probe_and_closes() {
    let mut circuit = Breaker::default();
    let next = |circuit: &Breaker, priority, now| {
        circuit.pause(priority, at(now)).map(|pause| pause.until)
    };
    for _ in 0..breaker::TRIP {
        assert_eq!(next(&circuit, Start, 0), None);
        circuit.observe(Observation::Failed, at(0), 1.0);
    }
    assert_eq!((next(&circuit, Start, 0), next(&circuit, Upkeep, 0)), (Some(at(1)), Some(at(2))));
    circuit.sending(at(1));
    assert_eq!(next(&circuit, Start, 1), Some(at(2)), "the probe goes alone");
    (0..20).for_each(|_| circuit.observe(Observation::Failed, at(1), 1.0));
    assert_eq!(next(&circuit, Start, 1), Some(at(31)));
    circuit.observe(Observation::Answered, at(31), 1.0);
    assert_eq!(next(&circuit, Sweep, 31), None);
}
