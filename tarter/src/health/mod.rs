//! Whether this Mac is fit for jobs: the checks that the heartbeat carries and `doctor` prints.
//!
//! - `monitor`: collects the checks for the main loop. `saved` keeps them on disk.
//! - `host_checks`, `maintenance`, `clock`: checks of macOS's settings, updates and time.
//! - `findings`: what booting VMs has shown, and when a test VM is needed.
//! - `tester`, `boot_test`: the task that boots test VMs, and one such test.
//! - `guests`: what could not be set up in each image's guests.
//! - `doctor`, `daemon_checks`: the `doctor` command, and the checks that only it shows.

mod boot_test;
mod clock;
mod daemon_checks;
mod doctor;
mod findings;
mod guests;
mod host_checks;
mod maintenance;
mod monitor;
mod saved;
mod tester;

pub use boot_test::{BootTest, Conditions};
pub use doctor::{choose_image, doctor};
pub use guests::{GuestWarnings, Stage};
pub use host_checks::{HostChecks, check_host};
pub use monitor::Monitor;
use tartfleet_model::base::{Check, CheckState};

fn passed(name: &str, detail: impl Into<String>) -> Check {
    Check::new(name, CheckState::Passed, detail)
}

fn pending(name: &str, detail: impl Into<String>) -> Check {
    Check::new(name, CheckState::Pending, detail)
}

fn warning(name: &str, detail: impl Into<String>, cure: &str) -> Check {
    Check::new(name, CheckState::Warning, detail).with_cure(cure)
}

fn failed(name: &str, detail: impl Into<String>, cure: &str) -> Check {
    Check::new(name, CheckState::Failed, detail).with_cure(cure)
}

const UNLOCK_KEYCHAIN: &str = "turn on automatic login for the user that runs tarter, or run \
    `security unlock-keychain login.keychain` in its session";
