//! Finds and ends the processes of one guest.
//!
//! Parents, groups and sessions say nothing once a process has detached. What it cannot help
//! keeping is what it inherited: an open descriptor on its boot's leash, and its environment.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Boot;

/// The descriptor that holds the leash: one that `sh` can name and scripts seldom do.
pub const LEASH_DESCRIPTOR: u8 = 7;

pub fn kill_all(boot: &Boot, leash: &Path) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    // A process can fork and exit during one scan, so one empty scan proves nothing.
    let mut empty_scans = 0;
    while empty_scans < 2 {
        ensure!(Instant::now() < deadline, "guest processes will not die");
        let guests = find(boot, leash)?;
        // Freeze all first: in a power cut no shell gets to see its child die.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            for &pid in &guests {
                let _ = kill(pid, signal);
            }
        }
        empty_scans = if guests.is_empty() { empty_scans + 1 } else { 0 };
    }
    Ok(())
}

#[cfg(target_os = "linux")]
pub fn find(boot: &Boot, leash: &Path) -> Result<BTreeSet<Pid>> {
    use std::fs;
    use std::os::unix::ffi::OsStrExt;

    let mark = [Boot::VARIABLE.as_bytes(), b"=", boot.0.as_os_str().as_bytes()].concat();
    let is_guest = |pid: &i32| {
        // By folder, as the kernel adds to the name of a file that has been deleted.
        let open = fs::read_link(format!("/proc/{pid}/fd/{LEASH_DESCRIPTOR}"));
        let is_leash = |file: &Path| {
            file.parent() == leash.parent()
                && file.file_name().is_some_and(|name| name.as_bytes().starts_with(b"leash"))
        };
        open.is_ok_and(|file| is_leash(&file))
            || fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|variables| variables.split(|&b| b == 0).any(|entry| entry == mark))
    };
    let pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter(is_guest).map(Pid::from_raw).collect())
}

/// macOS hides the environment of its own programs, which leaves the leash.
#[cfg(not(target_os = "linux"))]
pub fn find(_: &Boot, leash: &Path) -> Result<BTreeSet<Pid>> {
    let listing = std::process::Command::new("/usr/sbin/lsof")
        .args(["-t", "-a", "-d", &LEASH_DESCRIPTOR.to_string(), "--"])
        .arg(leash)
        .output()?;
    let pids = String::from_utf8_lossy(&listing.stdout);
    Ok(pids.lines().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect())
}
