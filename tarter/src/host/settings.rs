//! The settings of macOS that matter to VMs: where each is kept, and how it is read.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use plist::{Dictionary, Value};
use tartfleet_model::base::Time;

use super::tools::{As, Error, Tool, Tools};

/// The preferences of the DHCP server that guests use.
pub const SHARING: &str =
    "/Library/Preferences/SystemConfiguration/com.apple.InternetSharing.default.plist";
pub const DHCP_SERVER: &str = "bootpd";
pub const LEASE_SECONDS: &str = "DHCPLeaseTimeSecs";
/// Holds the id of the boot in which our rules were last seen to be in force, and their summary.
pub const BLOCK_PROOF: &str = "/var/run/tartfleet-block.proof";
/// The launch daemon that loads those rules.
pub const FILTER_DAEMON: &str = "dev.tartfleet.metadata-block";
/// Where an install puts a setuid copy of Softnet. Tart finds that first on its `PATH`.
pub const SOFTNET_FOLDER: &str = "/usr/local/libexec/tartfleet";
pub const SOFTNET_COPY: &str = "/usr/local/libexec/tartfleet/softnet";

/// Says that the packet filter keeps guests from EC2's metadata service.
pub struct FilterProof {
    /// The host's ports that it leaves open besides DNS and DHCP. `None` if it does not close the
    /// host at all, as after an install by an older release.
    pub open_ports: Option<BTreeSet<u16>>,
}

impl FilterProof {
    /// Returns the second line of the proof file.
    pub fn summary(open_ports: &BTreeSet<u16>) -> String {
        open_ports.iter().fold("isolated".into(), |line, port| format!("{line} {port}"))
    }

    fn parse(text: &str, boot_id: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        words.next().filter(|boot| *boot == boot_id)?;
        let is_isolated = words.next() == Some("isolated");
        Some(Self { open_ports: is_isolated.then(|| words.flat_map(str::parse).collect()) })
    }
}

/// How short of memory the kernel finds itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryPressure {
    Normal,
    Warning,
    Critical,
}

impl Tools {
    pub async fn uid(&self) -> Result<u32, Error> {
        self.ask(Tool::Id, &["-u"]).await?.trim().parse().map_err(|_| unreadable(Tool::Id))
    }

    pub async fn user_name(&self) -> Result<String, Error> {
        Ok(self.ask(Tool::Id, &["-un"]).await?.trim().into())
    }

    /// Returns an id that changes with every restart of the host.
    pub async fn boot_id(&self) -> Result<String, Error> {
        Ok(self.ask(Tool::Sysctl, &["-n", "kern.bootsessionuuid"]).await?.trim().into())
    }

    /// `None` unless our rules have been seen to be in force since the host started, and the
    /// daemon that mends them and renews the proof every minute is still loaded.
    pub async fn filter_proof(&self) -> Result<Option<FilterProof>, Error> {
        let (text, boot) = tokio::try_join!(self.read(As::User, BLOCK_PROOF), self.boot_id())?;
        let proof = text.and_then(|text| FilterProof::parse(&text, &boot));
        let daemon = format!("system/{FILTER_DAEMON}");
        let is_kept =
            proof.is_some() && self.ask(Tool::Launchctl, &["print", &daemon]).await.is_ok();
        Ok(proof.filter(|_| is_kept))
    }

    /// Whether it is a program that runs as root, whoever starts it.
    pub async fn is_setuid(&self, path: &str) -> bool {
        self.ask(Tool::Stat, &["-L", "-f", "%u %Mp", path])
            .await
            .is_ok_and(|text| text.trim() == "0 4")
    }

    pub async fn are_same(&self, file: &str, other: &str) -> bool {
        self.ask(Tool::Cmp, &["-s", file, other]).await.is_ok()
    }

    /// How long ago the Mac started.
    pub async fn uptime(&self) -> Result<Duration, Error> {
        Ok(Time::from(SystemTime::now()).since(self.boot_time().await?))
    }

