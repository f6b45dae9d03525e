//! Dedicated Hosts as the planner sees them, and the tags that make one ours.

use std::{collections::BTreeMap, time::SystemTime};

use aws_sdk_ec2::types::{AllocationState, Host, Tag};
use aws_sdk_resourcegroups::types::ListGroupResourcesItem;
use tartfleet_capacity::{Condition, Membership, SeenHost};
use tartfleet_model::base::{ClusterId, HostId, HostName};

use super::{failure::Failure, last_part, setup::Site, tag, time};

const CLUSTER_TAG: &str = "tartfleet:cluster";
const GROUP_TAG: &str = "tartfleet:group";
const HOST_TAG: &str = "tartfleet:host";

/// Whom a host is bought for.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub cluster: &'a ClusterId,
    /// The name of the Auto Scaling group.
    pub group: &'a str,
}

impl Owner<'_> {
    pub fn tags(self, name: &HostName) -> Vec<Tag> {
        let (cluster, name) = (self.cluster.as_str(), name.as_str());
        [(CLUSTER_TAG, cluster), (GROUP_TAG, self.group), (HOST_TAG, name), ("Name", name)]
            .map(|(key, value)| Tag::builder().key(key).value(value).build())
            .into()
    }

    fn owns(self, host: &Host) -> bool {
        let cluster = tag(host.tags(), CLUSTER_TAG).and_then(|tag| tag.parse().ok());
        cluster.as_ref() == Some(self.cluster) && tag(host.tags(), GROUP_TAG) == Some(self.group)
    }
}

pub fn seen(
    hosts: &[Host],
    members: &[ListGroupResourcesItem],
    owner: Owner,
    site: &Site,
    mut firmware: BTreeMap<String, Vec<String>>,
) -> Result<Vec<SeenHost>, Failure> {
    let members: BTreeMap<_, _> = members.iter().filter_map(membership).collect();
    let mut seen = Vec::new();
    for host in hosts {
        let Some(id) = host.host_id().and_then(|id| id.parse::<HostId>().ok()) else {
            if owner.owns(host) {
                return Err(Failure::unknown(
                    "ec2:DescribeHosts",
                    "one of our hosts has no valid id",
                ));
            }
            continue;
        };
        let tagged = tag(host.tags(), HOST_TAG).and_then(|tag| tag.parse().ok());
        seen.push(SeenHost {
            // A host of unknown age is taken to be new, so that it is not drained in vain.
            allocated: host
                .allocation_time()
                .and_then(time)
                .unwrap_or_else(|| SystemTime::now().into()),
            condition: condition(host),
            name: owner.owns(host).then(|| tagged.unwrap_or_else(|| HostName::from(&id))),
            membership: members.get(id.as_str()).copied().unwrap_or(Membership::Outside),
            instances: host
                .instances()
                .iter()
                .filter_map(|instance| instance.instance_id()?.parse().ok())
                .collect(),
            is_misfit: is_misfit(host, site),
            boots: firmware.remove(id.as_str()).unwrap_or_default(),
            id,
        });
    }
    Ok(seen)
}

fn is_misfit(host: &Host, site: &Site) -> bool {
    let its_type = host.host_properties().and_then(|properties| properties.instance_type());
    let is_other_type = its_type.zip(site.instance_type.as_deref()).is_some_and(|(a, b)| a != b);
    let zone = host.availability_zone().filter(|_| !site.zones.is_empty());
    is_other_type || zone.is_some_and(|zone| site.zones.iter().all(|known| known != zone))
}

fn membership(item: &ListGroupResourcesItem) -> Option<(&str, Membership)> {
    let changing = item.status().is_some_and(|status| status.name().is_some());
    let id = last_part(item.identifier()?.resource_arn()?);
    Some((id, if changing { Membership::Changing } else { Membership::Member }))
}

fn condition(host: &Host) -> Condition {
    use AllocationState::{
        Available, PermanentFailure, Released, ReleasedPermanentFailure, UnderAssessment,
    };
    match host.state() {
        Some(Available) => Condition::Available,
        Some(UnderAssessment | PermanentFailure) => Condition::Faulty,
        Some(Released | ReleasedPermanentFailure) => {
            Condition::Released(host.release_time().and_then(time))
        }
        _ => Condition::Pending,
    }
}
