//! EC2's calls about instances, and about the templates that they come from.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Answer, Call, Refusal, Region, date, page, required};
use crate::aws::world::{Group, Instance, Phase, Template};
use crate::aws::{ACCOUNT, INSTANCE_PROFILE, INSTANCE_TYPES};

const GROUP_TAG: &str = "aws:autoscaling:groupName";

pub fn describe(region: &Region, call: &Call) -> Answer {
    let filter = call.get("Filter.1.Name");
    if filter.is_some_and(|filter| filter.strip_prefix("tag:") != Some(GROUP_TAG))
        || call.get("Filter.2.Name").is_some()
    {
        return Err(Refusal::new("InvalidParameterValue", "The stand-in has no such filter"));
    }
    let (named, groups) = (named(region, call)?, call.list("Filter.1.Value"));
    let (reservations, next) =
        page(region, call, region.instances.iter().enumerate(), |instance| {
            let wanted =
                named(instance) && (filter.is_none() || groups.contains(&instance.group.as_str()));
            wanted.then(|| json!({"ownerId": ACCOUNT, "instancesSet": [show(region, instance)]}))
        })?;
    Ok(json!({"reservationSet": reservations, "nextToken": next}))
}

pub fn status(region: &Region, call: &Call) -> Answer {
    let ids = call.list("InstanceId").len();
    if ids > 100 || (ids > 0 && call.get("MaxResults").is_some()) {
        return Err(Refusal::new("InvalidParameterCombination", "100 ids, without MaxResults"));
    }
    let (named, all) = (named(region, call)?, call.get("IncludeAllInstances") == Some("true"));
    let instances = region.instances.iter().enumerate().filter(|(_, instance)| named(instance));
    let (statuses, next) = page(region, call, instances, |instance| {
        let events = instance.event.iter().map(|event| {
            let mark = if event.completed { "[Completed] " } else { "" };
            json!({
                "code": event.code,
                "description": format!("{mark}The instance is running on degraded hardware"),
                "notBefore": date(region, event.not_before),
            })
        });
        let (state, _) = instance.states();
        (all || state == "running").then(|| {
            json!({
                "instanceId": instance.id,
                "instanceState": {"name": state},
                "eventsSet": Value::from_iter(events),
            })
        })
    })?;
    Ok(json!({"instanceStatusSet": statuses, "nextToken": next}))
}

pub fn versions(region: &Region, call: &Call) -> Answer {
    let id: String = required(call, "LaunchTemplateId")?;
    let group =
        region.groups.iter().find(|group| group.template_id == id && !group.versions.is_empty());
    let missing = |code, what: &str| Refusal::new(code, format!("{what} does not exist."));
    let group = group.ok_or_else(|| missing("InvalidLaunchTemplateId.NotFound", &id))?;
    let versions = call.list("LaunchTemplateVersion").into_iter().map(|version| {
        let missing = || missing("InvalidLaunchTemplateId.VersionNotFound", version);
        let (number, template) = group.resolve(version).ok_or_else(missing)?;
        Ok(json!({
            "launchTemplateId": id,
            "launchTemplateName": group.name,
            "versionNumber": number,
            "defaultVersion": number == group.spec.default_version,
            "launchTemplateData": content(region, group, template),
        }))
    });
    Ok(json!({"launchTemplateVersionSet": versions.collect::<Answer>()?}))
}

pub fn types(call: &Call) -> Answer {
    let types = call.list("InstanceType").into_iter().map(|name| {
        let unknown = || Refusal::new("InvalidInstanceType", format!("{name} does not exist"));
        let (_, cores, gib) =
            INSTANCE_TYPES.iter().find(|kind| kind.0 == name).ok_or_else(unknown)?;
        Ok(json!({
            "instanceType": name,
            "vCpuInfo": {"defaultVCpus": cores, "defaultCores": cores / 2},
            "memoryInfo": {"sizeInMiB": gib * 1024},
        }))
    });
    Ok(json!({"instanceTypeSet": types.collect::<Answer>()?}))
}

/// Tells which instances a call is about. One id that EC2 does not show fails the whole call.
fn named(region: &Region, call: &Call) -> Result<impl Fn(&Instance) -> bool, Refusal> {
    let ids = call.list("InstanceId");
    let shown = |id: &str| {
        region.instances.iter().any(|instance| instance.id == id && region.shows(instance.launched))
    };
    if let Some(id) = ids.iter().find(|id| !shown(id)) {
        let message = format!("The instance ID '{id}' does not exist");
        return Err(Refusal::new("InvalidInstanceID.NotFound", message));
    }
    Ok(move |instance: &Instance| {
        region.shows(instance.launched) && (ids.is_empty() || ids.contains(&instance.id.as_str()))
    })
}

fn show(region: &Region, instance: &Instance) -> Value {
    let placed = !matches!(instance.phase, Phase::Terminated { .. });
    let (template, version) = &instance.source;
    json!({
        "instanceId": instance.id,
        "imageId": instance.template.ami,
        "instanceType": instance.template.instance_type,
        "instanceState": {"name": instance.states().0},
        "stateReason": instance.state_reason().map(|reason| json!({"code": reason.split(':').next(), "message": reason})),
        "launchTime": date(region, instance.launched),
        "placement": {"tenancy": "host", "hostId": placed.then_some(&instance.host)},
        "iamInstanceProfile": profile(&instance.template),
        "tagSet": [
            {"key": GROUP_TAG, "value": instance.group},
            {"key": "aws:ec2launchtemplate:id", "value": template},
            {"key": "aws:ec2launchtemplate:version", "value": version},
        ],
    })
}

fn content(region: &Region, group: &Group, template: &Template) -> Value {
    let hosts = format!("arn:aws:resource-groups:{}:{ACCOUNT}:group/{}", region.name, group.name);
    let placement = json!({"tenancy": "host", "hostResourceGroupArn": hosts});
    let volume = json!({
        "volumeType": "gp3",
        "volumeSize": template.volume_gib,
        "iops": 10000,
        "throughput": 400,
        "volumeInitializationRate": 300,
    });
    json!({
        "blockDeviceMappingSet": [{"deviceName": "/dev/sda1", "ebs": volume}],
        "imageId": template.ami,
        "instanceType": template.instance_type,
        "userData": BASE64_STANDARD.encode(&template.user_data),
        "iamInstanceProfile": profile(template),
        "placement": template.on_hosts.then_some(placement),
    })
}

fn profile(template: &Template) -> Option<Value> {
    let arn = format!("arn:aws:iam::{ACCOUNT}:instance-profile/{INSTANCE_PROFILE}");
    template.instance_profile.then(|| json!({"arn": arn}))
}
