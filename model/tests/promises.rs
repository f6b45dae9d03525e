//! The promise checker can fail.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use tartfleet_model::base::*;
use tartfleet_model::node::*;
use tartfleet_model::promises::{Broken, check};
use tartfleet_model::runner::*;

fn running(number: u64, cpu: u32) -> Runner {
    let name = RunnerName::new(&ClusterId::new([0; 4]), number << 16);
    let (image, memory) = ("xcode".parse().unwrap(), Memory::from_gib(4));
    let spec = RunnerSpec::new(image, cpu, memory, Duration::MAX);
    let mut runner = Runner::pending(name, "pool".parse().unwrap(), spec, Time::default());
    (runner.phase, runner.node) = (Phase::Running, Some("mac".parse().unwrap()));
    runner.timeline.job_started = Some(Time::default());
    runner
}

#[test]
fn each_broken_promise_is_found() {
    let node = Node::ready(
        "mac".parse().unwrap(),
        Resources { slots: 3, cpu: 8, memory: Memory::from_gib(64) },
    );
    let (name, overbooked) = (running(1, 1).name, Some(Broken::Overbooked(node.name.clone())));
    let stopped = |why| Runner { order: Order::Stop, retiring: Some(why), ..running(1, 1) };
    for (runners, broken) in [
        (vec![running(1, 4), running(2, 4)], None),
        (vec![running(1, 4), running(2, 5)], overbooked.clone()),
        (vec![running(1, 1), running(2, 1), running(3, 1)], overbooked),
        (vec![running(1, 1), running(1, 1)], Some(Broken::BoundTwice(name.clone()))),
        (vec![Runner { node: None, ..running(1, 1) }], Some(Broken::Misplaced(name.clone()))),
        (vec![stopped(Reason::Drained)], Some(Broken::JobStopped(name))),
        (vec![stopped(Reason::Forced)], None),
    ] {
        assert_eq!(check(std::slice::from_ref(&node), &runners, &[]), Vec::from_iter(broken));
    }
}
