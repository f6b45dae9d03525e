//! `caffeinate`, `taskpolicy`, `shutdown`, and the time at which the Mac started.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::Call;
use crate::console::say;
use crate::mac::Event;

impl Call {
    /// Keeps the Mac awake until the process ends, or the Mac's folder is removed.
    pub(super) fn caffeinate(&self, pid: i32) -> Result<()> {
        let awake = File::open(self.mac.awake())?;
        awake.lock_shared()?;
        while kill(Pid::from_raw(pid), None).is_ok() && self.mac.awake().exists() {
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Like the real one, it becomes the program, which so keeps its process id.
    pub(super) fn taskpolicy(&self, program: &str, args: &[&str]) -> Result<()> {
        ensure!(!self.as_root, "the stand-in `sudo` runs only other stand-ins");
        let argv = [program].iter().chain(args).map(ToString::to_string).collect();
        self.mac.note(Event::InBackground { argv })?;
        Err(Command::new(program).args(args).exec().into())
    }

    /// It only leaves word for the Mac's `launchd`, and so never ends a process itself.
    pub(super) fn shut_down(&self) -> Result<()> {
        ensure!(self.as_root, "shutdown: NOT super-user");
        self.mac.note(Event::ShutDown { running: self.running()?.len() })?;
        self.change(|host| host.is_going_down |= !host.ignores_shutdown)
    }

    pub(super) fn show_boot_time(&self) -> Result<()> {
        // That file is made with the Mac, and never written.
        let made = Timestamp::try_from(self.mac.awake().metadata()?.modified()?)?;
        let earlier = i64::from(self.host.uptime_days) * 86_400;
        let booted =
            Timestamp::from_second(self.host.booted.unwrap_or(made).as_second() - earlier)?;
        let date = booted.strftime("%a %b %e %T %Y");
        say!("{{ sec = {}, usec = 271828 }} {date}", booted.as_second());
        Ok(())
    }
}
