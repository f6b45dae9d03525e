//! The doctor's reads, in one region.

use std::{
    error::Error,
    net::{SocketAddr, SocketAddrV4},
    time::Duration,
};

use aws_config::{SdkConfig, timeout::TimeoutConfig};
use aws_sdk_ec2::{
    error::{ProvideErrorMetadata, SdkError},
    types::{Filter, Host, Image, LocationType, Snapshot},
};
use aws_sdk_iam::types::{ContextEntry, ContextKeyTypeEnum, EvaluationResult};
use aws_sdk_kms::types::KeyManagerType;
use tartfleet_model::{base::Region, fleet::NodeGroup};
use tartfleet_proto::DEFAULT_PORT;
use tokio::{net::lookup_host, time::timeout};

use super::{
    Setup, ami,
    findings::Seen,
    key::{AWS_KEY, Defaults, Key},
    network::{Controller, Network},
    permissions::Need,
    quota,
};
use crate::aws::{
    clients::{Clients, RegionClients},
    failure::failed,
    setup,
};

const PATIENCE: Duration = Duration::from_secs(20);

pub struct Look {
    aws: Clients,
    iam: aws_sdk_iam::Client,
    kms: aws_sdk_kms::Client,
    quotas: aws_sdk_servicequotas::Client,
    sts: aws_sdk_sts::Client,
}

impl Look {
    pub fn new(config: &SdkConfig, region: &Region) -> Self {
        let config = (config.to_builder())
            .region(aws_config::Region::new(region.to_string()))
            .timeout_config(TimeoutConfig::builder().operation_timeout(PATIENCE).build())
            .build();
        Self {
            aws: RegionClients::new(&config, region).reads,
            iam: aws_sdk_iam::Client::new(&config),
            kms: aws_sdk_kms::Client::new(&config),
            quotas: aws_sdk_servicequotas::Client::new(&config),
            sts: aws_sdk_sts::Client::new(&config),
        }
    }

    /// The ARN of whoever has these credentials.
    pub async fn caller(&self) -> Seen<String> {
        let answer = self.sts.get_caller_identity().send().await;
        Ok(answer.map_err(why("sts:GetCallerIdentity"))?.arn.unwrap_or_default())
    }

