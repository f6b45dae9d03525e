//! What security groups and network ACLs let through, by IPv4.

use aws_sdk_ec2::types::{IpPermission, NetworkAcl, RuleAction};
use ipnet::Ipv4Net;

use super::findings::Allowed;

/// The other end of a connection: any one of these addresses, in all of these security groups.
pub struct Peer<'a> {
    pub addresses: Ipv4Net,
    pub groups: &'a [String],
}

pub fn permits<'a>(
    rules: impl Iterator<Item = &'a IpPermission>,
    port: u16,
    peer: &Peer,
) -> Allowed {
    let has_port =
        |rule: &&IpPermission| match (rule.ip_protocol(), rule.from_port(), rule.to_port()) {
            (Some("-1"), ..) => true,
            (Some("tcp" | "6"), Some(from), Some(to)) => (from..=to).contains(&port.into()),
            _ => false,
        };
    let has_peer = |rule: &IpPermission| {
        let ranges =
            || rule.ip_ranges().iter().filter_map(|range| range.cidr_ip()?.parse::<Ipv4Net>().ok());
        let mut groups =
            rule.user_id_group_pairs().iter().filter_map(|pair| pair.group_id.as_ref());
        if groups.any(|group| peer.groups.contains(group))
            || ranges().any(|network| network.contains(&peer.addresses))
        {
            Allowed::Yes
        } else if !rule.prefix_list_ids().is_empty()
            || ranges().any(|network| peer.addresses.contains(&network))
        {
            Allowed::Maybe
        } else {
            Allowed::No
        }
    };
    rules.filter(has_port).map(has_peer).max().unwrap_or(Allowed::No)
}

/// Whether a subnet's ACL lets everything in and out, as a default one does.
pub fn is_open(acls: &[NetworkAcl], subnet: Option<&str>) -> bool {
    let acl = acls
        .iter()
        .find(|acl| acl.associations().iter().any(|association| association.subnet_id() == subnet));
    [true, false].into_iter().all(|egress| {
        let entries = acl.into_iter().flat_map(NetworkAcl::entries);
        let entries =
            entries.filter(|entry| entry.egress() == Some(egress) && entry.cidr_block().is_some());
        entries.min_by_key(|entry| entry.rule_number()).is_some_and(|first| {
            (first.rule_action(), first.protocol(), first.cidr_block())
                == (Some(&RuleAction::Allow), Some("-1"), Some("0.0.0.0/0"))
        })
    })
}
