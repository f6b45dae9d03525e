//! The text of a first `fleet.yaml`.

use tartfleet_model::base::{HOST_RESERVE, Memory, VMS_PER_NODE};
use tartfleet_model::github::{GitHub, Scope};

/// Leaves some room above the highest peak that was measured in Xcode builds, which is 10.2 GiB.
const XCODE_GIB: u32 = 12;

/// `mac` is all the memory of this machine, if it is one that runs VMs.
pub fn render(github: &GitHub, mac: Option<Memory>) -> String {
    let (memory, room) = suggest_memory(mac);
    let yaml = include_str!("fleet.yaml")
        .replace("{memory}", &memory.to_string())
        .replace("{room}", &room)
        .replace("{url}", &github.url.to_string())
        .replace("{credentials}", &credentials(github));
    let has_groups = !matches!(github.url.scope(), Scope::Repository { .. });
    let lines = yaml.lines().filter(|line| has_groups || !line.contains("runner_group:"));
    lines.collect::<Vec<_>>().join("\n")
}

fn credentials(github: &GitHub) -> String {
    let scope = github.url.scope();
    let mut lines = Vec::new();
    if let Some(app) = &github.app {
        lines.push(format!("app: {{id: {}, key_file: {}}}", app.id, app.key_file));
    } else {
        lines.push(format!("# Grant {}.", scope.permission()));
        lines.push(
            "# `tartfleet why` also needs Actions: read (or repo, for a classic token).".into(),
        );
        lines.push("token_file: github-token".into());
        if !matches!(scope, Scope::Enterprise(_)) {
            lines.push(
                "# app: {id: 123, key_file: app.pem}      # a GitHub App, in place of token_file"
                    .into(),
            );
        }
    }
    lines.push(match &github.ca_file {
        // JSON's quoting is valid YAML, whatever is in the name.
        Some(file) => format!("ca_file: {}", serde_json::Value::from(file.as_str())),
        None => "# ca_file: ca.pem                        # if your GitHub server has a private CA"
            .into(),
    });
    format!("  {}", lines.join("\n  "))
}

/// The memory for each VM, and a sentence on how many such VMs fit.
fn suggest_memory(mac: Option<Memory>) -> (Memory, String) {
    let Some(total) = mac else {
        return (Memory::from_gib(XCODE_GIB), format!("Each Mac keeps {HOST_RESERVE} for itself."));
    };
    let free = (total.saturating_sub(HOST_RESERVE).mib() / 1024).max(1);
    let gib = free.min(XCODE_GIB);
    let room = match free / VMS_PER_NODE {
        _ if gib < XCODE_GIB => format!("This Mac can give one VM no more than {gib}GiB."),
        half if half < gib => format!("This Mac has room for one such VM, or two of {half}GiB."),
        _ => "This Mac has room for two such VMs.".into(),
    };
    (Memory::from_gib(gib), room)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_memory_suits_xcode_as_far_as_the_mac_allows() {
        for (total, want, room) in [
            (8, 4, "no more than 4GiB"),
            (16, 12, "one such VM, or two of 6GiB"),
            (24, 12, "one such VM, or two of 10GiB"),
            (32, 12, "two such VMs"),
        ] {
            let (memory, sentence) = suggest_memory(Some(Memory::from_gib(total)));
            assert!(
                memory == Memory::from_gib(want) && sentence.contains(room),
                "{memory}: {sentence}"
            );
        }
    }
}
