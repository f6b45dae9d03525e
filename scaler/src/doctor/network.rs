//! A node's way to the controllers and to the internet, as far as its VPC's settings show.

use std::net::SocketAddrV4;

use aws_sdk_ec2::types::{
    NetworkAcl, NetworkInterface, Route, RouteState, RouteTable, SecurityGroup, Subnet,
};
use ipnet::Ipv4Net;
use tartfleet_model::base::Check;

use super::{
    findings::{Allowed, Seen, failed, passed, unknown, warning},
    firewall::{self, Peer},
};
use crate::aws::setup::Content;

pub const CHECK_BY_HAND: &str =
    "try it from a Linux instance with the nodes' subnet and security group";
const HTTPS: u16 = 443;

/// The nodes' subnet and template, with all the tables, ACLs and security groups of their VPC.
pub struct Network {
    pub subnet: Subnet,
    pub template: Content,
    pub tables: Vec<RouteTable>,
    pub acls: Vec<NetworkAcl>,
    pub groups: Vec<SecurityGroup>,
}

pub struct Controller {
    pub address: SocketAddrV4,
    /// `None` if nothing in the nodes' VPC has that address.
    pub interface: Option<NetworkInterface>,
}

/// `written` is the controller's address as nodes are given it.
pub fn judge_route(network: &Network, written: &str, controller: Seen<Controller>) -> Check {
    const CORRECT: &str = "give the stack the controllers' private addresses as Controllers";
    let Controller { address, interface } = match controller {
        Ok(controller) => controller,
        Err(why) => return unknown(why, "run this on a host in the nodes' VPC"),
    };
    let (ip, port, subnet) = (*address.ip(), address.port(), network.subnet_id());
    if ip.is_loopback() || ip.is_unspecified() {
        return failed(format!("at {written}, a node would reach only itself"), CORRECT);
    }
    let route = network.route_to(ip.into());
    // An internet gateway carries no private address.
    let Some(route) = route.filter(|route| !(ip.is_private() && is_internet_gateway(route))) else {
        return failed(
            format!("{subnet} has no route to {written}"),
            format!("add one, or {CORRECT}"),
        );
    };
    if let Some(fault) = network.fault_in(route) {
        return fault;
    }
    let groups = interface.iter().flat_map(NetworkInterface::groups);
    let groups = Vec::from_iter(groups.filter_map(|identifier| identifier.group_id.clone()));
    let out = network.lets_out(port, &Peer { addresses: ip.into(), groups: &groups });
    if out == Allowed::No {
        let cure = format!("give them an outbound rule for TCP port {port}");
        return failed(format!("the nodes' security groups let nothing out to {written}"), cure);
    }
    if route.gateway_id() != Some("local") {
        let why = format!("the way to {written} leads to {}, and AWS shows no more", target(route));
        return unknown(why, CHECK_BY_HAND);
    }
    let Some(interface) = interface else {
        return failed(format!("nothing in the nodes' VPC has the address {ip}"), CORRECT);
    };
    // A load balancer may have no security group, and then leaves it to its targets.
    let into =
        if groups.is_empty() { Allowed::Maybe } else { network.lets_nodes_in(&groups, port) };
    let is_open = interface.subnet_id() == Some(subnet)
        || [Some(subnet), interface.subnet_id()]
            .iter()
            .all(|port| firewall::is_open(&network.acls, *port));
    match into.min(out) {
        Allowed::No => failed(
            format!("no rule of {} admits the nodes to {written}", groups.join(" or ")),
            format!(
                "give the stack one of the controller's security groups as ControllerSecurityGroup, \
                 and {port} as ControllerPort"
            ),
        ),
        Allowed::Yes if is_open => {
            passed(format!("routes and security groups let nodes reach {written}"))
        }
        Allowed::Yes => {
            unknown(format!("a network ACL may stop nodes from reaching {written}"), CHECK_BY_HAND)
        }
        Allowed::Maybe => unknown(
            format!("the security groups may not let every node reach {written}"),
            CHECK_BY_HAND,
        ),
    }
}

