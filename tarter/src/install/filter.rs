//! The packet filter's rules, which keep guests from the host, each other and EC2's metadata service.

use std::{collections::BTreeSet, ops::RangeInclusive};

use crate::host::{
    settings::{BLOCK_PROOF, FilterProof},
    tools::{As, Tool, Tools},
};

pub const RUN_FOLDER: &str = "/var/run/";
/// The stock rules consult the anchors under `com.apple` in order of name, so no file is edited.
/// With two anchors, the metadata block stays in force even if the other rules fail to load.
const ANCHORS: [&str; 2] = ["com.apple/000.tartfleet", "com.apple/001.tartfleet-guests"];
const TOKEN: &str = "/var/run/tartfleet-block.token";
/// macOS makes a bridge for each network of VMs when it is first used, and counts them from 100.
const BRIDGES: RangeInclusive<u8> = 100..=109;

/// The script is in the command itself, so that root runs no file that a user could change.
pub fn command(open_ports: &BTreeSet<u16>) -> Vec<String> {
    let [proof, token] = [BLOCK_PROOF, TOKEN].map(|path| path.trim_start_matches(RUN_FOLDER));
    let [metadata_anchor, guest_anchor] = ANCHORS;
    let script = ["/bin/sh", "-c", include_str!("filter.sh"), "filter"];
    let (rules, summary) = (guest_rules(open_ports), FilterProof::summary(open_ports));
    let arguments = [metadata_anchor, guest_anchor, proof, token, &rules, &summary];
    script.into_iter().chain(arguments).map(Into::into).collect()
}

/// A name in parentheses follows the interface's addresses, even if it does not exist yet. On
/// macOS that does not work for `self`, which is therefore fixed each time that the rules load.
fn guest_rules(open_ports: &BTreeSet<u16>) -> String {
    let ports: String = open_ports.iter().map(|port| format!(" {port}")).collect();
    let guests: String = BRIDGES.map(|number| format!(" (bridge{number}:network)")).collect();
    let rules = BRIDGES.map(|number| {
        let bridge = format!("bridge{number}");
        let from_guests = format!("in quick on {bridge} inet");
        // The first rule lets the replies in when the host itself connects to a guest.
        format!(
            "pass out quick on {bridge} inet from ({bridge}) to any keep state\n\
             pass {from_guests} proto udp from any to {{ 255.255.255.255 ({bridge}) }} port 67\n\
             pass {from_guests} proto {{ tcp udp }} from any to ({bridge}) port {{ 53{ports} }}\n\
             block drop {from_guests} from any to {{ self 224.0.0.0/4 255.255.255.255{guests} }}\n"
        )
    });
    rules.collect()
}

/// Undoes what `filter.sh` did. The packet filter stays on if anyone else wants it.
pub async fn lift(tools: &Tools) -> anyhow::Result<()> {
    tools.run(As::Root, Tool::Rm, &["-f", BLOCK_PROOF]).await?;
    let [metadata_anchor, guest_anchor] = ANCHORS;
    tools.run(As::Root, Tool::Pfctl, &["-a", metadata_anchor, "-F", "rules"]).await?;
    // An install by an older release did not make this one.
    tools.run(As::Root, Tool::Pfctl, &["-a", guest_anchor, "-F", "rules"]).await.ok();
    if let Some(token) = tools.read(As::Root, TOKEN).await? {
        // This fails if the filter has been turned off since, which does no harm.
        tools.run(As::Root, Tool::Pfctl, &["-X", token.trim()]).await.ok();
    }
    Ok(tools.run(As::Root, Tool::Rm, &["-f", TOKEN]).await.map(drop)?)
}
