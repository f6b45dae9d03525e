//! The checks that only `doctor` shows: whether the daemon is running, is connected, and is in
//! quarantine.

use std::time::Duration;

use tartfleet_model::base::{Check, Time, brief};

use super::{failed, passed, pending};
use crate::link::Connection;

/// The daemon saves its checks this often even if they are unchanged.
pub const SAVE_INTERVAL: Duration = Duration::from_secs(10);
const STALE_AFTER: Duration = Duration::from_secs(30);

pub fn with_controller(connection: &Connection, quarantined: bool) -> Vec<Check> {
    let controller = match connection {
        Ok(()) => passed("controller", "connected"),
        Err(outage) => failed("controller", format!("not connected: {}", outage.why), outage.cure),
    };
    let quarantine = quarantined.then(|| {
        let cure = "see why in `tartfleet status`; it returns by itself once a test VM passes";
        failed("quarantine", "the controller has quarantined this node", cure)
    });
    [controller].into_iter().chain(quarantine).collect()
}

/// The check of a daemon that holds its lock. `saved` is when it last saved its checks, or `None`
/// if they cannot be read.
pub fn of_running_daemon(saved: Option<Time>, now: Time) -> Check {
    let cure = "tarter is frozen, or cannot write to its data folder; see its log, and restart it";
    match saved.map(|saved| now.since(saved).max(saved.since(now))) {
        Some(age) if age <= STALE_AFTER => passed("daemon", "tarter is running"),
        Some(age) => failed("daemon", format!("its checks are stale, by {}", brief(age)), cure),
        None => failed("daemon", "tarter is running, but has saved no checks", cure),
    }
}

/// The check when no daemon runs. That is no fault on a Mac that has never run one.
pub fn of_absent_daemon(has_run: bool) -> Check {
    let detail = "tarter is not running, so this node is not connected to the controller";
    match has_run {
        true => failed("daemon", detail, "see its log, and `tarter install` or `tarter run` it"),
        false => pending("daemon", detail),
    }
}
