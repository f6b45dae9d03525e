//! One run of a VM, as a folder through which `tart run`, `tart exec` and the guest talk.
//!
//! It lies outside the store, since a VM keeps running and holds its slot even when a clone has
//! replaced its files.

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::Pid;

use super::processes;
use crate::files::{self, PidLock};
use crate::mac::folder::Folder;

#[derive(Debug, Clone)]
pub struct Boot(pub PathBuf);

/// Something that `tart run` is asked to do to its VM.
#[derive(Debug, Clone, Copy)]
pub enum Request {
    Shutdown,
    Crash,
}

impl Boot {
    /// Tells each guest process the folder of its boot.
    pub const VARIABLE: &str = "SIMULATED_BOOT";

    /// Names a boot that has yet to begin.
    pub fn new(mac: &Folder) -> Self {
        Self(mac.boots().join(files::unique_name()))
    }

    pub fn all(mac: &Folder) -> io::Result<Vec<Self>> {
        Ok(files::entries(&mac.boots())?.into_iter().map(Self).collect())
    }

    /// Takes a VM slot, for as long as the lock is held.
    pub fn power_on(&self) -> Result<PidLock> {
        fs::create_dir(&self.0)?;
        PidLock::take(&self.power())?.context("the boot has already begun")
    }

    /// Ends every guest process, and lets no more start.
    pub fn kill_guest(&self) -> Result<()> {
        let cut = self.leash().with_extension("cut");
        let _ = fs::rename(self.leash(), &cut);
        processes::kill_all(self, &cut)
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// The process that runs the VM. That process itself must not ask: see [`PidLock`].
    pub fn tart_run(&self) -> Option<Pid> {
        PidLock::holder(&self.power())
    }

    /// Sets what the guest's `ifconfig` and `route` show.
    pub fn wire(&self, leased: bool, routed: bool) -> io::Result<()> {
        let network = if leased { "192.168.64" } else { "169.254.7" };
        fs::write(self.0.join("inet"), format!("{network}.{}", fastrand::u8(2..255)))?;
        if routed { fs::write(self.0.join("gateway"), "192.168.64.1") } else { Ok(()) }
    }

    /// Lets `tart ip` find the guest's address.
    pub fn lease_address(&self) -> io::Result<()> {
        fs::write(self.0.join("address"), fs::read(self.0.join("inet"))?)
    }

    pub fn address(&self) -> Option<String> {
        fs::read_to_string(self.0.join("address")).ok().filter(|address| !address.is_empty())
    }

    pub fn start_agent(&self) -> io::Result<()> {
        fs::write(self.leash(), "")
    }

    pub fn agent_answers(&self) -> bool {
        self.leash().exists() && self.tart_run().is_some()
    }

    pub fn request(&self, request: Request) -> io::Result<()> {
        fs::write(self.mailbox(request), "")
    }

    pub fn requested(&self, request: Request) -> bool {
        self.mailbox(request).exists()
    }

    /// The file that every guest process holds open. None can start without it.
    pub(super) fn leash(&self) -> PathBuf {
        self.0.join("leash")
    }

    fn power(&self) -> PathBuf {
        self.0.join("power")
    }

    fn mailbox(&self, request: Request) -> PathBuf {
        self.0.join(match request {
            Request::Shutdown => "shutdown",
            Request::Crash => "crash",
        })
    }
}
