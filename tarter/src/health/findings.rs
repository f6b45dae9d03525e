//! What booting VMs has shown of the host since it started, and when that calls for a test VM.

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Check, ImageRef, Time, VMS_PER_NODE};

use super::{UNLOCK_KEYCHAIN, failed, passed, pending, warning};

/// A failed start that no image could have caused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostFault {
    Keychain,
    Disk,
    /// macOS counts VMs that are not running.
    LeakedSlots,
}

impl HostFault {
    /// `None` if the error may be the image's, or is that the host really is full.
    pub fn shown_by(error: &str) -> Option<Self> {
        let says = |any: [&str; 2]| any.iter().any(|words| error.contains(words));
        if let Some((_, rest)) = error.split_once("exceeds the system limit") {
            let others =
                rest.split_once("other running VMs:").and_then(|parts| parts.1.split(')').next());
            let running = others.map_or(0, |names| names.split(',').count());
            (running < VMS_PER_NODE as usize).then_some(Self::LeakedSlots)
        } else if says(["VZErrorDomain Code=-9", "encountered a security error"]) {
            Some(Self::Keychain)
        } else {
            says(["No space left on device", "enough space"]).then_some(Self::Disk)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Boot {
    #[default]
    Untested,
    Worked,
    /// A test VM failed with every image, for no reason that is known to be the node's.
    Unexplained(String),
    KeychainLocked(String),
    DiskFull(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    pub boot: Boot,
    pub leaked_slots: bool,
    /// Whether a test VM has been refused too. One refusal may be only a VM that was slow to go.
    #[serde(default)]
    pub is_leak_confirmed: bool,
    pub passed_test: Option<Time>,
}

/// What decides whether a test VM can be booted now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// The images that are ready, by the names that they are cloned from.
    pub images: Vec<ImageRef>,
    pub test_since: Option<Time>,
    /// Slots held by runners and by other people's VMs.
    pub taken: u32,
    /// Whether a runner's VM is on its way up.
    pub starting: bool,
    /// Whether some other check already says that no VM should be started.
    pub has_failed_check: bool,
}

impl Findings {
    pub fn is_quarantined(&self, now: &NodeState) -> bool {
        now.test_since.is_some() && now.test_since != self.passed_test
    }

    /// How many test VMs should be running together now.
    pub fn test_vms_wanted(&self, now: &NodeState) -> u32 {
        let free = VMS_PER_NODE.saturating_sub(now.taken);
        match self.boot {
            _ if now.images.is_empty() || now.starting || now.has_failed_check => 0,
            _ if self.leaked_slots => free,
            Boot::Worked | Boot::Unexplained(_) if !self.is_quarantined(now) => 0,
            _ => free.min(1),
        }
    }

    /// Records that a guest has answered while `running` macOS VMs ran, itself included.
    pub fn booted(&mut self, running: u32) {
        self.boot = Boot::Worked;
        self.leaked_slots &= running < VMS_PER_NODE;
        self.is_leak_confirmed &= self.leaked_slots;
    }

    pub fn test_failed(&mut self, error: String) {
        match HostFault::shown_by(&error) {
            Some(HostFault::LeakedSlots) => {
                self.leaked_slots = true;
                self.is_leak_confirmed = true;
            }
            Some(HostFault::Keychain) => self.boot = Boot::KeychainLocked(error),
            Some(HostFault::Disk) => self.boot = Boot::DiskFull(error),
            None => self.boot = Boot::Unexplained(error),
        }
    }

    pub fn checks(&self, has_image: bool) -> [Check; 2] {
        let could_not = |error| format!("a test VM could not start: {error}");
        let boot = match &self.boot {
            Boot::Untested if has_image => pending("boot", "a test VM has yet to boot"),
            Boot::Untested => pending("boot", "there is no image here yet to boot a test VM from"),
            Boot::Worked => passed("boot", "a VM has booted since the Mac started"),
            Boot::Unexplained(error) => {
                let cure =
                    "if the image boots on other Macs, reboot this one; if not, mend the image";
                warning("boot", could_not(error), cure)
            }
            Boot::KeychainLocked(error) => failed("boot", could_not(error), UNLOCK_KEYCHAIN),
            Boot::DiskFull(error) => {
                failed("boot", could_not(error), "free some space on Tart's disk")
            }
        };
        let slots = match self.leaked_slots {
            false => passed("slots", "macOS has refused no VM"),
            true => failed(
                "slots",
                "macOS refused a VM as over its limit, with fewer than two running",
                "run `tartfleet reboot NODE`, unless another user is running VMs on the Mac",
            ),
        };
        [boot, slots]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_errors_are_surely_the_nodes() {
        let limit = "The number of VMs exceeds the system limit";
        for (error, want) in [
            (limit.into(), Some(HostFault::LeakedSlots)),
            (format!("{limit} (other running VMs: a), so"), Some(HostFault::LeakedSlots)),
            (format!("{limit} (other running VMs: a, b)"), None),
            ("Error Domain=VZErrorDomain Code=-9".into(), Some(HostFault::Keychain)),
            ("VZErrorDomain Code=1 \"The virtual machine failed to start.\"".into(), None),
            ("there isn’t enough space".into(), Some(HostFault::Disk)),
        ] {
            assert_eq!(HostFault::shown_by(&error), want, "{error}");
        }
    }

    #[test]
    fn test_vms_boot_only_when_needed_and_only_in_free_slots() {
        let idle = || NodeState { images: vec!["base".parse().unwrap()], ..NodeState::default() };
        let quarantined = || NodeState { test_since: Some(Time::default()), ..idle() };
        let new = Findings::default();
        let worked = Findings { boot: Boot::Worked, ..Findings::default() };
        let cleared = Findings { passed_test: Some(Time::default()), ..worked.clone() };
        let leaked = Findings { leaked_slots: true, ..worked.clone() };
        for (why, findings, node_state, want) in [
            ("a host that has just started is tested", &new, idle(), 1),
            ("once it has an image", &new, NodeState::default(), 0),
            ("a runner's VM will show as much", &new, NodeState { starting: true, ..idle() }, 0),
            (
                "a known fault is cured first",
                &new,
                NodeState { has_failed_check: true, ..idle() },
                0,
            ),
            ("one boot is enough", &worked, idle(), 0),
            ("except in quarantine", &worked, quarantined(), 1),
            ("where one pass is enough", &cleared, quarantined(), 0),
            ("there is never a third VM", &worked, NodeState { taken: 2, ..quarantined() }, 0),
            ("only a full host disproves a leak", &leaked, idle(), 2),
            ("and a job helps to fill it", &leaked, NodeState { taken: 1, ..idle() }, 1),
        ] {
            assert_eq!(findings.test_vms_wanted(&node_state), want, "{why}");
        }
    }
}
