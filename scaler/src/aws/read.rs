//! AWS's listings, each paged to its end.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{Activity, AutoScalingGroup, LifecycleHook};
use aws_sdk_ec2::types::{
    EventCode, Filter, Host, Instance, InstanceStatusEvent, LaunchTemplateVersion,
};
use aws_sdk_resourcegroups::types::ListGroupResourcesItem;
use tartfleet_model::base::{Memory, Resources, Time};

use super::{
    clients::Clients,
    failure::{Failure, failed},
    time,
    write::HOOK,
};

const STATUSES_PER_REQUEST: usize = 100;

impl Clients {
    /// `None` if there is no such group.
    pub async fn group(&self, name: &str) -> Result<Option<AutoScalingGroup>, Failure> {
        let request =
            self.auto_scaling.describe_auto_scaling_groups().auto_scaling_group_names(name);
        let groups = request.into_paginator().items().send().try_collect().await;
        Ok(groups.map_err(failed("autoscaling:DescribeAutoScalingGroups"))?.pop())
    }

    /// Six weeks of activities are kept, newest first, so this stops at the first page with a launch.
    pub async fn activities(&self, group: &str) -> Result<Option<Vec<Activity>>, Failure> {
        let request =
            self.auto_scaling.describe_scaling_activities().auto_scaling_group_name(group);
        let (mut pages, mut activities) = (request.into_paginator().send(), Vec::new());
        while !activities.iter().any(is_launch)
            && let Some(page) = pages.next().await
        {
            let page = page.map_err(failed("autoscaling:DescribeScalingActivities"))?;
            activities.extend(page.activities.unwrap_or_default());
        }
        Ok(Some(activities))
    }

    /// What VMs may take of a Mac of this type. `None` if AWS does not say.
    pub async fn capacity(&self, instance_type: &str) -> Result<Option<Resources>, Failure> {
        let request = self.ec2.describe_instance_types().instance_types(instance_type.into());
        let answer = request.send().await.map_err(failed("ec2:DescribeInstanceTypes"));
        Ok(unless_refused(answer)?.and_then(|answer| {
            let described = answer.instance_types().first()?;
            // AWS counts an M1 as 4 cores of 2 threads, so only this figure is right.
            let cpu = described.v_cpu_info()?.default_v_cpus()?.try_into().ok()?;
            let mib = described.memory_info()?.size_in_mib()?.try_into().ok()?;
            Some(Resources::of_mac(cpu, Memory::from_mib(mib)))
        }))
    }

    /// By host, the newest release of each macOS that its firmware boots. This is only advice, so
    /// it is empty after any failure.
    pub async fn firmware(&self) -> BTreeMap<String, Vec<String>> {
        let pages = self.ec2.describe_mac_hosts().max_results(500).into_paginator();
        let hosts = pages.items().send().try_collect().await.unwrap_or_default();
        let each = hosts
            .into_iter()
            .filter_map(|host| host.host_id.zip(host.mac_os_latest_supported_versions));
        each.collect()
    }

    pub async fn has_hook(&self, group: &str) -> Result<Option<bool>, Failure> {
        let request = self.auto_scaling.describe_lifecycle_hooks().auto_scaling_group_name(group);
        let answer = request.send().await.map_err(failed("autoscaling:DescribeLifecycleHooks"))?;
        let is_ours = |hook: &LifecycleHook| {
            hook.lifecycle_hook_name() == Some(HOOK)
                && hook.lifecycle_transition() == Some("autoscaling:EC2_INSTANCE_TERMINATING")
        };
        Ok(Some(answer.lifecycle_hooks().iter().any(is_ours)))
    }

    /// Whether a host resource group buys hosts by itself. `None` if it has been deleted.
    pub async fn auto_allocates(&self, group: &str) -> Result<Option<bool>, Failure> {
        let answer = self.resource_groups.get_group_configuration().group(group).send().await;
        let answer = unless_gone(answer.map_err(failed("resource-groups:GetGroupConfiguration")))?;
        Ok(answer.map(|answer| {
            let items = answer
                .group_configuration()
                .into_iter()
                .flat_map(|configuration| configuration.configuration());
            let mut switches = items.flat_map(|item| item.parameters());
            switches.any(|parameter| {
                parameter.name() == "auto-allocate-host" && parameter.values() == ["true"]
            })
        }))
    }

