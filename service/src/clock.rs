//! The one place where the time is read.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use nix::time::ClockId;
use parking_lot::Mutex;
use tartfleet_model::base::{
    Time,
    clock::{Clock, ClockStatus},
};

/// The system's clock of uptime. Unlike `Instant`, it keeps counting while the machine sleeps.
#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::CLOCK_MONOTONIC;

static AT_START: LazyLock<Clock> = LazyLock::new(|| Clock::new(system_time(), uptime()));
static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(|| Mutex::new(*AT_START));

fn uptime() -> Duration {
    UPTIME.now().map(Duration::from).unwrap_or_default()
}

/// The time to decide by. It follows a change of the system's time only once a [`witness`] agrees.
pub fn now() -> Time {
    CLOCK.lock().read(uptime())
}

/// As [`now`], but never corrected, for a node to measure durations by.
pub fn steady() -> Time {
    AT_START.read(uptime())
}

/// When the machine booted by [`steady`]. With it, another process can read this one's times.
pub fn boot() -> Time {
    AT_START.boot
}

/// What the machine's clock says at this moment, right or wrong.
pub fn system_time() -> Time {
    SystemTime::now().into()
}

/// Takes in the time by another machine's clock, which has just been heard.
pub fn witness(theirs: Time) {
    CLOCK.lock().witness(theirs, system_time(), uptime());
}

pub fn standing() -> ClockStatus {
    CLOCK.lock().standing
}

/// How often [`now`] has been corrected by more than a few seconds.
pub fn steps() -> u32 {
    CLOCK.lock().steps
}

/// Returns once the number of [`steps`] is no longer `since`.
pub async fn stepped(since: u32) {
    while steps() == since {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
