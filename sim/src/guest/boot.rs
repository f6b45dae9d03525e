//! One run of a VM, as a folder through which `tart run`, `tart exec` and the guest talk.
//!
//! It lies outside the store, since a VM keeps running and holds its slot even when a clone has
//! replaced its files.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use nix::unistd::Pid;

use super::{network, processes};
use crate::files::{self, PidLock};
use crate::mac::FaultKind;
use crate::mac::folder::Folder;

/// How far behind a guest's clock is after it has booted.
const CLOCK_LAG_SECONDS: u32 = 180;

#[derive(Debug, Clone)]
pub struct Boot(pub PathBuf);

/// Something that `tart run` is asked to do to its VM.
#[derive(Debug, Clone, Copy)]
pub enum Request {
    Shutdown,
    Crash,
    Reboot,
}

impl Boot {
    /// Tells each guest process the folder of its boot.
    pub const VARIABLE: &str = "SIMULATED_BOOT";

    /// Names a boot that has yet to begin.
    pub fn new(mac: &Folder) -> Self {
        Self(mac.boots().join(files::unique_name()))
    }

    /// The boot that this process is a guest of, if any.
    pub fn current() -> Option<Self> {
        std::env::var_os(Self::VARIABLE).map(|folder| Self(folder.into()))
    }

    pub fn mac(&self) -> Result<Folder> {
        Ok(Folder(self.0.ancestors().nth(2).context("the boot is in no Mac")?.into()))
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

    pub(super) fn processes(&self) -> Result<BTreeSet<Pid>> {
        processes::find(self, &self.leash())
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
    pub fn wire(&self, leased: bool, routed: bool) -> Result<()> {
        let network = if leased { "192.168.64" } else { "169.254.7" };
        let mac = self.mac()?;
        let _leasing = files::lock_folder(&mac.boots())?;
        let taken: Vec<_> = Self::all(&mac)?.iter().filter_map(|boot| boot.read("inet")).collect();
        let mut addresses = (2..250).map(|last| format!("{network}.{last}"));
        let address =
            addresses.find(|address| !taken.contains(address)).context("no address is free")?;
        self.write("inet", &address)?;
        if routed {
            self.write("gateway", &network::GATEWAY.to_string())?;
        }
        Ok(())
    }

    /// Starts macOS afresh: the boot gets a new id, and its clock lags.
    pub fn begin_session(&self) -> io::Result<()> {
        let _ = fs::remove_file(self.mailbox(Request::Reboot));
        self.write("clock-offset", &format!("-{CLOCK_LAG_SECONDS}\n"))?;
        self.write("session", &files::unique_name())
    }

    /// Differs after each reboot of the guest.
    pub fn session(&self) -> Option<String> {
        self.read("session")
    }

    /// Makes a fault last for the VM's life, where the guest's programs can see it.
    pub fn afflict(&self, fault: FaultKind) -> io::Result<()> {
        self.write(&fault_file(fault), "")
    }

    pub fn cure(&self, fault: FaultKind) -> io::Result<()> {
        fs::remove_file(self.0.join(fault_file(fault)))
    }

    pub fn suffers(&self, fault: FaultKind) -> bool {
        self.0.join(fault_file(fault)).exists()
    }

    /// A piece of the guest's state. `None` if it has never been written.
    pub(super) fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.join(name)).ok()
    }

    /// Readers see all of `text` or none of it.
    pub(super) fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = self.0.join(files::unique_name());
        fs::write(&draft, text)?;
        fs::rename(draft, self.0.join(name))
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
            Request::Reboot => "reboot",
        })
    }
}

fn fault_file(fault: FaultKind) -> String {
    format!("fault-{}", fault.to_possible_value().as_ref().map_or("", |name| name.get_name()))
}
