//! The checks on what can spoil a host over time: its macOS, updates, memory and uptime.
//!
//! They only warn. Each names a risk to jobs, and none shows that the next job would fail.

use std::{ops::Range, time::Duration};

use semver::Version;
use tartfleet_model::base::Check;

use super::{host_checks::unknown, passed, warning};
use crate::{
    host::{
        settings::MemoryPressure,
        tools::{As, Error, Tools},
    },
    tart::releases::OLDEST_MACOS,
};

const UPDATES: &str = "/Library/Preferences/com.apple.SoftwareUpdate";
/// Where a configuration profile puts the same settings, which then take precedence.
const MANAGED_UPDATES: &str = "/Library/Managed Preferences/com.apple.SoftwareUpdate";
/// The one setting of automatic updates that lets macOS restart by itself.
const INSTALLS: &str = "AutomaticallyInstallMacOSUpdates";
/// On these releases of macOS, TCP's clock is reported to wrap after 49.7 days, and the network
/// then all but stops.
const WRAPPING: Range<Version> = Version::new(26, 0, 0)..Version::new(26, 4, 0);
const WARN_AFTER_DAYS: u64 = 40;
/// A node asks for a reboot while a check has this cure.
pub const NEEDS_REBOOT: &str = "run `tartfleet reboot NODE`, or update macOS";

/// What macOS's tools said.
pub struct Maintenance {
    updates: Result<Updates, Error>,
    pressure: Result<MemoryPressure, Error>,
    uptime: Result<Duration, Error>,
}

enum Updates {
    Manual,
    Automatic,
    AutomaticByProfile,
}

impl Maintenance {
    pub async fn read(tools: &Tools) -> Self {
        let (updates, pressure, uptime) =
            tokio::join!(read_updates(tools), tools.memory_pressure(), tools.uptime());
        Self { updates, pressure, uptime }
    }

    pub fn checks(self, version: Option<&Version>) -> [Check; 4] {
        [
            macos(version),
            self.updates.map_or_else(|error| unknown("updates", &error), updates),
            self.pressure.map_or_else(|error| unknown("memory", &error), memory),
            self.uptime.map_or_else(|error| unknown("uptime", &error), |up| uptime(up, version)),
        ]
    }
}

async fn read_updates(tools: &Tools) -> Result<Updates, Error> {
    let is_on = async |domain| {
        let value = tools.preference(As::User, domain, INSTALLS).await?;
        Ok::<_, Error>(
            value.map(|value| value.as_boolean().unwrap_or(value.as_signed_integer() > Some(0))),
        )
    };
    // Most Macs have no profile, so a failure to read one counts as there being none.
    Ok(match is_on(MANAGED_UPDATES).await.ok().flatten() {
        Some(true) => Updates::AutomaticByProfile,
        None if is_on(UPDATES).await? == Some(true) => Updates::Automatic,
        _ => Updates::Manual,
    })
}

fn macos(version: Option<&Version>) -> Check {
    match version {
        Some(version) if version.major >= OLDEST_MACOS => {
            passed("macos", format!("macOS {version}"))
        }
        Some(version) => warning(
            "macos",
            format!("macOS {version} cannot run current releases of Tart, or the newest images"),
            &format!("upgrade to macOS {OLDEST_MACOS}"),
        ),
        None => warning(
            "macos",
            "its version is not known",
            "make `sw_vers` work for the user that runs tarter",
        ),
    }
}

fn updates(updates: Updates) -> Check {
    let cure = match updates {
        Updates::Manual => {
            return passed("updates", "macOS is not set to install updates and restart by itself");
        }
        Updates::Automatic => format!("run `sudo defaults write {UPDATES} {INSTALLS} -bool false`"),
        Updates::AutomaticByProfile => {
            format!("turn {INSTALLS} off in the Mac's configuration profile")
        }
    };
    warning(
        "updates",
        "macOS installs its updates by itself, and may restart during a job",
        &format!("{cure}, and drain the node when you update it"),
    )
}

fn memory(pressure: MemoryPressure) -> Check {
    let level = match pressure {
        MemoryPressure::Normal => return passed("memory", "memory pressure is normal"),
        MemoryPressure::Warning => "high",
        MemoryPressure::Critical => "critical",
    };
    warning(
        "memory",
        format!("memory pressure is {level}, so guests may be swapped out and jobs run slowly"),
        "quit other programs on the Mac, or lower tarter's --memory or the pools' `memory`",
    )
}

fn uptime(uptime: Duration, macos: Option<&Version>) -> Check {
    let days = uptime.as_secs() / 86_400;
    let up = format!("the Mac has been up for {days} day{}", if days == 1 { "" } else { "s" });
    if days < WARN_AFTER_DAYS || !macos.is_some_and(|macos| WRAPPING.contains(macos)) {
        return passed("uptime", up);
    }
    warning(
        "uptime",
        format!("{up}, and on macOS 26.0 to 26.3 its network can stall after 49 days"),
        NEEDS_REBOOT,
    )
}
