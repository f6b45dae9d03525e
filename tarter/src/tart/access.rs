//! What a guest may reach of its host and the network around it, as flags of `tart run`.

use std::{net::Ipv4Addr, path::PathBuf};

use anyhow::{Context, ensure};
use tartfleet_model::{Folder, HostPath, RunnerSpec, Softnet};

/// The host's address on a guest's network varies, but lies between these.
const HOST_ADDRESSES: [Ipv4Addr; 2] =
    [Ipv4Addr::new(192, 168, 0, 0), Ipv4Addr::new(192, 168, 255, 255)];
/// EC2's metadata service. The longest prefix wins, and a block wins a tie, so nothing opens it.
const METADATA: &str = "169.254.169.254/32";

/// By default, Tart's usual network and no folders.
#[derive(Debug, Default)]
pub struct Access {
    softnet: Option<Softnet>,
    /// With their links resolved.
    folders: Vec<Folder>,
}

impl Access {
    /// What `spec` asks for, unless a folder turns out to lie outside those that the node `shares`.
    pub fn grant(spec: &RunnerSpec, shares: &[HostPath]) -> anyhow::Result<Self> {
        let shares: Vec<_> = shares.iter().filter_map(|share| resolve(share).ok()).collect();
        let folders = spec.folders.iter().map(|Folder { name, path }| {
            let real = resolve(path)?;
            ensure!(
                shares.iter().any(|share| real.is_within(share)),
                "{path} is {real}, which is outside every --share-folder of this node"
            );
            Ok(Folder { name: name.clone(), path: real })
        });
        Ok(Self { softnet: spec.softnet.clone(), folders: folders.collect::<Result<_, _>>()? })
    }

    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags =
            ["--no-graphics", "--no-audio", "--no-clipboard"].map(String::from).to_vec();
        flags.extend(self.folders.iter().map(|it| format!("--dir={}:{}:ro", it.name, it.path)));
        if let Some(Softnet { allow }) = &self.softnet {
            let host_allowed =
                allow.iter().any(|net| HOST_ADDRESSES.iter().all(|address| net.contains(address)));
            let host = if host_allowed { "" } else { "@host," };
            flags.extend(["--net-softnet".into(), format!("--net-softnet-block={host}{METADATA}")]);
            if !allow.is_empty() {
                let networks: Vec<_> = allow.iter().map(|net| net.trunc().to_string()).collect();
                flags.push(format!("--net-softnet-allow={}", networks.join(",")));
            }
        }
        flags
    }
}

fn resolve(path: &HostPath) -> anyhow::Result<HostPath> {
    let real = PathBuf::from(path.as_str()).canonicalize();
    let real = real.with_context(|| format!("cannot open {path}"))?;
    ensure!(real.is_dir(), "{path} is not a folder");
    // Parsing trims, and what is shared must be the very folder that was checked.
    let parsed: HostPath = real.to_string_lossy().parse()?;
    ensure!(real.as_os_str() == parsed.as_str(), "Tart cannot be given {}", real.display());
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn softnet_blocks_the_host_unless_its_whole_range_is_allowed() {
        for (allow, blocked) in [
            (&[][..], true),
            (&["10.0.0.0/8", "192.168.1.0/24"], true),
            (&["192.168.0.0/16"], false),
            (&["0.0.0.0/0"], false),
        ] {
            let softnet = Softnet { allow: allow.iter().map(|net| net.parse().unwrap()).collect() };
            let flags = Access { softnet: Some(softnet), folders: vec![] }.flags().join(" ");
            assert_eq!(flags.contains("@host"), blocked, "{flags}");
            assert!(flags.contains(METADATA) && flags.contains(&allow.join(",")), "{flags}");
        }
    }
}
