//! The calls that moto has, as a check on their shapes by someone else's model of AWS.
//!
//! moto cannot list a host resource group, so the template here names none, which is a fault. Nor
//! does it put instances on hosts, run hooks or record activities.

use aws_sdk_autoscaling::types::LaunchTemplateSpecification;
use aws_sdk_ec2::types::{
    InstanceType, LaunchTemplatePlacementRequest as Placement, RequestLaunchTemplateData, Tenancy,
};
use tartfleet_capacity::{Call, Condition, Lifecycle, Reply};
use tartfleet_model::base::{Memory, Resources};
use tartfleet_tests::Moto;

use crate::rig::*;

const AMI: &str = "ami-03cf127a";

async fn moto_with_a_group() -> Moto {
    let moto = Moto::start().await;
    let content = RequestLaunchTemplateData::builder()
        .image_id(AMI)
        .instance_type(InstanceType::Mac2Metal)
        .placement(Placement::builder().tenancy(Tenancy::Host).build());
    let request = aws_sdk_ec2::Client::new(&config(&moto.url)).create_launch_template();
    let request = request.launch_template_name("macs").launch_template_data(content.build());
    let template = request.send().await.unwrap().launch_template.unwrap().launch_template_id;
    let template = LaunchTemplateSpecification::builder().set_launch_template_id(template);
    let request = (aws_sdk_autoscaling::Client::new(&config(&moto.url))
        .create_auto_scaling_group())
    .auto_scaling_group_name(GROUP)
    .launch_template(template.version("$Latest").build())
    .availability_zones("us-east-1a");
    request.min_size(0).max_size(5).send().await.unwrap();
    moto
}

#[tokio::test]
async fn a_host_is_bought_and_released() {
    let moto = moto_with_a_group().await;
    let (aws, ec2) = (adapter(&moto.url), ec2(REGION, GROUP));
    let survey = aws.survey(&ec2).await.unwrap();
    assert_eq!(survey.template, format!("macs version 1 ({AMI})"));
    assert_eq!(survey.hardware.capacity, Some(Resources::of_mac(8, Memory::from_gib(16))));
    let faults = &survey.faults[..];
    assert!(
        matches!(faults, [a, b] if a.contains("resource group") && b.contains("profile")),
        "{faults:?}"
    );

    let Reply::Allocated(id) = aws.call(&ec2, &Call::Allocate(name(1))).await else { panic!() };
    let host = aws.survey(&ec2).await.unwrap().hosts.remove(0);
    assert_eq!((&host.id, host.name, host.condition), (&id, Some(name(1)), Condition::Available));

    assert_eq!(aws.call(&ec2, &Call::Release(id)).await, Reply::Done);
    let released = aws.survey(&ec2).await.unwrap().hosts.remove(0);
    assert_eq!(
        (released.allocated, released.condition),
        (host.allocated, Condition::Released(None))
    );
}

#[tokio::test]
async fn instances_are_launched_protected_and_terminated() {
    let moto = moto_with_a_group().await;
    let (aws, ec2) = (adapter(&moto.url), ec2(REGION, GROUP));
    let after = async |call| {
        assert_eq!(aws.call(&ec2, &call).await, Reply::Done, "{call:?}");
        let survey = aws.survey(&ec2).await.unwrap();
        let states = survey
            .instances
            .iter()
            .map(|instance| (instance.lifecycle, instance.protected))
            .collect::<Vec<_>>();
        (survey.desired, states)
    };
    assert_eq!(after(Call::SetDesired(3)).await, (3, vec![(Lifecycle::InService, false); 3]));
    let ids: Vec<_> =
        aws.survey(&ec2).await.unwrap().instances.into_iter().map(|instance| instance.id).collect();
    let protected = (Lifecycle::InService, true);
    assert_eq!(after(Call::Protect(ids.clone())).await, (3, vec![protected; 3]));
    for _ in 0..2 {
        assert_eq!(after(Call::Terminate(ids[2].clone())).await, (2, vec![protected; 2]));
    }

    let aside = vec![protected, (Lifecycle::SetAside, true)];
    assert_eq!(after(Call::EnterStandby(ids[1].clone())).await, (1, aside.clone()));
    assert_eq!(after(Call::ExitStandby(ids[1].clone())).await, (2, vec![protected; 2]));
    assert_eq!(after(Call::EnterStandby(ids[1].clone())).await, (1, aside));
    assert_eq!(after(Call::Terminate(ids[1].clone())).await, (1, vec![protected]));
}

#[tokio::test]
async fn a_group_that_does_not_exist_is_a_fault() {
    let moto = Moto::start().await;
    let survey = adapter(&moto.url).survey(&ec2(REGION, GROUP)).await.unwrap();
    assert!(matches!(&survey.faults[..], [fault] if fault.contains("group does not exist")));
}