    /// The survey makes the same reads, and so says why there is none.
    pub async fn setup<'a>(&self, settings: &'a NodeGroup) -> Option<Setup<'a>> {
        let group = self.aws.group(settings.ec2.auto_scaling_group.as_str()).await.ok()??;
        let (template, version) = setup::template(&group)?;
        let content = self.aws.version(template, version).await.ok()??.launch_template_data?;
        Some(Setup { settings, group, content })
    }

    /// The answers for each need, of which there are none if its resource is not known.
    pub async fn simulate(&self, caller: &str, needs: &[Need]) -> Seen<Vec<Vec<EvaluationResult>>> {
        let (principal, mut results) = (self.principal(caller).await?, Vec::new());
        for Need { actions, resource, context } in needs {
            let Some(resource) = resource else {
                results.push(Vec::new());
                continue;
            };
            let context = context.iter().map(|(key, value)| {
                let entry = ContextEntry::builder().context_key_type(ContextKeyTypeEnum::String);
                entry.context_key_name(*key).context_key_values(value).build()
            });
            let request = (self.iam.simulate_principal_policy().policy_source_arn(&principal))
                .set_action_names(Some(actions.iter().map(ToString::to_string).collect()))
                .resource_arns(resource)
                .set_context_entries(Some(context.collect()));
            let answers = request.into_paginator().items().send().try_collect().await;
            results.push(answers.map_err(why("iam:SimulatePrincipalPolicy"))?);
        }
        Ok(results)
    }

    /// The simulator wants a role's own ARN, which has a path that a session's leaves out.
    async fn principal(&self, caller: &str) -> Seen<String> {
        let Some((_, session)) = caller.split_once(":assumed-role/") else {
            return Ok(caller.into());
        };
        let name = session.split('/').next().unwrap_or_default();
        let answer =
            self.iam.get_role().role_name(name).send().await.map_err(why("iam:GetRole"))?;
        Ok(answer.role.ok_or("iam:GetRole: the answer names no role")?.arn)
    }

    pub async fn quota(&self, instance_type: &str) -> Seen<f64> {
        let code = quota::code(instance_type)
            .ok_or_else(|| format!("this release does not know the quota for {instance_type}"))?;
        let answer =
            self.quotas.get_service_quota().service_code("ec2").quota_code(code).send().await;
        let quota = answer.map_err(why("servicequotas:GetServiceQuota"))?.quota;
        Ok(quota.and_then(|quota| quota.value).ok_or("Service Quotas gives no figure")?)
    }

    pub async fn hosts(&self) -> Seen<Vec<Host>> {
        self.aws.hosts().await.map_err(|failure| failure.to_string())
    }

    pub async fn zones_with(&self, instance_type: &str) -> Seen<Vec<String>> {
        let request = (self.aws.ec2.describe_instance_type_offerings())
            .location_type(LocationType::AvailabilityZone)
            .filters(filter("instance-type", instance_type));
        let offerings = request.into_paginator().items().send().try_collect().await;
        let offerings = offerings.map_err(why("ec2:DescribeInstanceTypeOfferings"))?;
        Ok(offerings.into_iter().filter_map(|offering| offering.location).collect())
    }

    /// `None` if this account sees no such AMI.
    pub async fn image(&self, id: &str) -> Seen<Option<Image>> {
        if id.starts_with("resolve:") {
            return Err("the launch template takes its AMI from a parameter".into());
        }
        let request = self.aws.ec2.describe_images().filters(filter("image-id", id));
        let images = request.include_deprecated(true).into_paginator().items().send();
        Ok(images.try_collect().await.map_err(why("ec2:DescribeImages"))?.pop())
    }

    pub async fn root_snapshot(&self, image: &Image) -> Seen<Snapshot> {
        const HIDDEN: &str = "the AMI's snapshot cannot be seen";
        let id = ami::root_volume(image).and_then(|volume| volume.snapshot_id()).ok_or(HIDDEN)?;
        let answer = self.aws.ec2.describe_snapshots().snapshot_ids(id).send().await;
        let snapshots = answer.map_err(why("ec2:DescribeSnapshots"))?.snapshots;
        Ok(snapshots.unwrap_or_default().pop().ok_or(HIDDEN)?)
    }

    pub async fn encryption_defaults(&self) -> Seen<Defaults> {
        let switch = self.aws.ec2.get_ebs_encryption_by_default().send().await;
        let switch = switch.map_err(why("ec2:GetEbsEncryptionByDefault"))?;
        let key = self.aws.ec2.get_ebs_default_kms_key_id().send().await;
        let key = key.map_err(why("ec2:GetEbsDefaultKmsKeyId"))?.kms_key_id;
        let key = key.ok_or("EC2 names no default key")?;
        Ok(Defaults { encrypts: switch.ebs_encryption_by_default == Some(true), key })
    }

    pub async fn key(&self, id: &str) -> Seen<Key> {
        if id.ends_with(AWS_KEY) {
            return Ok(Key::ManagedByAws);
        }
        let answer = self.kms.describe_key().key_id(id).send().await;
        let about = match answer.map_err(failed("kms:DescribeKey")) {
            Ok(answer) => Box::new(answer.key_metadata.ok_or("KMS does not describe it")?),
            Err(failure) if failure.is_not_found() => return Ok(Key::Missing),
            Err(failure) => return Err(failure.to_string()),
        };
        if about.key_manager() == Some(&KeyManagerType::Aws) {
            return Ok(Key::ManagedByAws);
        }
        // These two take no alias.
        let arn = about.arn().unwrap_or(id);
        let policy = self.kms.get_key_policy().key_id(arn).policy_name("default").send().await;
        let policy = policy.map_err(why("kms:GetKeyPolicy"))?.policy.unwrap_or_default();
        let grants = self.kms.list_grants().key_id(arn).into_paginator().items().send();
        let grants = grants.try_collect().await.map_err(why("kms:ListGrants"))?;
        Ok(Key::Customers { about, policy, grants })
    }

    pub async fn network(&self, setup: &Setup<'_>) -> Seen<Network> {
        let ec2 = &self.aws.ec2;
        let id = setup.group.vpc_zone_identifier().filter(|id| !id.is_empty() && !id.contains(','));
        let id = id.ok_or("the Auto Scaling group does not name one subnet")?;
        let answer = ec2.describe_subnets().subnet_ids(id).send().await;
        let subnet = answer.map_err(why("ec2:DescribeSubnets"))?.subnets.unwrap_or_default().pop();
        let subnet = subnet.ok_or_else(|| format!("{id} cannot be seen"))?;
        let vpc = || filter("vpc-id", subnet.vpc_id().unwrap_or_default());
        let tables = ec2.describe_route_tables().filters(vpc()).into_paginator().items().send();
        let acls = ec2.describe_network_acls().filters(vpc()).into_paginator().items().send();
        let groups = ec2.describe_security_groups().filters(vpc()).into_paginator().items().send();
        Ok(Network {
            tables: tables.try_collect().await.map_err(why("ec2:DescribeRouteTables"))?,
            acls: acls.try_collect().await.map_err(why("ec2:DescribeNetworkAcls"))?,
            groups: groups.try_collect().await.map_err(why("ec2:DescribeSecurityGroups"))?,
            template: setup.content.clone(),
            subnet,
        })
    }

    pub async fn controller(&self, written: &str, network: &Network) -> Seen<Controller> {
        let address = resolve(written).await?;
        let request = (self.aws.ec2.describe_network_interfaces())
            .filters(filter("vpc-id", network.subnet.vpc_id().unwrap_or_default()))
            .filters(filter("addresses.private-ip-address", &address.ip().to_string()));
        let interfaces = request.into_paginator().items().send().try_collect().await;
        let interface = interfaces.map_err(why("ec2:DescribeNetworkInterfaces"))?.pop();
        Ok(Controller { address, interface })
    }
}

async fn resolve(written: &str) -> Seen<SocketAddrV4> {
    let has_port = written.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let full = if has_port { written.into() } else { format!("{written}:{DEFAULT_PORT}") };
    if let Ok(address) = full.parse() {
        return Ok(address);
    }
    let found = timeout(PATIENCE, lookup_host(full)).await.ok().and_then(Result::ok);
    // A host's own name often leads to loopback there, and elsewhere to its address.
    let found = found.into_iter().flatten().find_map(|address| match address {
        SocketAddr::V4(address) if !address.ip().is_loopback() => Some(address),
        _ => None,
    });
    found.ok_or_else(|| {
        format!("this machine finds no IPv4 address that nodes could use for {written}")
    })
}

fn filter(name: &str, value: &str) -> Filter {
    Filter::builder().name(name).values(value).build()
}

/// Returns a function for `map_err`, which describes this action's error.
fn why<E>(action: &'static str) -> impl Fn(SdkError<E>) -> String
where
    E: ProvideErrorMetadata + Error + 'static,
{
    move |error| failed(action)(error).to_string()
}
