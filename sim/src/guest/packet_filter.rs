//! Applies rules of macOS's packet filter to a TCP connection that a guest opens.
//!
//! It reads only `quick` rules with the clauses below, and refuses any other.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;

use super::network::{GATEWAY, GUESTS};
use crate::mac::Host;

/// The guests' interface. It is not the first, as Softnet's need not be.
const BRIDGE: &str = "bridge101";

/// `anchors` are in the order in which the filter consults them.
pub fn passes<'a>(
    anchors: impl Iterator<Item = &'a String>,
    to: Ipv4Addr,
    port: u16,
) -> Result<bool> {
    for rule in anchors.flat_map(|rules| rules.lines()).filter(|rule| !rule.trim().is_empty()) {
        if applies(rule, to, port).with_context(|| format!("cannot read the rule `{rule}`"))? {
            return Ok(rule.starts_with("pass"));
        }
    }
    Ok(true)
}

fn applies(rule: &str, to: Ipv4Addr, port: u16) -> Result<bool> {
    ensure!(rule.contains(" quick "), "it is not quick");
    let (mut words, mut applies) = (rule.split_whitespace(), true);
    while let Some(word) = words.next() {
        applies &= match word {
            "pass" | "block" | "drop" | "quick" | "in" | "inet" | "keep" | "state" => true,
            "out" | "inet6" => false,
            "on" => list(&mut words)?.contains(&BRIDGE),
            "proto" => list(&mut words)?.contains(&"tcp"),
            "port" => list(&mut words)?.contains(&port.to_string().as_str()),
            "from" => list(&mut words)? == ["any"],
            "to" => list(&mut words)?.into_iter().any(|target| covers(target, to)),
            other => bail!("`{other}` is not known"),
        };
    }
    Ok(applies)
}

/// One word, or those between braces.
fn list<'a>(words: &mut impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>> {
    Ok(match words.next().context("it ends too soon")? {
        "{" => words.take_while(|word| *word != "}").collect(),
        word => vec![word],
    })
}

fn covers(target: &str, to: Ipv4Addr) -> bool {
    match target.strip_prefix('(').and_then(|name| name.strip_prefix(BRIDGE)) {
        Some(")") => to == GATEWAY,
        Some(":network)") => GUESTS.contains(&to),
        // `self` is fixed as the rules load, which may be before the bridge exists.
        _ if target == "self" => to == Host::LAN_ADDRESS,
        _ => {
            target == "any"
                || target.parse() == Ok(to)
                || target.parse().is_ok_and(|network: Ipv4Net| network.contains(&to))
        }
    }
}
