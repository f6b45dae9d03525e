//! Takes one group's survey, in a few rounds of reads. Any failure fails the whole.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_ec2::types::{Instance, InstanceStateName, LaunchTemplateVersion};
use futures::future::OptionFuture;
use tartfleet_capacity::Survey;
use tartfleet_model::{base::Resources, fleet::Ec2, host::Hardware};
use tokio::try_join;

use super::{
    clients::Clients,
    failure::Failure,
    hosts::{self, Owner},
    instances::{self, Context, Source},
    last_part, mishaps,
    setup::{self, Content, Site},
    swaps, volumes,
};

/// What a survey leaves for the calls and the survey that follow it.
#[derive(Default)]
pub struct Known {
    pub site: Site,
    /// The template versions in use. A version never changes, so each is read once.
    versions: BTreeMap<Source, Content>,
    /// Of the site's instance type.
    capacity: Option<Resources>,
}

pub async fn take(
    aws: &Clients,
    ec2: &Ec2,
    owner: Owner<'_>,
    before: &Known,
) -> Result<(Survey, Known), Failure> {
    let (group, hosts, ever) =
        try_join!(aws.group(owner.group), aws.hosts(), aws.instances(owner.group))?;
    let group = group.as_ref();
    let mut instances = ever.clone();
    instances.retain(|instance| instances::state(instance) != Some(&InstanceStateName::Terminated));

    let running = instances
        .iter()
        .filter(|instance| instances::state(instance) == Some(&InstanceStateName::Running));
    let running: Vec<_> = running.filter_map(|instance| instance.instance_id.clone()).collect();
    let (version, activities, has_hook, events) = try_join!(
        if_any(group.and_then(setup::template).map(|(id, version)| aws.version(id, version))),
        if_any(group.map(|_| aws.activities(owner.group))),
        if_any(group.map(|_| aws.has_hook(owner.group))),
        aws.events(&running),
    )?;
    let in_force = version.as_ref().and_then(LaunchTemplateVersion::launch_template_data);
    let site = Site::new(group, in_force, &before.site);

    let known = before.capacity.filter(|_| site.instance_type == before.site.instance_type);
    let unknown = site.instance_type.as_deref().filter(|_| known.is_none());
    let (members, auto_allocates, versions, capacity, firmware) = try_join!(
        if_any(site.resource_group.as_deref().map(|arn| aws.members(arn))),
        if_any(site.resource_group.as_deref().map(|arn| aws.auto_allocates(arn))),
        versions(aws, &instances, version.as_ref(), before),
        if_any(unknown.map(|kind| aws.capacity(kind))),
        if_any((!instances.is_empty()).then_some(async { Ok(Some(aws.firmware().await)) })),
    )?;
    let (capacity, activities) = (known.or(capacity), activities.unwrap_or_default());

    let mut faults = setup::faults(group, in_force);
    if let (Some(arn), None, Some(_)) = (&site.resource_group, &members, in_force) {
        let name = last_part(arn);
        faults.push(format!(
            "the host resource group {name} does not exist; \
             create it, or correct the launch template"
        ));
    }
    if let Some(at_aws) = auto_allocates.filter(|at_aws| *at_aws != ec2.auto_allocate) {
        faults.push(format!(
            "auto-allocate-host is {at_aws} in the host resource group, \
             and ec2.auto_allocate is not; make them agree"
        ));
    }
    let size = |get: fn(&AutoScalingGroup) -> Option<i32>| {
        group.and_then(get).and_then(|n| n.try_into().ok()).unwrap_or_default()
    };
    let node_role = ec2.node_role.as_ref();
    let context = Context { in_force, versions: &versions, events: &events, node_role };
    let mut survey = Survey {
        template: version.as_ref().map(setup::describe).unwrap_or_default(),
        hardware: Hardware { capacity, volumes: in_force.map(volumes::price).unwrap_or_default() },
        launches_at_once: in_force.and_then(volumes::launches_at_once),
        desired: size(AutoScalingGroup::desired_capacity),
        min_size: size(AutoScalingGroup::min_size),
        max_size: size(AutoScalingGroup::max_size),
        faults,
        has_hook: has_hook.unwrap_or_default(),
        launch_failure: mishaps::launch_failure(&activities),
        ending: mishaps::ending(&activities, &ever),
        hosts: hosts::seen(
            &hosts,
            &members.unwrap_or_default(),
            owner,
            &site,
            firmware.unwrap_or_default(),
        )?,
        instances: context
            .seen(group.map(AutoScalingGroup::instances).unwrap_or_default(), &instances),
    };
    swaps::complete(aws, &mut survey).await?;
    Ok((survey, Known { site, versions, capacity }))
}

/// Awaits a read, if there is one to make.
async fn if_any<T>(
    read: Option<impl Future<Output = Result<Option<T>, Failure>>>,
) -> Result<Option<T>, Failure> {
    OptionFuture::from(read).await.unwrap_or(Ok(None))
}

/// The content of the version in force and of those that the instances came from.
async fn versions(
    aws: &Clients,
    instances: &[Instance],
    in_force: Option<&LaunchTemplateVersion>,
    before: &Known,
) -> Result<BTreeMap<Source, Content>, Failure> {
    let entry = |version: LaunchTemplateVersion| {
        Some((
            (version.launch_template_id?, version.version_number?.to_string()),
            version.launch_template_data?,
        ))
    };
    let mut versions: BTreeMap<_, _> = in_force.cloned().and_then(entry).into_iter().collect();
    let sources = instances.iter().filter_map(instances::source);
    for source in sources.filter(|source| !versions.contains_key(source)).collect::<BTreeSet<_>>() {
        let content = match before.versions.get(&source) {
            Some(content) => Some(content.clone()),
            None => aws
                .version(&source.0, &source.1)
                .await?
                .and_then(|version| version.launch_template_data),
        };
        versions.extend(content.map(|content| (source, content)));
    }
    Ok(versions)
}
