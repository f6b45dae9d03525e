//! The settings of macOS that matter to VMs: where each is kept, and how it is read.

use plist::{Dictionary, Value};

use super::tools::{As, Error, Tool, Tools};

/// The preferences of the DHCP server that guests use.
pub const SHARING: &str =
    "/Library/Preferences/SystemConfiguration/com.apple.InternetSharing.default.plist";
pub const DHCP_SERVER: &str = "bootpd";
pub const LEASE_SECONDS: &str = "DHCPLeaseTimeSecs";
/// Holds the id of the boot in which the metadata block was last seen to be in force.
pub const BLOCK_PROOF: &str = "/var/run/tartfleet-block.proof";

impl Tools {
    pub async fn uid(&self) -> Result<u32, Error> {
        self.ask(Tool::Id, &["-u"]).await?.trim().parse().map_err(|_| unreadable(Tool::Id))
    }

    /// Differs after every restart of the host.
    pub async fn boot_id(&self) -> Result<String, Error> {
        Ok(self.ask(Tool::Sysctl, &["-n", "kern.bootsessionuuid"]).await?.trim().into())
    }

    pub async fn macos(&self) -> Option<semver::Version> {
        version(&self.ask(Tool::SwVers, &["-productVersion"]).await.ok()?)
    }

    /// As in `Apple M2 Pro`.
    pub async fn processor(&self) -> Option<String> {
        self.ask(Tool::Sysctl, &["-n", "machdep.cpu.brand_string"]).await.ok()
    }

    /// `None` if it is not set.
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
