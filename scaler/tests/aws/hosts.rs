//! Buying, grouping and releasing hosts.

use tartfleet_capacity::{Call, Condition, Membership, Reply, SeenHost};
use tartfleet_sim::aws::{GroupSpec, Settings};

use crate::rig::*;

const DAY: u64 = 24 * 60;

#[tokio::test]
async fn a_host_goes_from_purchase_to_release() {
    let rig = Rig::realistic().await;
    let id = rig.buy(1).await;
    assert_eq!(rig.survey().await.hosts, [], "EC2 shows it late");
    assert_refused(rig.call(Call::Group(id.clone())).await, "NotFound");

    rig.go_to(1);
    let bought = SeenHost {
        membership: Membership::Outside,
        ..SeenHost::available(id.clone(), name(1), minute(0))
    };
    assert_eq!(rig.host(&id).await, bought);
    for (now, membership) in [(1, Membership::Changing), (3, Membership::Member)] {
        rig.go_to(now);
        rig.must(Call::Group(id.clone())).await;
        assert_eq!(rig.host(&id).await.membership, membership);
    }

    rig.go_to(DAY - 3);
    rig.must(Call::Ungroup(id.clone())).await;
    assert_eq!(rig.host(&id).await.membership, Membership::Changing);
    assert_refused(rig.call(Call::Group(id.clone())).await, "being removed");
    rig.go_to(DAY - 1);
    rig.must(Call::Ungroup(id.clone())).await;
    assert_refused(rig.call(Call::Release(id.clone())).await, "until 2026-03-03T08:00:00Z");
    assert_eq!(rig.host(&id).await, bought);

    for now in [DAY, DAY + 1] {
        rig.go_to(now);
        rig.must(Call::Release(id.clone())).await;
        assert_eq!(rig.host(&id).await.condition, Condition::Released(Some(minute(DAY))));
    }
}

#[tokio::test]
async fn a_purchase_is_one_tagged_host_that_suits_the_group() {
    let spec = GroupSpec { zones: "c", instance_type: "mac-m4.metal", ..GroupSpec::default() };
    let rig = Rig::new(Settings::instant(), spec).await;
    rig.buy(1).await;
    let records = rig.sim.records();
    let call = records.calls_of("AllocateHosts").next().unwrap();
    for (parameter, value) in [
        ("AvailabilityZone", "us-east-1c"),
        ("InstanceType", "mac-m4.metal"),
        ("Quantity", "1"),
        ("HostRecovery", "off"),
        ("HostMaintenance", "off"),
    ] {
        assert_eq!(call.get(parameter), Some(value));
    }
    let tags: Vec<_> =
        records.hosts[0].tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let expected = [
        "Name=host-000000000001",
        "tartfleet:cluster=1a2b3c4d",
        "tartfleet:group=macs",
        "tartfleet:host=host-000000000001",
    ];
    assert_eq!(tags, expected);
}

#[tokio::test]
async fn a_name_buys_one_host_even_after_a_restart_and_with_no_stock_left() {
    let mut rig = Rig::instant().await;
    rig.sim.set_stock(REGION, 1);
    let first = rig.buy(1).await;
    rig.restart_adapter();
    rig.survey().await;
    assert_eq!(rig.buy(1).await, first);
    assert_refused(rig.call(Call::Allocate(name(2))).await, "InsufficientHostCapacity");

    rig.sim.edit_group(REGION, GROUP, |spec| spec.instance_type = "mac-m4.metal");
    rig.survey().await;
    assert_unknown(rig.call(Call::Allocate(name(1))).await, "IdempotentParameterMismatch");
    assert_eq!(rig.sim.records().hosts.len(), 1);
}

#[tokio::test]
async fn without_a_token_the_stand_in_sells_again() {
    let rig = Rig::instant().await;
    let request = aws_sdk_ec2::Client::new(&config(rig.sim.url())).allocate_hosts();
    let request = request.availability_zone("us-east-1a").instance_type("mac2.metal").quantity(1);
    request.clone().send().await.unwrap();
    request.send().await.unwrap();
    assert_eq!(rig.sim.records().hosts.len(), 2);
}

#[tokio::test]
async fn a_released_host_counts_against_the_quota_for_a_while() {
    let rig = Rig::realistic().await;
    rig.sim.set_quota(REGION, 1);
    let id = rig.buy(1).await;
    rig.go_to(DAY);
    rig.must(Call::Release(id)).await;
    assert_refused(rig.call(Call::Allocate(name(2))).await, "Service Quotas");
    rig.go_to(DAY + 5);
    rig.buy(2).await;
}

