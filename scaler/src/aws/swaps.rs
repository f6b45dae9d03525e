//! What AWS shows of root volume swaps, and of whether a host's firmware would allow one.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{Filter, ReplaceRootVolumeTask};
use tartfleet_capacity::{Lifecycle, SeenSwap, Survey};

use super::{
    clients::Clients,
    failure::{Failure, failed},
    read::unless_refused,
    tag,
};

/// The recipe in deploy/aws gives its AMIs this tag, with the version of their macOS.
const MACOS_TAG: &str = "tartfleet:macos";
const VALUES_PER_FILTER: usize = 200;

/// Adds each instance's newest swap to a survey, and takes out the swaps that would not work.
pub async fn complete(aws: &Clients, survey: &mut Survey) -> Result<(), Failure> {
    let concerned = survey.instances.iter().filter(|instance| {
        let is_aside = instance.lifecycle == Lifecycle::SetAside;
        instance.launched.as_ref().is_some_and(|launched| launched.outdated || is_aside)
    });
    let ids = Vec::from_iter(concerned.map(|instance| instance.id.to_string()));
    if ids.is_empty() {
        return Ok(());
    }
    let mut swaps = unless_refused(aws.swaps(&ids).await)?;
    let mut amis =
        survey.instances.iter().filter_map(|instance| instance.launched.as_ref()?.swap_to.as_ref());
    let macos = match amis.next() {
        Some(ami) => unless_refused(aws.macos_of(ami.as_str()).await)?.flatten(),
        None => None,
    };
    for instance in &mut survey.instances {
        instance.swap = swaps.as_mut().and_then(|swaps| swaps.remove(instance.id.as_str()));
        let Some(launched) = &mut instance.launched else { continue };
        let host = survey.hosts.iter().find(|host| host.id == launched.host);
        let newest =
            host.and_then(|host| host.boots.iter().filter_map(|version| major(version)).max());
        // Only a scrub updates the firmware.
        let is_too_new = macos.zip(newest).is_some_and(|(macos, newest)| macos > newest);
        launched.swap_to.take_if(|_| swaps.is_none() || is_too_new);
    }
    Ok(())
}

fn major(version: &str) -> Option<u32> {
    version.split(['.', '-']).next()?.parse().ok()
}

fn seen(task: &ReplaceRootVolumeTask) -> Option<(String, SeenSwap)> {
    let outcome = match task.task_state()?.as_str() {
        "succeeded" => Some(Ok(())),
        state if state.starts_with("failed") => Some(Err(state.to_owned())),
        _ => None,
    };
    Some((task.instance_id()?.into(), SeenSwap { ami: task.image_id()?.parse().ok()?, outcome }))
}

impl Clients {
    /// The newest swap of each of these instances.
    async fn swaps(&self, ids: &[String]) -> Result<BTreeMap<String, SeenSwap>, Failure> {
        let mut tasks = Vec::new();
        for ids in ids.chunks(VALUES_PER_FILTER) {
            let filter = Filter::builder().name("instance-id").set_values(Some(ids.to_vec()));
            let request = self.ec2.describe_replace_root_volume_tasks().filters(filter.build());
            let pages = request.max_results(50).into_paginator().items().send().try_collect().await;
            tasks.extend(pages.map_err(failed("ec2:DescribeReplaceRootVolumeTasks"))?);
        }
        tasks.sort_by(|one, other| one.start_time().cmp(&other.start_time()));
        Ok(tasks.iter().filter_map(seen).collect())
    }

    /// The major version of an AMI's macOS, if its tag or AWS's own name for it tells.
    async fn macos_of(&self, ami: &str) -> Result<Option<u32>, Failure> {
        let answer = self.ec2.describe_images().image_ids(ami).send().await;
        let answer = answer.map_err(failed("ec2:DescribeImages"))?;
        Ok(answer.images().first().and_then(|image| {
            let named = || image.name()?.strip_prefix("amzn-ec2-macos-");
            major(tag(image.tags(), MACOS_TAG).or_else(named)?)
        }))
    }
}
