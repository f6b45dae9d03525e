//! The things that `install` changes. Each can be read and written whole, which gives the undo.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Context;
use plist::Value;
use serde::{Deserialize, Serialize};
use tartfleet_model::base::ByteSize;

use super::{
    launchd::{Job, Service, filter_plist},
    xml,
};
use crate::host::{
    settings::{DHCP_SERVER, LEASE_SECONDS, SHARING, SOFTNET_COPY, SOFTNET_FOLDER, lease_seconds},
    tools::{As, Tool, Tools},
};
use crate::{caches::volume::Volume, reboot::privilege};

const LEASE: u64 = 600;
/// The two values of the copy of Softnet.
const CURRENT: &str = "current";
const OUTDATED: &str = "outdated";
const LOCAL_NETWORK: &str = "com.apple.network.local-network";
const PRIVATE_NETWORKS: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];

/// The settings are in the order in which they are installed, so that tarter starts on a prepared
/// host.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Leases,
    Sleep,
    LocalEthernet,
    LocalWifi,
    Softnet,
    #[serde(rename = "metadata_block")]
    PacketFilter,
    CacheVolume,
    Reboots,
    Agent,
    UpAgent,
}

/// The Mac that is being changed.
pub struct Target {
    pub tools: Tools,
    pub uid: u32,
    pub user: String,
    /// The Softnet that the user has installed, if any.
    pub softnet: Option<String>,
    pub tart_home: PathBuf,
    pub cache_quota: Option<ByteSize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// A preference or a job as XML, a rule of `sudo`, the minutes until sleep,
    /// or whether the copy of Softnet or
    /// the cache volume is current. `None` means not set.
    pub value: Option<String>,
    /// Whether launchd has it, if it is a job.
    pub loaded: bool,
}

enum Place {
    Preference { domain: &'static str, key: &'static str },
    Pmset,
    SoftnetCopy,
    Volume,
    Sudoers,
    Launchd(Job),
}

impl Setting {
    pub fn is_agent(self) -> bool {
        matches!(self, Self::Agent | Self::UpAgent)
    }

