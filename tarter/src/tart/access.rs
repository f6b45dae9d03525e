//! What a guest may reach of its host and the network around it, as flags of `tart run`.

use std::{net::Ipv4Addr, path::PathBuf};

use anyhow::{Context, ensure};
use tartfleet_model::base::HostPath;
use tartfleet_model::runner::{Folder, RunnerSpec, Softnet};

use crate::{caches::note::SHARE, isolation::Isolation};

/// The host's address on a guest's network varies, but lies between these.
const HOST_ADDRESSES: [Ipv4Addr; 2] =
    [Ipv4Addr::new(192, 168, 0, 0), Ipv4Addr::new(192, 168, 255, 255)];
/// EC2's metadata service. The longest prefix wins, and a block wins a tie, so nothing opens it.
const METADATA: &str = "169.254.169.254/32";

/// What Softnet would otherwise close: the private ranges, and the one that many VPNs use.
const LAN: &str = "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10";
/// The same addresses as `0.0.0.0/0`, which Softnet also takes as an order to let guests reach
/// each other.
const EVERYWHERE: &str = "0.0.0.0/1,128.0.0.0/1";

#[derive(Debug)]
pub struct Access {
    isolation: Isolation,
    softnet: Option<Softnet>,
    /// The shared folders, with their links resolved.
    folders: Vec<Folder>,
    /// The one folder that the guest may write to.
    cache_share: Option<PathBuf>,
}

impl Access {
    /// The access of a pool with no `softnet` and no `folders`.
    pub fn usual(isolation: Isolation) -> Self {
        Self { isolation, softnet: None, folders: Vec::new(), cache_share: None }
    }

    pub fn with_cache_share(self, cache_share: Option<PathBuf>) -> Self {
        Self { cache_share, ..self }
    }

    /// What `spec` asks for, unless a folder turns out to lie outside those that the node `shares`.
    pub fn grant(
        spec: &RunnerSpec,
        shares: &[HostPath],
        isolation: Isolation,
    ) -> anyhow::Result<Self> {
        let shares: Vec<_> = shares.iter().filter_map(|share| resolve(share).ok()).collect();
        let folders = spec.folders.iter().map(|Folder { name, path }| {
            let real = resolve(path)?;
            ensure!(
                shares.iter().any(|share| real.is_within(share)),
                "{path} is {real}, which is outside every --share-folder of this node"
            );
            Ok(Folder { name: name.clone(), path: real })
        });
        Ok(Self {
            isolation,
            softnet: spec.softnet.clone(),
            folders: folders.collect::<Result<_, _>>()?,
            cache_share: None,
        })
    }

    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags =
            ["--no-graphics", "--no-audio", "--no-clipboard"].map(String::from).to_vec();
        flags.extend(
            self.folders.iter().map(|folder| format!("--dir={}:{}:ro", folder.name, folder.path)),
        );
        flags.extend(
            self.cache_share.iter().map(|path| format!("--dir={SHARE}:{}", path.display())),
        );
        let (host, allow) = match &self.softnet {
            Some(softnet) => {
                let networks = softnet.allow.iter().map(|network| match network.prefix_len() {
                    0 => EVERYWHERE.into(),
                    _ => network.trunc().to_string(),
                });
                (
                    if blocks_host(softnet) { "@host," } else { "" },
                    networks.collect::<Vec<_>>().join(","),
                )
            }
            // The packet filter closes the host and leaves its DNS open, which Softnet cannot do.
            None if self.isolation == Isolation::Isolated => ("", LAN.into()),
            None => return flags,
        };
        flags.extend(["--net-softnet".into(), format!("--net-softnet-block={host}{METADATA}")]);
        flags.extend((!allow.is_empty()).then(|| format!("--net-softnet-allow={allow}")));
        flags
    }
}

/// Whether a pool's guests are kept from all of the host, its DNS server included.
pub fn blocks_host(softnet: &Softnet) -> bool {
    !softnet.allow.iter().any(|net| HOST_ADDRESSES.iter().all(|address| net.contains(address)))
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
            let allow = allow.iter().map(|net| net.parse().unwrap()).collect();
            assert_eq!(blocks_host(&Softnet { allow, dns: vec![] }), blocked);
        }
    }
}
