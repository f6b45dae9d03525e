//! The stand-in's two clocks.

use std::time::Duration;

use tartfleet_capacity::{Call, Reply};
use tartfleet_sim::aws::{Aws, GroupSpec, Settings};

use crate::rig::*;

#[tokio::test]
async fn one_jump_ends_as_many_steps_do() {
    let mut outcomes = Vec::new();
    for step in [1, 7, 2100] {
        let spec = GroupSpec { auto_release: true, ..GroupSpec::default() };
        let rig = Rig::new(Settings::default(), spec).await;
        rig.fill(4).await;
        rig.go_to(30);
        let ids = rig.launched();
        rig.must(Call::Terminate(ids[0].clone())).await;
        ids[1..3].iter().for_each(|id| rig.sim.replace_unhealthy(id.as_str()));
        for now in (30..=2130).step_by(step) {
            rig.go_to(now);
            rig.sim.records();
        }
        let records = rig.sim.records();
        assert_eq!((records.instances.len(), records.rented_hosts().count()), (6, 3));
        outcomes.push((records.hosts, records.instances));
    }
    assert_eq!(outcomes[0], outcomes[1]);
    assert_eq!(outcomes[0], outcomes[2]);
}

#[tokio::test]
async fn on_the_wall_clock_ageing_moves_what_has_happened_into_the_past() {
    let sim = Aws::start(Settings::instant()).await.unwrap();
    sim.add_group(REGION, GROUP, GroupSpec::default());
    let rig = Rig { aws: adapter(sim.url()), sim, ec2: ec2(REGION, GROUP) };
    rig.survey().await;
    let old = rig.buy(1).await;
    let allocated = rig.host(&old).await.allocated;
    rig.sim.age(Duration::from_hours(24));
    assert_eq!(rig.host(&old).await.allocated + Duration::from_hours(24), allocated);

    let new = rig.buy(2).await;
    assert!(rig.host(&new).await.allocated >= allocated);
    assert_refused(rig.call(Call::Release(new)).await, "HostMinAllocationPeriodUnexpired");
    assert_eq!(rig.call(Call::Release(old)).await, Reply::Done);
}