    pub fn subject(self) -> &'static str {
        match self {
            Self::Leases => "Guests' DHCP leases",
            Self::Sleep => "Sleep",
            Self::LocalEthernet => "Local Network access by Ethernet",
            Self::LocalWifi => "Local Network access by Wi-Fi",
            Self::Softnet => "Softnet",
            Self::PacketFilter => "The packet filter",
            Self::CacheVolume => "The cache volume",
            Self::Reboots => "Reboots",
            Self::Agent => "tarter's launchd agent",
            Self::UpAgent => "The launchd agent of `tartfleet up`",
        }
    }

    pub fn aim(self) -> &'static str {
        match self {
            Self::Leases => "last 10 minutes, so that addresses do not run out",
            Self::Sleep => "never, on mains power",
            Self::LocalEthernet | Self::LocalWifi => {
                "every program may reach private addresses unasked, from the next reboot"
            }
            Self::Softnet => {
                "a setuid copy in /usr/local/libexec/tartfleet stops guests forging addresses"
            }
            Self::PacketFilter => {
                "keeps every VM on this Mac, other programs' too, from other VMs, from the Mac's \
                 ports but for DNS and DHCP, and from EC2's metadata service"
            }
            Self::CacheVolume => {
                "an APFS volume with a quota, tartfleet-caches, which takes no room until a pool has a cache"
            }
            Self::Reboots => {
                "/etc/sudoers.d/tartfleet lets this user run `shutdown -r now`, and nothing else, with no password"
            }
            Self::Agent | Self::UpAgent => {
                "starts now and at every login; running VMs are left alone"
            }
        }
    }

    /// Returns the state that `install` wants, given the state `now`. Other values in a preference
    /// are kept.
    pub fn wanted(
        self,
        now: &State,
        user: &str,
        agent_plist: &str,
        open_ports: &BTreeSet<u16>,
    ) -> anyhow::Result<State> {
        let preference =
            || now.value.as_ref().and_then(|value| Value::from_reader_xml(value.as_bytes()).ok());
        let value = match self {
            Self::Leases => {
                if preference()
                    .and_then(|plist| lease_seconds(&plist))
                    .is_some_and(|seconds| seconds <= LEASE)
                {
                    return Ok(now.clone());
                }
                let mut server = preference().and_then(Value::into_dictionary).unwrap_or_default();
                server.insert(LEASE_SECONDS.into(), LEASE.into());
                fragment(&server.into())?
            }
            Self::Sleep => "0".into(),
            Self::LocalEthernet | Self::LocalWifi => {
                let mut allowed = preference().and_then(Value::into_array).unwrap_or_default();
                for network in PRIVATE_NETWORKS.map(Value::from) {
                    if !allowed.contains(&network) {
                        allowed.push(network);
                    }
                }
                fragment(&allowed.into())?
            }
            Self::Softnet | Self::CacheVolume => CURRENT.into(),
            Self::PacketFilter => filter_plist(open_ports)?,
            Self::Reboots => privilege::rule(user)?,
            Self::Agent | Self::UpAgent => agent_plist.into(),
        };
        Ok(State { value: Some(value), loaded: self == Self::PacketFilter || self.is_agent() })
    }

    pub async fn read(self, Target { tools, uid, softnet, .. }: &Target) -> anyhow::Result<State> {
        let value = match self.place(*uid)? {
            Place::Preference { domain, key } => {
                tools.preference(As::Root, domain, key).await?.as_ref().map(fragment).transpose()?
            }
            Place::Pmset => Some(tools.sleep_minutes().await?.to_string()),
            Place::SoftnetCopy => match softnet {
                _ if !tools.is_setuid(SOFTNET_COPY).await => None,
                Some(path) if !tools.are_same(path, SOFTNET_COPY).await => Some(OUTDATED.into()),
                _ => Some(CURRENT.into()),
            },
            Place::Volume => Volume::exists(tools).await.then(|| CURRENT.into()),
            Place::Sudoers => tools.read(As::Root, privilege::FILE).await?,
            Place::Launchd(job) => return job.read(tools).await,
        };
        Ok(State { value, loaded: false })
    }

    pub async fn write(
        self,
        Target { tools, uid, softnet, tart_home, cache_quota, .. }: &Target,
        state: &State,
    ) -> anyhow::Result<()> {
        let sudo = async |tool, args: &[&str]| tools.run(As::Root, tool, args).await.map(drop);
        match (self.place(*uid)?, state.value.as_deref()) {
            (Place::Preference { domain, key }, Some(value)) => {
                sudo(Tool::Defaults, &["write", domain, key, value]).await?;
                if domain == SHARING {
                    // `defaults` can leave a file to root alone, and the `dhcp` check reads this one.
                    sudo(Tool::Chmod, &["644", SHARING]).await?;
                }
            }
            (Place::Preference { domain, key }, None) => {
                sudo(Tool::Defaults, &["delete", domain, key]).await?
            }
            (Place::Pmset, minutes) => {
                sudo(Tool::Pmset, &["-c", "sleep", minutes.unwrap_or("0")]).await?
            }
            // We install a copy, because a Homebrew upgrade would lose the setuid bit. It goes in a
            // folder of root's, so that no user can swap the program.
            (Place::SoftnetCopy, Some(_)) => {
                let softnet = softnet.as_deref().context("it is not installed")?;
                sudo(Tool::Install, &["-d", "-m", "755", SOFTNET_FOLDER]).await?;
                sudo(Tool::Install, &["-o", "root", "-m", "4755", softnet, SOFTNET_COPY]).await?;
            }
            (Place::SoftnetCopy, None) => sudo(Tool::Rm, &["-f", SOFTNET_COPY]).await?,
            (Place::Volume, Some(_)) => {
                Volume::make(tools, As::Root, tart_home, *cache_quota).await?;
            }
            (Place::Volume, None) => Volume::delete(tools).await?,
            (Place::Sudoers, text) => privilege::write(tools, text).await?,
            (Place::Launchd(job), _) => job.write(tools, state).await?,
        }
        Ok(())
    }

    fn place(self, uid: u32) -> anyhow::Result<Place> {
        let local = |key| Place::Preference { domain: LOCAL_NETWORK, key };
        Ok(match self {
            Self::Leases => Place::Preference { domain: SHARING, key: DHCP_SERVER },
            Self::Sleep => Place::Pmset,
            Self::LocalEthernet => local("AllowedEthernetLocalNetworkAddresses"),
            Self::LocalWifi => local("AllowedWiFiLocalNetworkAddresses"),
            Self::Softnet => Place::SoftnetCopy,
            Self::CacheVolume => Place::Volume,
            Self::PacketFilter => Place::Launchd(Job::filter()),
            Self::Reboots => Place::Sudoers,
            Self::Agent => Place::Launchd(Job::agent(Service::Tarter, uid)?),
            Self::UpAgent => Place::Launchd(Job::agent(Service::Up, uid)?),
        })
    }
}

/// A value as `defaults write` takes it with its types intact: XML with no document around it.
fn fragment(value: &Value) -> anyhow::Result<String> {
    let document = xml(value)?;
    let inner = document.split_once("<plist version=\"1.0\">").map_or(&*document, |parts| parts.1);
    Ok(inner.trim_end().trim_end_matches("</plist>").trim().into())
}