pub fn judge_internet(network: &Seen<Network>) -> Check {
    const NEEDED: &str =
        "unless they use a proxy, nodes need it for GitHub, their images and their log";
    let network = match network {
        Ok(network) => network,
        Err(why) => return unknown(why, CHECK_BY_HAND),
    };
    let (anywhere, subnet) = (Ipv4Net::default(), network.subnet_id());
    let Some(route) = network.route_to(anywhere) else {
        return warning(
            format!("{subnet} has no route to the internet"),
            format!("add one; {NEEDED}"),
        );
    };
    if let Some(fault) = network.fault_in(route) {
        return fault;
    }
    let (way, peer) = (target(route), Peer { addresses: anywhere, groups: &[] });
    if network.lets_out(HTTPS, &peer) != Allowed::Yes {
        let detail = "the nodes' security groups do not let HTTPS out to every address";
        warning(detail, format!("allow it; {NEEDED}"))
    } else if !firewall::is_open(&network.acls, Some(subnet)) {
        unknown(format!("{subnet} has a network ACL with rules of its own"), CHECK_BY_HAND)
    } else if is_internet_gateway(route) || route.nat_gateway_id().is_some() {
        passed(format!("{subnet} has a route to it through {way}"))
    } else {
        unknown(format!("the way out leads to {way}, and AWS shows no more"), CHECK_BY_HAND)
    }
}

impl Network {
    fn subnet_id(&self) -> &str {
        self.subnet.subnet_id().unwrap_or_default()
    }

    /// The most specific route, in the subnet's own table or else in the VPC's main one.
    fn route_to(&self, addresses: Ipv4Net) -> Option<&Route> {
        let is_own = |table: &&RouteTable| {
            table
                .associations()
                .iter()
                .any(|association| association.subnet_id() == Some(self.subnet_id()))
        };
        let is_main = |table: &&RouteTable| {
            table.associations().iter().any(|association| association.main() == Some(true))
        };
        let table = self.tables.iter().find(is_own).or_else(|| self.tables.iter().find(is_main))?;
        let fitting = table.routes().iter().filter_map(|route| {
            let range: Ipv4Net = route.destination_cidr_block()?.parse().ok()?;
            range.contains(&addresses).then_some((range.prefix_len(), route))
        });
        fitting.max_by_key(|(length, _)| *length).map(|(_, route)| route)
    }

    fn fault_in(&self, route: &Route) -> Option<Check> {
        let (subnet, way) = (self.subnet_id(), target(route));
        if route.state() == Some(&RouteState::Blackhole) {
            let detail = format!("a route of {subnet} leads to {way}, which is gone");
            return Some(failed(detail, "replace that route"));
        }
        let asked = self.template.network_interfaces().first();
        let asked = asked.and_then(|interface| interface.associate_public_ip_address());
        let is_public = asked.or(self.subnet.map_public_ip_on_launch()) == Some(true);
        (is_internet_gateway(route) && !is_public).then(|| {
            failed(
                format!("{subnet} leads to {way}, but gives nodes no public address"),
                "have the subnet assign public addresses, or use one with a NAT gateway",
            )
        })
    }

    /// A template that names none gives its instances the VPC's default one.
    fn node_groups(&self) -> Vec<String> {
        let interfaces =
            self.template.network_interfaces().iter().flat_map(|interface| interface.groups());
        let named =
            Vec::from_iter(self.template.security_group_ids().iter().chain(interfaces).cloned());
        let default = self.groups.iter().filter(|group| group.group_name() == Some("default"));
        if named.is_empty() {
            default.filter_map(|group| group.group_id.clone()).collect()
        } else {
            named
        }
    }

    fn groups<'a>(&'a self, ids: &'a [String]) -> impl Iterator<Item = &'a SecurityGroup> {
        self.groups
            .iter()
            .filter(|group| group.group_id.as_ref().is_some_and(|id| ids.contains(id)))
    }

    fn lets_out(&self, port: u16, peer: &Peer) -> Allowed {
        let own = self.node_groups();
        firewall::permits(
            self.groups(&own).flat_map(SecurityGroup::ip_permissions_egress),
            port,
            peer,
        )
    }

    fn lets_nodes_in(&self, groups: &[String], port: u16) -> Allowed {
        let addresses =
            self.subnet.cidr_block().and_then(|cidr| cidr.parse().ok()).unwrap_or_default();
        let rules = self.groups(groups).flat_map(SecurityGroup::ip_permissions);
        firewall::permits(rules, port, &Peer { addresses, groups: &self.node_groups() })
    }
}

fn is_internet_gateway(route: &Route) -> bool {
    route.gateway_id().is_some_and(|id| id.starts_with("igw-"))
}

fn target(route: &Route) -> &str {
    let targets = [
        route.gateway_id(),
        route.nat_gateway_id(),
        route.transit_gateway_id(),
        route.vpc_peering_connection_id(),
        route.network_interface_id(),
    ];
    targets.into_iter().flatten().next().unwrap_or("another network")
}
