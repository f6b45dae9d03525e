//! Launching, protecting and terminating instances.

use std::collections::BTreeSet;

use tartfleet_capacity::{Call, Launched, Lifecycle, Membership, SeenInstance};
use tartfleet_model::host::Mishap;
use tartfleet_sim::aws::{Cause, GroupSpec, Settings};

use crate::rig::*;

/// When the first instance began to shut down, why, and by which action.
fn end(rig: &Rig) -> Option<(tartfleet_model::base::Time, Cause, Option<&'static str>)> {
    let end = rig.sim.records().instances.remove(0).termination?;
    Some((end.began.to_string().parse().unwrap(), end.cause, end.by))
}

#[tokio::test]
async fn an_instance_goes_from_launch_to_termination() {
    let rig = Rig::realistic().await;
    rig.fill(1).await;
    rig.go_to(1);
    let id = rig.launched().remove(0);
    let mut expected = SeenInstance {
        id: id.clone(),
        lifecycle: Lifecycle::Pending,
        protected: false,
        event: None,
        is_retiring: false,
        swap: None,
        launched: None,
    };
    assert_eq!(rig.instance(&id).await, expected, "EC2 shows it late");
    assert_refused(rig.call(Call::Protect(vec![id.clone()])).await, "not InService");
    assert_unknown(rig.call(Call::Terminate(id.clone())).await, "ScalingActivityInProgress");

    rig.go_to(10);
    expected.lifecycle = Lifecycle::InService;
    expected.protected = true;
    expected.launched = Some(Launched {
        host: rig.sim.records().hosts[0].id.parse().unwrap(),
        ami: GroupSpec::default().ami.parse().unwrap(),
        outdated: false,
        swap_to: None,
        principal: Some(format!("arn:aws:sts::123456789012:assumed-role/tartfleet-node/{id}")),
    });
    assert_eq!(rig.instance(&id).await, expected);
    assert!(!rig.sim.records().instances[0].is_up());
    rig.go_to(11);
    assert!(rig.sim.records().instances[0].is_up());

    rig.must(Call::Terminate(id.clone())).await;
    assert_eq!((rig.instance(&id).await.lifecycle, end(&rig)), (Lifecycle::Hooked, None));
    rig.go_to(12);
    rig.must(Call::LetGo(id.clone())).await;
    assert_eq!(rig.instance(&id).await.lifecycle, Lifecycle::Terminating);
    assert_eq!(end(&rig), Some((minute(12), Cause::Asked, Some("CompleteLifecycleAction"))));

    rig.go_to(27);
    let survey = rig.survey().await;
    assert_eq!((survey.desired, survey.instances), (0, vec![]));
    rig.must(Call::LetGo(id.clone())).await;
    rig.must(Call::Terminate(id)).await;
}

#[tokio::test]
async fn a_repeated_termination_decrements_once_where_a_bare_one_would_twice() {
    let rig = Rig::instant().await;
    rig.fill(3).await;
    let id = rig.launched().remove(0);
    rig.must(Call::Terminate(id.clone())).await;
    rig.must(Call::Terminate(id.clone())).await;
    assert_eq!(rig.survey().await.desired, 2);

    let client = aws_sdk_autoscaling::Client::new(&config(rig.sim.url()));
    let request = client.terminate_instance_in_auto_scaling_group().instance_id(id.as_str());
    request.should_decrement_desired_capacity(true).send().await.unwrap();
    assert_eq!(rig.survey().await.desired, 1);
}

#[tokio::test]
async fn another_groups_instance_is_left_alone() {
    let rig = Rig::instant().await;
    rig.fill(1).await;
    rig.sim.add_group(REGION, "other", GroupSpec::default());
    let other = ec2(REGION, "other");
    let survey = rig.aws.survey(&other).await.unwrap();
    assert_eq!((survey.instances, survey.hosts[0].membership), (vec![], Membership::Outside));
    rig.aws.call(&other, &Call::Terminate(rig.launched().remove(0))).await;
    assert_eq!(rig.sim.records().instances[0].lifecycle, "InService");
}

#[tokio::test]
async fn the_groups_own_limits_refuse() {
    let spec = GroupSpec { min_size: 1, max_size: 2, ..GroupSpec::default() };
    let rig = Rig::new(Settings::instant(), spec).await;
    rig.fill(1).await;
    assert_refused(rig.call(Call::SetDesired(3)).await, "ValidationError");
    assert_refused(rig.call(Call::Terminate(rig.launched().remove(0))).await, "min size");
    let survey = rig.survey().await;
    assert_eq!((survey.min_size, survey.desired, survey.max_size), (1, 1, 2));
}