    pub async fn hosts(&self) -> Result<Vec<Host>, Failure> {
        let pages = self.ec2.describe_hosts().max_results(500).into_paginator();
        pages.items().send().try_collect().await.map_err(failed("ec2:DescribeHosts"))
    }

    pub async fn instances(&self, group: &str) -> Result<Vec<Instance>, Failure> {
        let filter = Filter::builder().name("tag:aws:autoscaling:groupName").values(group).build();
        let pages =
            self.ec2.describe_instances().filters(filter).max_results(1000).into_paginator();
        let reservations = pages.items().send().try_collect().await;
        let reservations = reservations.map_err(failed("ec2:DescribeInstances"))?;
        Ok(reservations
            .into_iter()
            .flat_map(|reservation| reservation.instances.unwrap_or_default())
            .collect())
    }

    /// For each of these instances that has scheduled events: when the first is due, and whether
    /// the instance is to be retired.
    pub async fn events(&self, ids: &[String]) -> Result<BTreeMap<String, (Time, bool)>, Failure> {
        let is_over = |event: &InstanceStatusEvent| {
            let text = event.description().unwrap_or_default();
            text.starts_with("[Completed]") || text.starts_with("[Canceled]")
        };
        let mut found = BTreeMap::new();
        for ids in ids.chunks(STATUSES_PER_REQUEST) {
            let request = self.ec2.describe_instance_status().set_instance_ids(Some(ids.to_vec()));
            let statuses = request.into_paginator().items().send().try_collect().await;
            let statuses = statuses.map_err(failed("ec2:DescribeInstanceStatus"))?.into_iter();
            found.extend(statuses.filter_map(|status| {
                let coming = status.events().iter().filter(|event| !is_over(event));
                let is_retiring = coming.clone().any(|event| {
                    matches!(
                        event.code(),
                        Some(EventCode::InstanceRetirement | EventCode::InstanceStop)
                    )
                });
                // An event with no date is taken to be due.
                let first =
                    coming.map(|event| event.not_before().and_then(time).unwrap_or_default()).min();
                status.instance_id.zip(first.map(|at| (at, is_retiring)))
            }));
        }
        Ok(found)
    }

    /// `None` if the template, or this version of it, has been deleted.
    pub async fn version(
        &self,
        template: &str,
        version: &str,
    ) -> Result<Option<LaunchTemplateVersion>, Failure> {
        let request = self.ec2.describe_launch_template_versions().launch_template_id(template);
        let versions =
            request.versions(version).into_paginator().items().send().try_collect().await;
        let versions = unless_gone(versions.map_err(failed("ec2:DescribeLaunchTemplateVersions")))?;
        Ok(versions.and_then(|mut versions| versions.pop()))
    }

    /// `None` if the host resource group has been deleted.
    pub async fn members(
        &self,
        group: &str,
    ) -> Result<Option<Vec<ListGroupResourcesItem>>, Failure> {
        let request = self.resource_groups.list_group_resources().group(group).max_results(50);
        let pages = request.into_paginator().send().try_collect().await;
        let pages = unless_gone(pages.map_err(failed("resource-groups:ListGroupResources")))?;
        Ok(pages.map(|pages| {
            pages.into_iter().flat_map(|output| output.resources.unwrap_or_default()).collect()
        }))
    }
}

pub fn is_launch(activity: &Activity) -> bool {
    activity.description().is_some_and(|text| text.starts_with("Launching"))
}

/// For a read that the scaler can do without, as under the IAM policy of an older stack.
pub fn unless_refused<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is_refusal() => Ok(None),
        result => result.map(Some),
    }
}

fn unless_gone<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}
