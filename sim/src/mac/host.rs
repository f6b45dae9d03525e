//! The state of a simulated Mac's own macOS, which its host tools show and change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use jiff::Timestamp;
use plist::{Dictionary, Value};
use serde::{Deserialize, Serialize};

use super::Volume;

const SHARING: &str =
    "/Library/Preferences/SystemConfiguration/com.apple.InternetSharing.default.plist";

/// By default, a Mac that is ready for work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    pub macos: String,
    pub processor: String,
    /// What `id -u` says, whoever really asks.
    pub uid: u32,
    pub keychain: Keychain,
    /// Idle minutes until it sleeps, or 0 for never.
    pub sleep_minutes: u32,
    /// When it was last restarted. Until then, it started when its folder was made.
    pub booted: Option<Timestamp>,
    /// Makes it seem to have started this much earlier.
    pub uptime_days: u16,
    pub memory_pressure: MemoryPressure,
    /// What `defaults` keeps, by domain.
    pub preferences: BTreeMap<String, Dictionary>,
    pub ec2: bool,
    /// Whether `sudo softnet` works.
    pub softnet: bool,
    /// Whether the packet filter closes the host and the other VM to guests, as if by an install
    /// that came before. Any rules that are really loaded take its place.
    pub isolated: bool,
    /// The programs that `install` has made setuid root, each with its contents.
    pub setuid: BTreeMap<String, String>,
    /// Whether the user has a desktop session, which launchd's agents need.
    pub logged_in: bool,
    /// Whether the user is logged in as the Mac starts.
    pub auto_login: bool,
    /// With FileVault on, the Mac waits for a password as it starts, and nobody is logged in.
    pub file_vault: bool,
    /// Whether `shutdown` says that it works, and then does nothing.
    pub ignores_shutdown: bool,
    /// Set by `shutdown`, until the Mac's `launchd` has restarted it.
    pub is_going_down: bool,
    /// The file of each launchd agent that is loaded at login, by its job.
    pub agents: BTreeMap<String, PathBuf>,
    /// Tools that fail whatever they are asked.
    pub broken_tools: BTreeSet<String>,
    /// How often it has been restarted.
    pub reboots: u32,
    /// The launchd jobs that are loaded, as `DOMAIN/LABEL`.
    pub jobs: BTreeSet<String>,
    /// The packet filter's rules, by anchor.
    pub pf_anchors: BTreeMap<String, String>,
    /// The packet filter is on while anyone holds one of these.
    pub pf_tokens: BTreeSet<u64>,
    /// The APFS volumes that have been added, by name.
    pub volumes: BTreeMap<String, Volume>,
    /// Whether `diskutil` adds a volume without `sudo`.
    pub user_adds_volumes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Keychain {
    Unlocked,
    Locked,
    Missing,
}

/// The numbers are the kernel's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryPressure {
    Normal = 1,
    Warning = 2,
    Critical = 4,
}

impl Host {
    /// The host's own address on its LAN.
    pub const LAN_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 10);

    /// The name of the user who runs the VMs.
    pub const USER: &str = "ci";

    /// As it comes out of the box: it sleeps, its DHCP leases last a day, and it isolates nothing.
    pub fn unprepared() -> Self {
        let (sleep_minutes, preferences) = (1, BTreeMap::new());
        Self {
            sleep_minutes,
            preferences,
            softnet: false,
            isolated: false,
            user_adds_volumes: false,
            ..Self::default()
        }
    }

    pub(crate) fn boot_id(&self) -> String {
        format!("{:08X}-5D1C-4B7E-9A30-6F2E8C41D7B5", self.reboots)
    }

    pub(crate) fn macos_major(&self) -> u32 {
        self.macos.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(u32::MAX)
    }

    /// Forgets all that does not outlast a restart.
    pub(crate) fn reboot(&mut self) {
        self.reboots = self.reboots.wrapping_add(1);
        self.uptime_days = 0;
        self.booted = Some(Timestamp::now());
        self.is_going_down = false;
        self.logged_in = self.auto_login && !self.file_vault;
        self.agents.retain(|_, file| file.is_file());
        self.jobs = self.agents.keys().filter(|_| self.logged_in).cloned().collect();
        self.pf_anchors.clear();
        self.pf_tokens.clear();
    }
}

impl Default for Host {
    fn default() -> Self {
        let only = |key: &str, value: Value| Dictionary::from_iter([(key, value)]);
        let sharing = only("bootpd", only("DHCPLeaseTimeSecs", 600.into()).into());
        Self {
            macos: "26.1".into(),
            processor: "Apple M2 Pro".into(),
            uid: 501,
            keychain: Keychain::Unlocked,
            sleep_minutes: 0,
            booted: None,
            uptime_days: 0,
            memory_pressure: MemoryPressure::Normal,
            preferences: [(SHARING.into(), sharing)].into(),
            ec2: false,
            softnet: true,
            isolated: true,
            setuid: BTreeMap::new(),
            logged_in: true,
            auto_login: true,
            file_vault: false,
            ignores_shutdown: false,
            is_going_down: false,
            agents: BTreeMap::new(),
            broken_tools: BTreeSet::new(),
            reboots: 0,
            jobs: BTreeSet::new(),
            pf_anchors: BTreeMap::new(),
            pf_tokens: BTreeSet::new(),
            volumes: BTreeMap::new(),
            user_adds_volumes: true,
        }
    }
}