#[tokio::test]
async fn a_host_is_released_only_once_empty_and_ungrouped_but_need_not_be_scrubbed() {
    let rig =
        Rig::new(Settings::default(), GroupSpec { hook: false, ..GroupSpec::default() }).await;
    rig.fill(1).await;
    rig.go_to(DAY);
    let (id, instance) = (rig.survey().await.hosts[0].id.clone(), rig.launched().remove(0));
    rig.must(Call::Terminate(instance.clone())).await;
    rig.go_to(DAY + 14);
    assert_eq!(rig.host(&id).await.instances, [instance]);
    assert_refused(rig.call(Call::Release(id.clone())).await, "Occupied");
    rig.go_to(DAY + 15);
    assert_refused(rig.call(Call::Release(id.clone())).await, "host resource group");
    rig.must(Call::Ungroup(id.clone())).await;
    rig.go_to(DAY + 17);
    assert_eq!(rig.host(&id).await.condition, Condition::Pending);
    rig.must(Call::Release(id)).await;
    assert_eq!(rig.sim.records().rented_hosts().count(), 0);
}

#[tokio::test]
async fn only_both_tags_make_a_host_ours() {
    let rig = Rig::instant().await;
    let mut names = Vec::new();
    for (cluster, group) in
        [(CLUSTER, GROUP), (CLUSTER, GROUP), (CLUSTER, "other"), ("ffffffff", GROUP)]
    {
        let id = rig.sim.add_foreign_host(REGION, None);
        rig.sim.tag_host(&id, "tartfleet:cluster", cluster);
        assert_eq!(rig.host(&id.parse().unwrap()).await.name, None);
        rig.sim.tag_host(&id, "tartfleet:group", group);
        names.push(rig.host(&id.parse().unwrap()).await.name);
    }
    assert!(matches!(&names[..], [Some(one), Some(two), None, None] if one != two), "{names:?}");
    let again = adapter(rig.sim.url()).survey(&rig.ec2).await.unwrap();
    assert_eq!(again.hosts[0].name, names[0]);
}

#[tokio::test]
async fn every_state_of_a_host_has_a_condition() {
    let rig = Rig::instant().await;
    let id = rig.buy(1).await;
    for (state, condition) in [
        ("configuring", Condition::Pending),
        ("invented-next-year", Condition::Pending),
        ("under-assessment", Condition::Faulty),
        ("released-permanent-failure", Condition::Released(None)),
        ("permanent-failure", Condition::Faulty),
    ] {
        rig.sim.set_host_state(id.as_str(), state);
        assert_eq!(rig.host(&id).await.condition, condition, "{state}");
    }
    rig.must(Call::Group(id)).await;
    rig.must(Call::SetDesired(1)).await;
    assert_eq!(rig.launched(), [], "a faulty host takes no launch");
}

#[tokio::test]
async fn a_group_can_buy_and_release_by_itself() {
    let spec =
        GroupSpec { auto_allocate: true, auto_release: true, hook: false, ..GroupSpec::default() };
    let rig = Rig::new(Settings::default(), spec).await;
    rig.must(Call::SetDesired(1)).await;
    rig.go_to(30);
    rig.sim.replace_unhealthy(rig.launched()[0].as_str());
    rig.go_to(DAY + 60);
    let hosts = rig.survey().await.hosts;
    let hosts: Vec<_> =
        hosts.into_iter().map(|host| (host.condition, host.membership, host.name)).collect();
    let first = (Condition::Released(Some(minute(DAY))), Membership::Outside, None);
    assert_eq!(hosts, [first, (Condition::Available, Membership::Member, None)]);
}

#[tokio::test]
async fn regions_are_kept_apart() {
    let rig = Rig::instant().await;
    let west = ec2("us-west-2", GROUP);
    rig.sim.add_group("us-west-2", GROUP, GroupSpec::default());
    rig.buy(1).await;
    rig.sim.set_stock(REGION, 0);
    rig.sim.set_outage(REGION, true);
    let elsewhere = tokio::spawn(async move {
        assert_eq!(rig.aws.survey(&west).await.unwrap().hosts, []);
        rig.aws.call(&west, &Call::Allocate(name(2))).await
    });
    assert!(matches!(elsewhere.await.unwrap(), Reply::Allocated(_)));
    let regions: Vec<_> = rig.sim.records().hosts.into_iter().map(|host| host.region).collect();
    assert_eq!(regions, [REGION, "us-west-2"]);
}