#[tokio::test]
async fn a_large_group_is_seen_whole_and_only_its_unprotected_are_scaled_in() {
    let spec = GroupSpec { protect_new: false, hook: false, max_size: 200, ..GroupSpec::default() };
    let rig = Rig::new(Settings { page_size: 7, ..Settings::instant() }, spec).await;
    rig.sim.add_group(
        REGION,
        "other",
        GroupSpec { auto_allocate: true, min_size: 15, ..GroupSpec::default() },
    );
    rig.fill(120).await;
    let ours = rig.launched().split_off(15);
    rig.sim.schedule_event(ours[119].as_str());
    let survey = rig.survey().await;
    assert_eq!(survey.hosts.len(), 135);
    assert_eq!(
        survey.hosts.iter().filter(|host| host.membership == Membership::Member).count(),
        120
    );
    assert_eq!(survey.instances.iter().filter(|instance| instance.launched.is_some()).count(), 120);
    assert_eq!(survey.instances.iter().filter(|instance| instance.event.is_some()).count(), 1);

    rig.must(Call::Protect(ours[..110].to_vec())).await;
    rig.must(Call::SetDesired(0)).await;
    let left: BTreeSet<_> =
        rig.survey().await.instances.into_iter().map(|instance| instance.id).collect();
    assert_eq!(left, ours[..110].iter().cloned().collect());
    assert_unknown(rig.call(Call::Protect(ours)).await, "not InService");
}

#[tokio::test]
async fn a_replacement_waits_for_the_scrub_and_says_why() {
    let rig =
        Rig::new(Settings::default(), GroupSpec { hook: false, ..GroupSpec::default() }).await;
    rig.fill(1).await;
    rig.go_to(20);
    assert_eq!(rig.survey().await.launch_failure, None);
    rig.sim.replace_unhealthy(rig.launched()[0].as_str());
    assert_eq!(end(&rig), Some((minute(20), Cause::Unhealthy, None)));

    rig.go_to(20 + 15 + 269);
    let Mishap { at: when, reason: why } = rig.survey().await.launch_failure.unwrap();
    assert_eq!((when, rig.launched().len()), (minute(20 + 15 + 269), 1));
    assert!(why.contains("no host"), "{why}");
    rig.go_to(20 + 15 + 270);
    assert_eq!((rig.survey().await.launch_failure, rig.launched().len()), (None, 2));
}

#[tokio::test]
async fn a_failed_launch_is_found_behind_pages_of_terminations() {
    let rig = Rig::instant().await;
    rig.fill(8).await;
    rig.sim.fail_launches(REGION, GROUP, Some("The AMI <x> & its snapshot are gone"));
    rig.must(Call::SetDesired(9)).await;
    rig.must(Call::SetDesired(8)).await;
    for id in rig.launched() {
        rig.must(Call::Terminate(id)).await;
    }
    let failure = Mishap { at: minute(0), reason: "The AMI <x> & its snapshot are gone".into() };
    assert_eq!(rig.survey().await.launch_failure, Some(failure));
}

#[tokio::test]
async fn a_launch_takes_any_free_host() {
    let mut taken = BTreeSet::new();
    for seed in 0..8 {
        let rig = Rig::new(Settings { seed, ..Settings::instant() }, GroupSpec::default()).await;
        let hosts = [(); 2].map(|()| rig.sim.add_foreign_host(REGION, Some(GROUP)));
        rig.must(Call::SetDesired(1)).await;
        taken.insert(hosts.iter().position(|host| *host == rig.sim.records().instances[0].host));
    }
    assert_eq!(taken, [Some(0), Some(1)].into());
}

#[tokio::test]
async fn the_hook_holds_for_as_long_as_heartbeats_come_and_two_days_at_most() {
    for (last_heartbeat, ends) in [(50, 110), (2850, 48 * 60)] {
        let rig = Rig::instant().await;
        rig.fill(1).await;
        let id = rig.launched().remove(0);
        rig.sim.replace_unhealthy(id.as_str());
        for now in (50..=last_heartbeat).step_by(50) {
            rig.go_to(now);
            rig.must(Call::PutOff(id.clone())).await;
        }
        rig.go_to(ends + 5);
        assert_eq!(end(&rig), Some((minute(ends), Cause::Unhealthy, None)));
        assert_refused(rig.call(Call::PutOff(id)).await, "No active Lifecycle Action");
    }
}

#[tokio::test]
async fn an_event_counts_until_it_is_over_and_otherwise_ends_the_instance() {
    let rig = Rig::instant().await;
    rig.fill(2).await;
    let ids = rig.launched();
    ids.iter().for_each(|id| rig.sim.schedule_event(id.as_str()));
    rig.sim.complete_event(ids[1].as_str());
    assert!(rig.instance(&ids[0]).await.event > Some(Default::default()));
    assert_eq!(rig.instance(&ids[1]).await.event, None);
    rig.go_to(14 * 24 * 60);
    assert_eq!(rig.instance(&ids[0]).await.lifecycle, Lifecycle::Hooked);
    assert_eq!(rig.instance(&ids[1]).await.lifecycle, Lifecycle::InService);
}