    /// When the Mac started. macOS moves this time whenever its clock is set.
    pub async fn boot_time(&self) -> Result<Time, Error> {
        // As in `{ sec = 1790000000, usec = 271828 } Mon Sep 21 14:13:20 2026`.
        let text = self.ask(Tool::Sysctl, &["-n", "kern.boottime"]).await?;
        let seconds = text.split(['=', ',']).nth(1).and_then(|part| part.trim().parse().ok());
        let booted = Duration::from_secs(seconds.ok_or_else(|| unreadable(Tool::Sysctl))?);
        Ok(Time::default() + booted)
    }

    pub async fn memory_pressure(&self) -> Result<MemoryPressure, Error> {
        match self.ask(Tool::Sysctl, &["-n", "kern.memorystatus_vm_pressure_level"]).await?.trim() {
            "1" => Ok(MemoryPressure::Normal),
            "2" => Ok(MemoryPressure::Warning),
            "4" => Ok(MemoryPressure::Critical),
            _ => Err(unreadable(Tool::Sysctl)),
        }
    }

    pub async fn macos(&self) -> Option<semver::Version> {
        version(&self.ask(Tool::SwVers, &["-productVersion"]).await.ok()?)
    }

    /// Returns the processor's name, as in `Apple M2 Pro`.
    pub async fn processor(&self) -> Option<String> {
        self.ask(Tool::Sysctl, &["-n", "machdep.cpu.brand_string"]).await.ok()
    }

    /// Reads one key of a preferences domain. `None` if it is not set.
    pub async fn preference(
        &self,
        who: As,
        domain: &str,
        key: &str,
    ) -> Result<Option<Value>, Error> {
        let xml = self.run(who, Tool::Defaults, &["export", domain, "-"]).await?;
        let values = plist::from_bytes::<Dictionary>(xml.as_bytes());
        Ok(values.map_err(|_| unreadable(Tool::Defaults))?.remove(key))
    }

    /// How long the Mac idles on mains power before it sleeps. 0 means for ever.
    pub async fn sleep_minutes(&self) -> Result<u32, Error> {
        sleep_on_mains(&self.ask(Tool::Pmset, &["-g", "custom"]).await?)
            .ok_or_else(|| unreadable(Tool::Pmset))
    }
}

/// The length of a lease, if the DHCP server's preferences give one.
pub fn lease_seconds(server: &Value) -> Option<u64> {
    server.as_dictionary()?.get(LEASE_SECONDS)?.as_unsigned_integer()
}

fn unreadable(tool: Tool) -> Error {
    Error { tool, complaint: "its answer cannot be read".into() }
}

/// macOS leaves trailing zeros out, as in `26.1`.
fn version(text: &str) -> Option<semver::Version> {
    let mut parts = text.trim().split('.').map(str::parse);
    let major = parts.next()?.ok()?;
    let mut next = || parts.next().unwrap_or(Ok(0)).ok();
    Some(semver::Version::new(major, next()?, next()?))
}

fn sleep_on_mains(settings: &str) -> Option<u32> {
    let lines = settings.lines().skip_while(|line| !line.starts_with("AC Power"));
    let mut values = lines.filter_map(|line| line.trim().strip_prefix("sleep "));
    values.next()?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_may_be_short() {
        for (text, want) in [("26\n", "26.0.0"), ("26.1", "26.1.0"), ("15.7.2", "15.7.2")] {
            assert_eq!(version(text), want.parse().ok());
        }
        assert_eq!(version("Tahoe"), None);
    }

    #[test]
    fn sleep_is_that_of_the_whole_mac_on_mains_power() {
        let laptop = "Battery Power:\n sleep  1\nAC Power:\n displaysleep  10\n sleep  30 (held)\n";
        assert_eq!(sleep_on_mains(laptop), Some(30));
        assert_eq!(sleep_on_mains(""), None);
    }
}
