//! Auto Scaling's calls.

use serde_json::{Value, json};

use super::{Answer, Call, Refusal, Region, date, page, required, unknown_action};
use crate::aws::HOOK;
use crate::aws::world::{Activity, Group};

pub fn answer(region: &mut Region, call: &Call) -> Answer {
    let instance = || required::<String>(call, "InstanceId");
    match call.action.as_str() {
        "DescribeAutoScalingGroups" => return groups(region, call),
        "DescribeScalingActivities" => return activities(region, call),
        "DescribeLifecycleHooks" => {
            let hook = json!({"LifecycleHookName": HOOK, "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"});
            return Ok(
                json!({"LifecycleHooks": Vec::from_iter(group(region, call)?.spec.hook.then_some(hook))}),
            );
        }
        "SetDesiredCapacity" => {
            let name = group(region, call)?.name.clone();
            let desired = required(call, "DesiredCapacity")?;
            region.group_mut(&name).map(|group| group.set_desired(desired)).transpose()?;
        }
        "SetInstanceProtection" => {
            let (name, ids) = (group(region, call)?.name.clone(), call.list("InstanceIds.member"));
            if !(1..=50).contains(&ids.len()) {
                return Err(Refusal::new("ValidationError", "Give 1 to 50 instances"));
            }
            region.protect(&name, &ids, required(call, "ProtectedFromScaleIn")?)?;
        }
        "TerminateInstanceInAutoScalingGroup" => {
            region.terminate(&instance()?, required(call, "ShouldDecrementDesiredCapacity")?)?;
        }
        "EnterStandby" | "ExitStandby" => {
            let name = group(region, call)?.name.clone();
            for id in call.list("InstanceIds.member") {
                if call.action == "ExitStandby" {
                    region.exit_standby(&name, id)?;
                } else {
                    let decrement = required(call, "ShouldDecrementDesiredCapacity")?;
                    region.enter_standby(&name, id, decrement)?;
                }
            }
        }
        "RecordLifecycleActionHeartbeat" => {
            region.heartbeat(&hooked(region, call)?, &instance()?)?
        }
        "CompleteLifecycleAction" => {
            required::<String>(call, "LifecycleActionResult")?;
            region.let_go(&hooked(region, call)?, &instance()?)?;
        }
        _ => return Err(unknown_action(call)),
    }
    Ok(json!({}))
}

fn group<'a>(region: &'a Region, call: &Call) -> Result<&'a Group, Refusal> {
    let name: String = required(call, "AutoScalingGroupName")?;
    let missing = || Refusal::new("ValidationError", format!("Group {name} not found"));
    region.group(&name).ok_or_else(missing)
}

/// The name of the call's group, if that has the call's hook.
fn hooked(region: &Region, call: &Call) -> Result<String, Refusal> {
    let group = group(region, call)?;
    if !group.spec.hook || call.get("LifecycleHookName") != Some(HOOK) {
        return Err(Refusal::new("ValidationError", "No Lifecycle Hook found with that name"));
    }
    Ok(group.name.clone())
}

fn groups(region: &Region, call: &Call) -> Answer {
    let names = call.list("AutoScalingGroupNames.member");
    let (groups, next) = page(region, call, region.groups.iter().enumerate(), |group| {
        (names.is_empty() || names.contains(&group.name.as_str())).then(|| show(region, group))
    })?;
    Ok(json!({"AutoScalingGroups": groups, "NextToken": next}))
}

fn activities(region: &Region, call: &Call) -> Answer {
    let group = group(region, call)?;
    let newest_first =
        group.activities.iter().map(|activity| (usize::MAX - activity.number, activity));
    let (activities, next) = page(region, call, newest_first, |activity: &Activity| {
        Some(json!({
            "ActivityId": activity.number,
            "AutoScalingGroupName": group.name,
            "Description": activity.description,
            "Cause": activity.cause,
            "StartTime": date(region, activity.at),
            "StatusCode": if activity.failure.is_some() { "Failed" } else { "Successful" },
            "StatusMessage": activity.failure,
        }))
    })?;
    Ok(json!({"Activities": activities, "NextToken": next}))
}

fn show(region: &Region, group: &Group) -> Value {
    let spec = &group.spec;
    let instances =
        region.instances.iter().filter(|instance| instance.is_in(&group.name)).map(|instance| {
            json!({
                "InstanceId": instance.id,
                "LifecycleState": instance.states().1,
                "ProtectedFromScaleIn": instance.protected,
            })
        });
    let zones = spec.zones.chars().map(|letter| format!("{}{letter}", region.name));
    let suspended = spec.suspended.iter().map(|name| json!({"ProcessName": name}));
    let template = json!({
        "LaunchTemplateId": group.template_id,
        "LaunchTemplateName": group.name,
        "Version": spec.version,
    });
    let policy = json!({"LaunchTemplate": {"LaunchTemplateSpecification": template}});
    json!({
        "AutoScalingGroupName": group.name,
        "MinSize": spec.min_size,
        "MaxSize": spec.max_size,
        "DesiredCapacity": group.desired,
        "AvailabilityZones": Value::from_iter(zones),
        "LaunchTemplate": (!spec.mixed_instances).then_some(template),
        "MixedInstancesPolicy": spec.mixed_instances.then_some(policy),
        "NewInstancesProtectedFromScaleIn": spec.protect_new,
        "SuspendedProcesses": Value::from_iter(suspended),
        "Instances": Value::from_iter(instances),
    })
}
