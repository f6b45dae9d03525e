//! What a survey makes of a group and its launch template.

use tartfleet_capacity::{Call, Lifecycle, Membership};
use tartfleet_sim::aws::{GroupSpec, Settings};

use crate::rig::*;

type Edit = fn(&mut GroupSpec);

#[tokio::test]
async fn drift_goes_by_the_content_of_the_version_in_force() {
    let rig =
        Rig::new(Settings::instant(), GroupSpec { ami: "ami-1".into(), ..GroupSpec::default() })
            .await;
    rig.fill(1).await;
    let steps: [(Edit, _, _); 7] = [
        (|_| {}, "macs version 1 (ami-1)", false),
        (|spec| spec.ami = "ami-2".into(), "macs version 2 (ami-2)", true),
        (|spec| spec.ami = "ami-1".into(), "macs version 3 (ami-1)", false),
        (|spec| spec.user_data = "echo".into(), "macs version 4 (ami-1)", true),
        (|spec| spec.version = "$Default", "macs version 1 (ami-1)", false),
        (|spec| spec.default_version = 2, "macs version 2 (ami-2)", true),
        (|spec| spec.version = "3", "macs version 3 (ami-1)", false),
    ];
    for (edit, template, outdated) in steps {
        rig.sim.edit_group(REGION, GROUP, edit);
        for survey in [rig.survey().await, adapter(rig.sim.url()).survey(&rig.ec2).await.unwrap()] {
            let launched = survey.instances[0].launched.as_ref().unwrap();
            assert_eq!((survey.template.as_str(), launched.outdated), (template, outdated));
        }
    }
}

#[tokio::test]
async fn an_old_version_is_read_once() {
    let mut rig = Rig::instant().await;
    rig.fill(3).await;
    rig.sim.set_ami(REGION, GROUP, "ami-2");
    rig.restart_adapter();
    rig.survey().await;
    rig.survey().await;
    let records = rig.sim.records();
    let reads = records.calls_of("DescribeLaunchTemplateVersions");
    assert_eq!(reads.filter(|call| call.list("LaunchTemplateVersion") == ["1"]).count(), 1);
}

#[tokio::test]
async fn the_principal_follows_the_role_and_needs_a_profile() {
    let mut rig = Rig::instant().await;
    rig.ec2.node_role = Some("MacRole".parse().unwrap());
    rig.fill(1).await;
    rig.sim.edit_group(REGION, GROUP, |spec| spec.instance_profile = false);
    rig.fill(2).await;
    let ids = rig.launched();
    let principal = format!("arn:aws:sts::123456789012:assumed-role/MacRole/{}", ids[0]);
    assert_eq!(rig.instance(&ids[0]).await.launched.unwrap().principal, Some(principal));
    assert_eq!(rig.instance(&ids[1]).await.launched.unwrap().principal, None);
}

#[tokio::test]
async fn each_mistake_in_the_set_up_is_a_fault() {
    let mistakes: [(Edit, &[&str]); 9] = [
        (|spec| spec.suspended = &["AZRebalance"], &[]),
        (
            |spec| spec.suspended = &["Launch", "Terminate"],
            &["Launch process", "Terminate process"],
        ),
        (|spec| spec.zones = "ab", &["2 zones"]),
        (|spec| spec.mixed_instances = true, &["mixed instances"]),
        (|spec| spec.on_hosts = false, &["Tenancy", "HostResourceGroupArn"]),
        (|spec| spec.instance_profile = false, &["IamInstanceProfile"]),
        (|spec| spec.instance_type = "mac1.metal", &["Intel"]),
        (|spec| spec.instance_type = "m5.large", &["not for Macs"]),
        (|spec| spec.version = "7", &["that version"]),
    ];
    for (mistake, words) in mistakes {
        let rig = Rig::instant().await;
        rig.sim.edit_group(REGION, GROUP, mistake);
        let faults = rig.survey().await.faults;
        assert_eq!(faults.len(), words.len(), "{faults:?}");
        assert!(faults.iter().zip(words).all(|(fault, words)| fault.contains(words)), "{faults:?}");
    }
}

#[tokio::test]
async fn a_deleted_template_outdates_nothing_and_hosts_can_still_be_ungrouped() {
    let rig = Rig::instant().await;
    let host = rig.buy(1).await;
    rig.must(Call::Group(host.clone())).await;
    rig.must(Call::SetDesired(1)).await;
    rig.sim.delete_template(REGION, GROUP);
    let survey = rig.survey().await;
    assert!(survey.faults[0].contains("launch template"), "{:?}", survey.faults);
    assert!(!survey.instances[0].launched.as_ref().unwrap().outdated);
    assert_eq!(survey.hosts[0].membership, Membership::Member);
    assert_refused(rig.call(Call::Allocate(name(2))).await, "instance type");
    rig.must(Call::Ungroup(host)).await;
    assert_eq!(rig.sim.records().hosts[0].group, None);
}

#[tokio::test]
async fn a_deleted_group_still_shows_its_hosts_and_they_can_be_released() {
    let mut rig = Rig::realistic().await;
    let host = rig.buy(1).await;
    rig.go_to(1);
    rig.must(Call::Group(host.clone())).await;
    rig.must(Call::SetDesired(1)).await;
    rig.go_to(60);
    rig.sim.delete_group(REGION, GROUP);
    let survey = rig.survey().await;
    assert!(matches!(&survey.faults[..], [fault] if fault.contains("group does not exist")));
    assert_eq!(survey.instances[0].lifecycle, Lifecycle::Terminating);
    assert_eq!(
        (&survey.hosts[0].name, survey.hosts[0].membership),
        (&Some(name(1)), Membership::Outside)
    );

    rig.restart_adapter();
    assert_eq!(rig.survey().await, survey);
    rig.go_to(24 * 60);
    rig.must(Call::Release(host)).await;
    assert_eq!(rig.sim.records().rented_hosts().count(), 0);
}
