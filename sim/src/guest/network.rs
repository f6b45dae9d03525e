//! What a guest can reach, worked out from Softnet's flags and the host's packet filter.
//!
//! No packet is ever sent.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{Boot, packet_filter, tools};
use crate::mac::{FaultKind, Host};

/// The host, as its guests see it.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 168, 64, 1);
pub const GUESTS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 64, 0), 24);
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
const DNS: u16 = 53;

/// What comes of trying to open a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
    Silence,
}

/// The rules of the Softnet that a VM was started with.
#[derive(Serialize, Deserialize)]
pub struct Softnet {
    allow: Vec<Ipv4Net>,
    block: Vec<Ipv4Net>,
}

impl Softnet {
    pub fn new(allow: &[String], block: &[String]) -> Result<Self> {
        let parse = |targets: &[String]| -> Result<_> {
            let networks = targets.iter().map(|target| match target.as_str() {
                "@host" => Ok(GATEWAY.into()),
                other => other.parse().with_context(|| format!("invalid value '{other}'")),
            });
            networks.collect()
        };
        Ok(Self { allow: parse(allow)?, block: parse(block)? })
    }

    pub fn attach(&self, boot: &Boot) -> Result<()> {
        Ok(boot.write("softnet", &serde_json::to_string(self)?)?)
    }

    fn of(boot: &Boot) -> Option<Self> {
        serde_json::from_str(&boot.read("softnet")?).ok()
    }

    /// The longest prefix decides, and a block wins a tie.
    fn lets_through(&self, to: Ipv4Addr) -> bool {
        let longest = |rules: &[Ipv4Net]| {
            rules.iter().filter(|rule| rule.contains(&to)).map(Ipv4Net::prefix_len).max()
        };
        match (longest(&self.allow), longest(&self.block)) {
            (None, None) => is_public(to) || to == GATEWAY,
            (allow, block) => allow > block,
        }
    }

    /// Allowing `0.0.0.0/0` also lets guests talk to each other directly.
    fn opens_the_bridge(&self) -> bool {
        self.allow.iter().any(|rule| rule.prefix_len() == 0)
    }
}

/// Tries a connection from a guest, which gives `source` as its address if that is set.
pub fn connect(from: &Boot, source: Option<Ipv4Addr>, to: Ipv4Addr, port: u16) -> Result<Answer> {
    let mac = from.mac()?;
    let (host, softnet, own) = (mac.behaviour()?.host, Softnet::of(from), address(from));
    if to.is_loopback() || Some(to) == own {
        return Ok(guest_answer(from, port));
    }
    let is_spoofed = source.is_some_and(|ip| Some(ip) != own);
    if let Some(softnet) = &softnet
        && (!softnet.lets_through(to) || is_spoofed && !from.suffers(FaultKind::SpoofingWorks))
    {
        return Ok(Answer::Silence);
    }
    let passes_host = from.suffers(FaultKind::FilterBypassed) || filter_passes(&host, to, port)?;
    if GUESTS.contains(&to) && to != GATEWAY {
        let is_direct = softnet.is_some_and(|softnet| softnet.opens_the_bridge());
        // Whether macOS forwards between guests is not known, so the stand-in does.
        let is_routed = from.read(&format!("route-{to}")).is_some() && passes_host;
        let sibling = Boot::all(&mac)?.into_iter().find(|boot| address(boot) == Some(to));
        let reached = sibling.filter(|_| is_direct || is_routed);
        return Ok(reached.map_or(Answer::Silence, |boot| guest_answer(&boot, port)));
    }
    Ok(match to {
        _ if !passes_host => Answer::Silence,
        METADATA if !host.ec2 => Answer::Silence,
        GATEWAY | Host::LAN_ADDRESS if ![22, DNS].contains(&port) => Answer::Refused,
        _ if to.is_private() && to != GATEWAY && from.suffers(FaultKind::NoLan) => Answer::Silence,
        _ => Answer::Accepted,
    })
}

/// Whether any of a guest's DNS servers can be reached and knows the name. Only those on a
/// private network, and the host, know names that end in `.internal`.
pub fn can_resolve(boot: &Boot, name: &str) -> bool {
    let listed = tools::dns_servers(boot);
    let servers = if listed.is_empty() { vec![GATEWAY] } else { listed };
    let knows = |server: Ipv4Addr| !(name.ends_with(".internal") && is_public(server));
    let answers =
        |server| connect(boot, None, server, DNS).is_ok_and(|answer| answer == Answer::Accepted);
    !boot.suffers(FaultKind::NoDns) && servers.into_iter().any(|ip| knows(ip) && answers(ip))
}

/// The same for this process, which can resolve anything if it is in no guest.
pub fn can_resolve_here(name: &str) -> bool {
    Boot::current().is_none_or(|boot| can_resolve(&boot, name))
}

fn filter_passes(host: &Host, to: Ipv4Addr, port: u16) -> Result<bool> {
    if host.isolated && host.pf_anchors.is_empty() {
        let is_closed = GUESTS.contains(&to) || [Host::LAN_ADDRESS, METADATA].contains(&to);
        return Ok(!is_closed || (to == GATEWAY && port == DNS));
    }
    Ok(host.pf_tokens.is_empty() || packet_filter::passes(host.pf_anchors.values(), to, port)?)
}

fn guest_answer(boot: &Boot, port: u16) -> Answer {
    if tools::listens_on(boot, port) { Answer::Accepted } else { Answer::Refused }
}

fn address(boot: &Boot) -> Option<Ipv4Addr> {
    boot.read("inet")?.parse().ok()
}

fn is_public(address: Ipv4Addr) -> bool {
    let [first, second, ..] = address.octets();
    let is_shared = first == 100 && (64..128).contains(&second);
    !(address.is_private() || address.is_link_local() || is_shared)
}
