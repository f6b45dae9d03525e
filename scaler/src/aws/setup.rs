//! What a group and its launch template say: where its hosts belong, and what is wrong with them.

use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_ec2::types::{LaunchTemplateVersion, ResponseLaunchTemplateData, Tenancy};

/// What one version of a launch template holds.
pub type Content = ResponseLaunchTemplateData;

/// Where a group's hosts belong. Each part is `None` if the set-up does not say.
#[derive(Default)]
pub struct Site {
    pub zone: Option<String>,
    /// All that the group has. It has more than one only by mistake.
    pub zones: Vec<String>,
    pub instance_type: Option<String>,
    /// The MiB/s at which a new root volume is loaded.
    pub initialization_rate: Option<i32>,
    /// The ARN of the host resource group.
    pub resource_group: Option<String>,
}

impl Site {
    /// The host resource group outlives the template that named it, and still has hosts to give up.
    pub fn new(group: Option<&AutoScalingGroup>, content: Option<&Content>, before: &Self) -> Self {
        let named = content.and_then(resource_group).map(str::to_owned);
        Self {
            zone: group.and_then(|group| group.availability_zones().iter().min().cloned()),
            zones: group.map(|group| group.availability_zones().to_vec()).unwrap_or_default(),
            initialization_rate: content.and_then(super::volumes::initialization_rate),
            instance_type: content
                .and_then(Content::instance_type)
                .map(|kind| kind.as_str().to_owned()),
            resource_group: named.or_else(|| before.resource_group.clone()),
        }
    }
}

/// The id of a group's template, and the version that it launches, as in `$Latest`.
pub fn template(group: &AutoScalingGroup) -> Option<(&str, &str)> {
    let mixed =
        || group.mixed_instances_policy()?.launch_template()?.launch_template_specification();
    let template = group.launch_template().or_else(mixed)?;
    Some((template.launch_template_id()?, template.version().unwrap_or("$Default")))
}

pub fn describe(version: &LaunchTemplateVersion) -> String {
    let name = version.launch_template_name().unwrap_or_default();
    let ami = version.launch_template_data().and_then(Content::image_id).unwrap_or("no AMI");
    format!("{name} version {} ({ami})", version.version_number().unwrap_or_default())
}

pub fn faults(group: Option<&AutoScalingGroup>, content: Option<&Content>) -> Vec<String> {
    // A group has a status only while it is being deleted.
    let Some(group) = group.filter(|group| group.status().is_none()) else {
        return vec![
            "the Auto Scaling group does not exist; create it, or correct its name or region"
                .into(),
        ];
    };
    let mut faults = group_faults(group);
    match content {
        Some(content) => faults.extend(template_faults(content)),
        None => faults.push(
            "the Auto Scaling group's launch template, or that version of it, \
             does not exist; give it one that does"
                .into(),
        ),
    }
    faults
}

fn group_faults(group: &AutoScalingGroup) -> Vec<String> {
    let mut faults = Vec::new();
    let zones = group.availability_zones().len();
    if zones != 1 {
        faults.push(format!(
            "the Auto Scaling group spans {zones} zones; give it one, \
             and make a node group for each other zone"
        ));
    }
    if group.mixed_instances_policy().is_some() {
        faults.push(
            "the Auto Scaling group has a mixed instances policy; give it a plain launch template"
                .into(),
        );
    }
    let suspended = group.suspended_processes().iter().filter_map(|process| process.process_name());
    faults.extend(suspended.filter(|name| ["Launch", "Terminate"].contains(name)).map(|process| {
        format!("the Auto Scaling group's {process} process is suspended; resume it")
    }));
    faults
}

fn template_faults(content: &Content) -> Vec<String> {
    let mut faults = Vec::new();
    if content.placement().and_then(|placement| placement.tenancy()) != Some(&Tenancy::Host) {
        faults.push("has no host tenancy; set Placement.Tenancy to host");
    }
    if resource_group(content).is_none() {
        faults.push("names no host resource group; set Placement.HostResourceGroupArn");
    }
    if content.iam_instance_profile().is_none() {
        faults.push("has no instance profile, which nodes need to join; set IamInstanceProfile");
    }
    match content.instance_type().map(|kind| kind.as_str()) {
        Some("mac1.metal") => {
            faults.push(
                "is for Intel Macs, which cannot run Tart; \
                 set InstanceType to one such as mac2.metal",
            );
        }
        Some(other) if other.starts_with("mac") => {}
        _ => faults.push("is not for Macs; set InstanceType to one such as mac2.metal"),
    }
    faults.into_iter().map(|fault| format!("the launch template {fault}")).collect()
}

fn resource_group(content: &Content) -> Option<&str> {
    content.placement()?.host_resource_group_arn()
}
