//! How an assignment and a report are read, before the node's decision table is applied to them.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use tartfleet_model::{
    orders::{Local, Wish},
    *,
};

fn runner(order: Order, stop_reason: Option<Reason>) -> AssignedRunner {
    let name = RunnerName::new(&ClusterId::new([0; 4]), 1);
    let spec = RunnerSpec::new("xcode".parse().unwrap(), 4, Memory::from_gib(8), Duration::MAX);
    let (pool, wanted) = ("pool".parse().unwrap(), Time::default());
    AssignedRunner { name, pool, spec, order, stop_reason, wanted }
}

#[test]
fn only_a_reason_that_stops_jobs_is_an_order_to_stop_a_vm_that_may_have_one() {
    for (reason, wish) in [
        (Reason::Forced, Wish::Ordered(Order::Stop)),
        (Reason::JobTimeout, Wish::Ordered(Order::Stop)),
        (Reason::Drained, Wish::Evicted),
        (Reason::Evicted, Wish::Evicted),
    ] {
        assert_eq!(Wish::from(&runner(Order::Stop, Some(reason))), wish, "{reason}");
    }
}

#[test]
fn a_report_says_how_far_a_vm_has_come() {
    let AssignedRunner { name, pool, spec, .. } = runner(Order::Run, None);
    let new = || VmReport::creating(name.clone(), pool.clone(), spec.clone());
    for (report, local) in [
        (new(), Local::Starting),
        (VmReport { phase: Phase::Warm, ..new() }, Local::Warm),
        (new().with_job(), Local::HandedOver),
        (VmReport { outcome: Some(Reason::JobEnded.into()), ..new().with_job() }, Local::Stopping),
        (new().with_job().ended(Reason::JobEnded), Local::Ended),
    ] {
        assert_eq!(Local::from(&report), local);
    }
}
