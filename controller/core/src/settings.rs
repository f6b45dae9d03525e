//! What a controller's process tells the cluster when it begins to lead.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::clock::ClockStatus;

#[derive(Clone, Debug)]
pub struct Settings {
    pub heartbeat_interval: Duration,
    /// How long a node may be silent before its runners are replaced.
    pub lost_after: Duration,
    /// How long a rebooted Mac has to come back, and then to pass its checks.
    pub reboot_timeout: Duration,
    /// A node that asks for a reboot waits while this many Macs are out of service. `None` means a
    /// tenth of the fleet.
    pub auto_reboots: Option<u32>,
    pub history_bytes: usize,
    pub ledger_bytes: usize,
    /// The keys of members that run inside the controller's own process. They end with the process,
    /// so they are not stored. They can read the CA's key, so revoking them would protect nothing.
    pub inner_keys: BTreeSet<String>,
    /// `None` while the cluster has only its first CA.
    pub ca: Option<Ca>,
    /// Whether the clock is known to be right as the term begins.
    pub clock: ClockStatus,
}

/// The newest CA of a cluster whose first has been rotated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ca {
    pub generation: u32,
    pub fingerprint: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            heartbeat_interval: Duration::from_secs(15),
            lost_after: Duration::from_mins(3),
            reboot_timeout: Duration::from_mins(20),
            auto_reboots: None,
            history_bytes: 32 << 20,
            ledger_bytes: 48 << 20,
            inner_keys: BTreeSet::new(),
            ca: None,
            clock: ClockStatus::Confirmed,
        }
    }
}
