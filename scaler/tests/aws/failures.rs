//! When AWS is throttling, down, denying or not heard.

use std::time::Duration;

use aws_sdk_ec2::config::{AsyncSleep, Sleep};
use tartfleet_capacity::Call;
use tartfleet_scaler::aws::Aws;
use tartfleet_sim::aws::{Gate, When};
use tokio::net::TcpListener;

use crate::rig::*;

/// One of each, for a rig with a host and an instance.
fn every_call(rig: &Rig) -> [Call; 9] {
    let host: tartfleet_model::base::HostId = rig.sim.records().hosts[0].id.parse().unwrap();
    let instance = rig.launched().remove(0);
    [
        Call::Allocate(name(1)),
        Call::Group(host.clone()),
        Call::Protect(vec![instance.clone()]),
        Call::SetDesired(1),
        Call::Terminate(instance.clone()),
        Call::PutOff(instance.clone()),
        Call::LetGo(instance),
        Call::Ungroup(host.clone()),
        Call::Release(host),
    ]
}

#[tokio::test]
async fn no_call_is_refused_by_throttling_or_an_outage() {
    let rig = Rig::instant().await;
    rig.fill(1).await;
    for (down, words) in [(false, "Rate exceeded"), (true, "ServiceUnavailable")] {
        rig.sim.throttle(REGION, u32::MAX);
        rig.sim.set_outage(REGION, down);
        for call in every_call(&rig) {
            assert_unknown(rig.call(call).await, words);
        }
        assert!(rig.aws.survey(&rig.ec2).await.unwrap_err().contains(words));
    }
    assert_eq!(rig.sim.records().hosts.len(), 1);
}

#[tokio::test]
async fn a_change_whose_answer_is_lost_is_unknown_and_was_sent_once() {
    let rig = Rig::instant().await;
    rig.fill(1).await;
    rig.go_to(24 * 60);
    let before = rig.sim.records().calls.len();
    rig.sim.on_call(
        |call, when| if when == When::After && !call.is_read() { Gate::Drop } else { Gate::Go },
    );
    for call in every_call(&rig) {
        assert_unknown(rig.call(call).await, "504");
    }
    let records = rig.sim.records();
    assert_eq!(records.calls[before..].iter().filter(|call| !call.is_read()).count(), 9);
    assert_eq!(
        records.hosts.iter().map(|host| host.state).collect::<Vec<_>>(),
        ["released", "available"]
    );

    rig.sim.on_call(|_, _| Gate::Go);
    assert_eq!(rig.buy(1).await.as_str(), records.hosts[1].id);
}

#[tokio::test]
async fn a_call_dropped_beforehand_has_no_effect() {
    let rig = Rig::instant().await;
    rig.sim.on_call(|_, when| if when == When::Before { Gate::Drop } else { Gate::Go });
    assert_unknown(rig.call(Call::Allocate(name(1))).await, "ec2:AllocateHosts");
    assert_eq!(rig.sim.records().hosts, []);
}

#[tokio::test]
async fn a_survey_rides_out_brief_throttling() {
    let rig = Rig::instant().await;
    rig.fill(1).await;
    let calm = rig.survey().await;
    rig.sim.throttle(REGION, 2);
    assert_eq!(rig.survey().await, calm);
}

#[tokio::test]
async fn a_survey_fails_whole_if_a_later_page_does() {
    let rig = Rig::instant().await;
    rig.fill(6).await;
    for action in
        ["DescribeHosts", "DescribeInstances", "DescribeInstanceStatus", "ListGroupResources"]
    {
        rig.sim.on_call(move |call, _| {
            if call.action == action && call.get("NextToken").is_some() {
                Gate::Drop
            } else {
                Gate::Go
            }
        });
        let error = rig.aws.survey(&rig.ec2).await.unwrap_err();
        assert!(error.contains(action), "{error}");
    }
}

#[tokio::test]
async fn a_denial_names_the_action_to_allow() {
    let rig = Rig::instant().await;
    rig.fill(1).await;
    for (service, denied) in [
        ("autoscaling", &["DescribeAutoScalingGroups"]),
        ("autoscaling", &["DescribeScalingActivities"]),
        ("ec2", &["DescribeHosts"]),
        ("ec2", &["DescribeInstances"]),
        ("ec2", &["DescribeInstanceStatus"]),
        ("ec2", &["DescribeLaunchTemplateVersions"]),
        ("resource-groups", &["ListGroupResources"]),
    ] {
        rig.sim.deny(REGION, denied);
        let error = rig.aws.survey(&rig.ec2).await.unwrap_err();
        let cure = format!("; allow {service}:{} in the scaler's IAM policy", denied[0]);
        assert!(error.contains("not authorized") && error.ends_with(&cure), "{error}");
    }
    rig.sim.deny(REGION, &["AllocateHosts"]);
    assert_refused(rig.call(Call::Allocate(name(1))).await, "ec2:AllocateHosts and ec2:CreateTags");
}

/// Makes the SDK's timeouts run out a hundred times sooner.
#[derive(Debug)]
struct Hasty;

impl AsyncSleep for Hasty {
    fn sleep(&self, duration: Duration) -> Sleep {
        Sleep::new(tokio::time::sleep(duration / 100))
    }
}

#[tokio::test]
async fn a_region_that_never_answers_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = config(&format!("http://{}", silent.local_addr().unwrap())).into_builder();
    let aws = Aws::new(config.sleep_impl(Hasty).build(), CLUSTER.parse().unwrap());
    let ec2 = ec2(REGION, GROUP);
    let error = aws.survey(&ec2).await.unwrap_err();
    assert!(error.contains("Describe") && error.contains("timeout"), "{error}");
    assert_unknown(aws.call(&ec2, &Call::SetDesired(1)).await, "timeout");
}
