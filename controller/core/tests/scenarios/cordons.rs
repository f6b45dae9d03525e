//! What people have ordered for nodes, as time passes.

use tartfleet_harness::{TestCluster, script::pool};
use tartfleet_model::node::Admission;
use tartfleet_model::operations::OrderNote;

#[test]
fn a_mac_that_is_out_for_a_day_is_a_problem_unless_it_is_meant_to_stay_out() {
    let mut world = TestCluster::new(pool(""), 3);
    for (mac, indefinitely) in [("mac-1", false), ("mac-2", true)] {
        let note = OrderNote { by: "ada".parse().ok(), reason: Some("fan".into()), indefinitely };
        let names = [mac.parse().unwrap()];
        world.cluster.set_admissions(&names, Admission::Draining, false, &note, world.now).unwrap();
    }
    world.settle();
    for (hours, is_forgotten) in [(23, false), (2, true)] {
        world.fail_over(hours * 3600);
        assert_eq!(world.has_problem("mac-1: drained by ada over 1d ago (fan)"), is_forgotten);
    }
    assert!(!world.has_problem("mac-2"), "{:?}", world.problems());
}
