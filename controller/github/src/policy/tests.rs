use super::{Bucket::*, Priority::*, *};

fn at(seconds: i64) -> Time {
    Time::from_unix_millis((1_000_000 + seconds) * 1000)
}

fn see(policy: &mut Policy, seen: Seen, remaining: Option<u32>, now: i64) {
    let allowance =
        remaining.map(|remaining| Allowance { remaining, limit: 5000, resets: at(3600) });
    policy.observe((Start, Core), seen, allowance, at(now), 1.0);
}

fn next(policy: &Policy, priority: Priority, now: i64) -> Option<Time> {
    policy.pause(priority, Core, at(now)).map(|pause| pause.until)
}

#[test]
fn housekeeping_leaves_the_end_of_the_allowance_to_starts() {
    for (remaining, allowed) in [
        (1001, [true, true, true]),
        (1000, [true, true, false]),
        (250, [true, false, false]),
        (0, [false, false, false]),
    ] {
        let mut policy = Policy::default();
        see(&mut policy, Seen::Answered, Some(remaining), 0);
        assert_eq!([Start, Upkeep, Sweep].map(|it| next(&policy, it, 0).is_none()), allowed);
        assert_eq!(policy.pause(Start, Registration, at(0)), None, "that limit is another");
        assert_eq!(next(&policy, Sweep, 3600), None, "it has been reset");
    }
}

#[test]
fn sweeps_spend_at_most_a_fifth_of_the_allowance_in_an_hour() {
    let mut policy = Policy::default();
    let mut calls = 0;
    for second in 0..3600 {
        while policy.admit(Sweep, Core, at(second)).is_ok() {
            calls += 1;
        }
    }
    assert!((990..=1000).contains(&calls), "{calls}");
    assert_eq!(next(&policy, Upkeep, 3599), None);
}

#[test]
fn retry_and_reset_times_are_obeyed() {
    for (why, seen, remaining, until) in [
        ("retry-after", Seen::Limited(Some(Duration::from_secs(7))), Some(100), 7),
        ("the reset", Seen::Limited(None), Some(0), 3600),
        ("a minute, with neither", Seen::Limited(None), Some(4000), 60),
        ("an absurd wait", Seen::Limited(Some(Duration::MAX)), None, 3600),
    ] {
        let mut policy = Policy::default();
        see(&mut policy, seen, remaining, 0);
        assert_eq!(next(&policy, Start, 0), Some(at(until)), "{why}");
    }
}

#[test]
fn the_wait_grows_when_a_secondary_limit_repeats() {
    let mut policy = Policy::default();
    for now in [0, 0, 0, 60] {
        see(&mut policy, Seen::Limited(None), None, now);
    }
    assert_eq!(next(&policy, Start, 60), Some(at(180)));
}

#[test]
fn the_circuit_opens_lets_one_start_probe_and_closes() {
    let mut policy = Policy::default();
    for _ in 0..TRIP {
        assert_eq!(policy.admit(Start, Core, at(0)), Ok(()));
        see(&mut policy, Seen::Failed, None, 0);
    }
    assert_eq!((next(&policy, Start, 0), next(&policy, Upkeep, 0)), (Some(at(1)), Some(at(2))));
    assert!(policy.admit(Start, Core, at(1)).is_ok() && policy.admit(Start, Core, at(1)).is_err());
    (0..20).for_each(|_| see(&mut policy, Seen::Failed, None, 1));
    assert_eq!(next(&policy, Start, 1), Some(at(31)));
    see(&mut policy, Seen::Answered, None, 31);
    assert_eq!(next(&policy, Sweep, 31), None);
}
