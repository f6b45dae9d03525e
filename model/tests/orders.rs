//! How an assignment and a report are read, before the node's decision table is applied to them.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use tartfleet_model::base::*;
use tartfleet_model::node::{
    orders::{Desired, Observed},
    *,
};
use tartfleet_model::runner::*;

fn runner(order: Order, stop_reason: Option<Reason>) -> AssignedRunner {
    let name = RunnerName::new(&ClusterId::new([0; 4]), 1);
    let spec = RunnerSpec::new("xcode".parse().unwrap(), 4, Memory::from_gib(8), Duration::MAX);
    let (pool, wanted) = ("pool".parse().unwrap(), Time::default());
    AssignedRunner { name, pool, spec, order, stop_reason, wanted }
}

#[test]
fn only_a_reason_that_stops_jobs_is_an_order_to_stop_a_vm_that_may_have_one() {
    for (reason, wish) in [
        (Reason::Forced, Desired::Ordered(Order::Stop)),
        (Reason::JobTimeout, Desired::Ordered(Order::Stop)),
        (Reason::Drained, Desired::Evicted),
        (Reason::Evicted, Desired::Evicted),
    ] {
        assert_eq!(Desired::from(&runner(Order::Stop, Some(reason))), wish, "{reason}");
    }
}

#[test]
fn a_report_says_how_far_a_vm_has_come() {
    let AssignedRunner { name, pool, spec, .. } = runner(Order::Run, None);
    let new = || VmReport::creating(name.clone(), pool.clone(), spec.clone());
    for (report, local) in [
        (new(), Observed::Starting),
        (VmReport { phase: Phase::Warm, ..new() }, Observed::Warm),
        (new().with_job(), Observed::HandedOver),
        (
            VmReport { outcome: Some(Reason::JobEnded.into()), ..new().with_job() },
            Observed::Stopping,
        ),
        (new().with_job().ended(Reason::JobEnded), Observed::Ended),
    ] {
        assert_eq!(Observed::from(&report), local);
    }
}
