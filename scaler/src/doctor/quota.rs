//! The region's quota of Dedicated Hosts, which is one for each family of Macs.

use aws_sdk_ec2::types::{AllocationState, Host};
use tartfleet_model::base::Check;

use super::{
    Setup,
    findings::{Seen, failed, passed, unknown, warning},
};
use crate::aws::tag;

/// The code of a type's quota in Service Quotas.
pub fn code(instance_type: &str) -> Option<&'static str> {
    Some(match instance_type {
        "mac2.metal" => "L-5D8DADF5",
        "mac2-m1ultra.metal" => "L-AE4D744C",
        "mac2-m2.metal" => "L-B90B5B66",
        "mac2-m2pro.metal" => "L-14F120D1",
        "mac-m3ultra.metal" => "L-7108A7B5",
        "mac-m4.metal" => "L-2CBA8B92",
        "mac-m4max.metal" => "L-D82CB68A",
        "mac-m4pro.metal" => "L-6919FC30",
        _ => return None,
    })
}

/// `all` has every group of the fleet, and `hosts` every host in the region.
pub fn judge(setup: &Setup, all: &[Setup], quota: Seen<f64>, hosts: Seen<Vec<Host>>) -> Check {
    let (kind, region) = (setup.instance_type(), &setup.settings.ec2.region);
    let (quota, hosts) = match (quota, hosts) {
        (Ok(quota), Ok(hosts)) => (quota as usize, hosts),
        (Err(why), _) | (_, Err(why)) => {
            let family = kind.trim_end_matches(".metal");
            let cure = format!("look up \"Running Dedicated {family} Hosts\" in Service Quotas");
            return unknown(why, cure);
        }
    };
    let shares =
        |setup: &&Setup| setup.instance_type() == kind && setup.settings.ec2.region == *region;
    let sharing = Vec::from_iter(all.iter().filter(shares));
    let wanted: usize = sharing.iter().map(|setup| setup.settings.max_hosts as usize).sum();
    let is_other =
        |host: &&Host| counts(host, kind) && !sharing.iter().any(|setup| belongs_to(host, setup));
    let others = hosts.iter().filter(is_other).count();

    let groups = match sharing.len() {
        1 => String::new(),
        count => format!(" over {count} node groups"),
    };
    let detail =
        format!("the quota of {kind} in {region} is {quota}, and max_hosts is {wanted}{groups}");
    let raise = format!(
        "lower max_hosts, or run `aws service-quotas request-service-quota-increase --region {region} \
         --service-code ec2 --quota-code {} --desired-value {}`",
        code(kind).unwrap_or_default(),
        wanted + others
    );
    if quota < wanted {
        failed(detail, raise)
    } else if quota < wanted + others {
        let cure = format!("release those, such as one that built an AMI, or {raise}");
        warning(format!("{detail}, but other hosts take {others} of it"), cure)
    } else {
        passed(detail)
    }
}

fn counts(host: &Host, instance_type: &str) -> bool {
    use AllocationState::{Released, ReleasedPermanentFailure};
    host.host_properties().and_then(|properties| properties.instance_type()) == Some(instance_type)
        && !matches!(host.state(), Some(Released | ReleasedPermanentFailure))
}

/// A host that AWS bought has no tag, and is known by its instance.
fn belongs_to(host: &Host, setup: &Setup) -> bool {
    let is_member =
        |id| setup.group.instances().iter().any(|instance| instance.instance_id() == id);
    tag(host.tags(), "tartfleet:group") == setup.group.auto_scaling_group_name()
        || host.instances().iter().any(|instance| is_member(instance.instance_id()))
}
