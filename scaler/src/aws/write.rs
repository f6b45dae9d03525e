//! Makes each call, once, and reads what its answer really says.

use aws_sdk_ec2::types::{
    AutoPlacement, HostMaintenance, HostRecovery, ResourceType, TagSpecification,
};
use aws_sdk_resourcegroups::types::FailedResource;
use tartfleet_capacity::{Call, Lifecycle, Reply};
use tartfleet_model::base::{HostId, HostName, InstanceId};
use tartfleet_model::host::Swap;

use super::{
    clients::RegionClients,
    failure::{Failure, failed},
    hosts::Owner,
    instances, scope,
    setup::Site,
};

/// The name of the terminate hook that the Auto Scaling group should have.
pub const HOOK: &str = "tartfleet";
const PROTECTIONS_PER_REQUEST: usize = 50;

pub struct Writer<'a> {
    pub clients: &'a RegionClients,
    pub owner: Owner<'a>,
    pub site: &'a Site,
}

impl Writer<'_> {
    pub async fn call(&self, call: &Call) -> Result<Reply, Failure> {
        match call {
            Call::Allocate(name) => return self.allocate(name).await.map(Reply::Allocated),
            Call::Group(host) => self.group(host).await?,
            Call::Protect(instances) => self.protect(instances).await?,
            Call::SetDesired(desired) => self.set_desired(*desired).await?,
            Call::EnterStandby(instance) => self.enter_standby(instance).await?,
            Call::Swap(instance, swap) => self.swap(instance, swap).await?,
            Call::ExitStandby(instance) => self.exit_standby(instance).await?,
            Call::Terminate(instance) => self.terminate(instance).await?,
            Call::PutOff(instance) => self.put_off(instance).await?,
            Call::LetGo(instance) => self.let_go(instance).await?,
            Call::Ungroup(host) => self.ungroup(host).await?,
            Call::Release(host) => self.release(host).await?,
        }
        Ok(Reply::Done)
    }

    async fn allocate(&self, name: &HostName) -> Result<HostId, Failure> {
        const ACTION: &str = "ec2:AllocateHosts";
        let Site { zone: Some(zone), instance_type: Some(instance_type), .. } = self.site else {
            return Err(Failure::refusal(
                ACTION,
                None,
                Some("the group has no zone or instance type"),
            ));
        };
        let tags = TagSpecification::builder()
            .resource_type(ResourceType::DedicatedHost)
            .set_tags(Some(self.owner.tags(name)));
        let request = (self.clients.writes.ec2.allocate_hosts())
            .client_token(format!("tartfleet-{}-{name}", self.owner.cluster))
            .availability_zone(zone)
            .instance_type(instance_type)
            .quantity(1)
            .tag_specifications(tags.build())
            // An Auto Scaling group cannot name a host in its launches.
            .auto_placement(AutoPlacement::On)
            // Either would have AWS buy a replacement, with the same tags.
            .host_recovery(HostRecovery::Off)
            .host_maintenance(HostMaintenance::Off);
        let answer = request.send().await.map_err(failed(ACTION))?;
        let id = answer.host_ids().first().and_then(|id| id.parse().ok());
        id.ok_or_else(|| Failure::unknown(ACTION, "the answer names no host"))
    }

    async fn release(&self, host: &HostId) -> Result<(), Failure> {
        const ACTION: &str = "ec2:ReleaseHosts";
        let request = self.clients.writes.ec2.release_hosts().host_ids(host.as_str());
        let answer = request.send().await.map_err(failed(ACTION))?;
        if let Some(item) = answer.unsuccessful().first() {
            let (code, message) =
                item.error().map(|error| (error.code(), error.message())).unwrap_or_default();
            return done_if(
                Err::<(), _>(Failure::refusal(ACTION, code, message)),
                Failure::is_not_found,
            );
        }
        confirmed(ACTION, answer.successful().len())
    }

    async fn group(&self, host: &HostId) -> Result<(), Failure> {
        const ACTION: &str = "resource-groups:GroupResources";
        let (group, host) = self.arns(ACTION, host)?;
        let request = self.clients.writes.resource_groups.group_resources();
        let answer =
            request.group(group).resource_arns(host).send().await.map_err(failed(ACTION))?;
        none_failed(ACTION, answer.failed())?;
        confirmed(ACTION, answer.succeeded().len() + answer.pending().len())
    }

    async fn ungroup(&self, host: &HostId) -> Result<(), Failure> {
        const ACTION: &str = "resource-groups:UngroupResources";
        let (group, host) = self.arns(ACTION, host)?;
        let request = self.clients.writes.resource_groups.ungroup_resources();
        let answer =
            request.group(group).resource_arns(host).send().await.map_err(failed(ACTION))?;
        none_failed(ACTION, answer.failed())?;
        confirmed(ACTION, answer.succeeded().len() + answer.pending().len())
    }

    /// The ARNs of the host resource group, and of a host in the same account.
    fn arns(&self, action: &'static str, host: &HostId) -> Result<(&str, String), Failure> {
        let group = self.site.resource_group.as_deref();
        let Some((group, [partition, region, account])) = group.zip(group.and_then(scope)) else {
            return Err(Failure::refusal(
                action,
                None,
                Some("the launch template names no host resource group"),
            ));
        };
        Ok((group, format!("arn:{partition}:ec2:{region}:{account}:dedicated-host/{host}")))
    }

    async fn protect(&self, instances: &[InstanceId]) -> Result<(), Failure> {
        for (done, batch) in instances.chunks(PROTECTIONS_PER_REQUEST).enumerate() {
            let request = (self.clients.writes.auto_scaling.set_instance_protection())
                .auto_scaling_group_name(self.owner.group)
                .set_instance_ids(Some(batch.iter().map(InstanceId::to_string).collect()))
                .protected_from_scale_in(true);
            let answer = request.send().await.map_err(failed("autoscaling:SetInstanceProtection"));
            answer.map_err(|failure| if done > 0 { failure.midway() } else { failure })?;
        }
        Ok(())
    }

    async fn set_desired(&self, desired: u32) -> Result<(), Failure> {
        let request = (self.clients.writes.auto_scaling.set_desired_capacity())
            .auto_scaling_group_name(self.owner.group)
            .desired_capacity(desired.try_into().unwrap_or(i32::MAX));
        request.send().await.map(drop).map_err(failed("autoscaling:SetDesiredCapacity"))
    }

    async fn enter_standby(&self, instance: &InstanceId) -> Result<(), Failure> {
        let request = (self.clients.writes.auto_scaling.enter_standby())
            .auto_scaling_group_name(self.owner.group)
            .instance_ids(instance.as_str())
            .should_decrement_desired_capacity(true);
        let answer = request.send().await.map_err(failed("autoscaling:EnterStandby"));
        // The next survey shows where an instance is that was not in service.
        done_if(answer, |failure| failure.is_invalid_for("is not in InService"))
    }

    async fn swap(&self, instance: &InstanceId, swap: &Swap) -> Result<(), Failure> {
        let request = (self.clients.writes.ec2.create_replace_root_volume_task())
            .client_token(format!("tartfleet-{instance}-{}", swap.began.unix_millis()))
            .instance_id(instance.as_str())
            .image_id(swap.ami.as_str())
            .set_volume_initialization_rate(self.site.initialization_rate.map(i64::from))
            // Without this, the old volume is kept and billed.
            .delete_replaced_root_volume(true);
        request.send().await.map(drop).map_err(failed("ec2:CreateReplaceRootVolumeTask"))
    }

    async fn exit_standby(&self, instance: &InstanceId) -> Result<(), Failure> {
        let request = (self.clients.writes.auto_scaling.exit_standby())
            .auto_scaling_group_name(self.owner.group)
            .instance_ids(instance.as_str());
        let answer = request.send().await.map_err(failed("autoscaling:ExitStandby"));
        done_if(answer, |failure| failure.is_invalid_for("is not in Standby"))
    }

    /// The request has no token and names no group, and a repeat may decrement twice. So the group
    /// is read first.
    async fn terminate(&self, instance: &InstanceId) -> Result<(), Failure> {
        let group = self.clients.reads.group(self.owner.group).await?;
        let mut members = group.iter().flat_map(|group| group.instances());
        let member = members.find(|other| other.instance_id() == Some(instance.as_str()));
        let counts = match member.and_then(instances::lifecycle) {
            None | Some(Lifecycle::Hooked | Lifecycle::Terminating) => return Ok(()),
            Some(Lifecycle::Pending | Lifecycle::InService) => true,
            Some(Lifecycle::SetAside) => false,
        };
        let request = (self.clients.writes.auto_scaling.terminate_instance_in_auto_scaling_group())
            .instance_id(instance.as_str())
            .should_decrement_desired_capacity(counts);
        let answer =
            request.send().await.map_err(failed("autoscaling:TerminateInstanceInAutoScalingGroup"));
        done_if(answer, |failure| failure.is_invalid_for("No managed instance found"))
    }

    async fn put_off(&self, instance: &InstanceId) -> Result<(), Failure> {
        let request = (self.clients.writes.auto_scaling.record_lifecycle_action_heartbeat())
            .auto_scaling_group_name(self.owner.group)
            .lifecycle_hook_name(HOOK)
            .instance_id(instance.as_str());
        request.send().await.map(drop).map_err(failed("autoscaling:RecordLifecycleActionHeartbeat"))
    }

    async fn let_go(&self, instance: &InstanceId) -> Result<(), Failure> {
        let request = (self.clients.writes.auto_scaling.complete_lifecycle_action())
            .auto_scaling_group_name(self.owner.group)
            .lifecycle_hook_name(HOOK)
            .instance_id(instance.as_str())
            .lifecycle_action_result("CONTINUE");
        let answer = request.send().await.map_err(failed("autoscaling:CompleteLifecycleAction"));
        done_if(answer, |failure| failure.is_invalid_for("No active Lifecycle Action found"))
    }
}

/// Treats a failure as a success if it says that there was nothing left to do.
fn done_if<T>(answer: Result<T, Failure>, is_done: fn(&Failure) -> bool) -> Result<(), Failure> {
    answer.map(drop).or_else(|failure| if is_done(&failure) { Ok(()) } else { Err(failure) })
}

fn none_failed(action: &'static str, failed: &[FailedResource]) -> Result<(), Failure> {
    failed.first().map_or(Ok(()), |resource| {
        Err(Failure::refusal(action, resource.error_code(), resource.error_message()))
    })
}

/// A 200 alone proves nothing: the host must be listed as accepted.
fn confirmed(action: &'static str, accepted: usize) -> Result<(), Failure> {
    if accepted > 0 { Ok(()) } else { Err(Failure::unknown(action, "the answer names no host")) }
}
