//! Resource Groups' calls, for host resource groups.

use serde_json::json;

use super::{Answer, Call, Refusal, Region, page, required, unknown_action};
use crate::aws::ACCOUNT;
use crate::aws::world::Progress;

type Change = fn(&mut Region, &str, &str) -> Result<Progress, Refusal>;

pub fn answer(region: &mut Region, call: &Call) -> Answer {
    let group: String = required(call, "Group")?;
    let prefix = format!("arn:aws:resource-groups:{}:{ACCOUNT}:group/", region.name);
    let group = group.strip_prefix(&prefix).unwrap_or(&group);
    if region.group(group).is_none() {
        let message = format!("Cannot find group {group}.");
        return Err(Refusal::new("NotFoundException", message).with_status(404));
    }
    match call.action.as_str() {
        "ListGroupResources" => list(region, call, group),
        "GetGroupConfiguration" => {
            let is_on = region.group(group).is_some_and(|group| group.spec.auto_allocate);
            let switches = json!([{"Name": "auto-allocate-host", "Values": [is_on.to_string()]}]);
            let item = json!({"Type": "AWS::EC2::HostManagement", "Parameters": switches});
            Ok(json!({"GroupConfiguration": {"Configuration": [item]}}))
        }
        "GroupResources" => change(region, call, group, Region::join),
        "UngroupResources" => change(region, call, group, Region::leave),
        _ => Err(unknown_action(call)),
    }
}

fn list(region: &Region, call: &Call, group: &str) -> Answer {
    let members = region.hosts.iter().enumerate().filter(|(_, host)| host.group() == Some(group));
    let (resources, next) = page(region, call, members, |host| {
        let arn = host_prefix(region) + host.id.as_str();
        Some(json!({
            "Identifier": {"ResourceArn": arn, "ResourceType": "AWS::EC2::Host"},
            "Status": host.change().map(|_| json!({"Name": "PENDING"})),
        }))
    })?;
    Ok(json!({"Resources": resources, "NextToken": next}))
}

fn change(region: &mut Region, call: &Call, group: &str, change: Change) -> Answer {
    let (arns, prefix) = (call.list("ResourceArns"), host_prefix(region));
    let hosts: Option<Vec<_>> = arns.iter().map(|arn| arn.strip_prefix(&prefix)).collect();
    let Some(hosts) = hosts.filter(|ids| (1..=10).contains(&ids.len())) else {
        return Err(Refusal::new("BadRequestException", "Give the ARNs of 1 to 10 hosts."));
    };
    let (mut succeeded, mut pending, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for (arn, host) in arns.iter().zip(hosts) {
        match change(region, host, group) {
            Ok(Progress::Succeeded) => succeeded.push(arn),
            Ok(Progress::Pending) => pending.push(json!({"ResourceArn": arn})),
            Err(Refusal { code, message, .. }) => {
                failed
                    .push(json!({"ResourceArn": arn, "ErrorCode": code, "ErrorMessage": message}));
            }
        }
    }
    Ok(json!({"Succeeded": succeeded, "Pending": pending, "Failed": failed}))
}

fn host_prefix(region: &Region) -> String {
    format!("arn:aws:ec2:{}:{ACCOUNT}:dedicated-host/", region.name)
}
