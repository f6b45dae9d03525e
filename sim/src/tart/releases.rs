//! The faults that come with a release of Tart, or with the host's version of macOS.

use nix::sys::signal::{Signal, kill};

use super::Tart;
use super::failure::{Failure, Outcome};
use crate::mac::vm::{Config, Vm};
use crate::mac::{DiskFormat, FaultKind};

const TAHOE: u32 = 26;
/// Tart counts it as a mistake in the arguments, and so goes on to explain them.
const NO_ASIF: &str = "Disk format 'asif' is not supported on this system.\n\
    Usage: tart <subcommand>\n  See 'tart --help' for more information.";

impl Tart {
    /// These releases need a Swift library that came with macOS 26.
    pub(super) fn check_launch(&self) -> Outcome {
        match self.behaviour.is_release(35..=37) && self.behaviour.host.macos_major() < TAHOE {
            true => Err(Failure::LibraryMissing),
            false => Ok(()),
        }
    }

    /// Tart cannot even read the configuration of an image that is too new for the host.
    pub(super) fn check_hardware_model(&self, config: &Config) -> Outcome {
        match self.behaviour.host.macos_major() < config.oldest_host {
            true => Err(Failure::HostTooOld),
            false => Ok(()),
        }
    }

    pub(super) fn check_disk_format(&self, config: &Config) -> Outcome {
        match config.disk_format == DiskFormat::Asif && self.behaviour.host.macos_major() < TAHOE {
            true => Err(Failure::Usage(NO_ASIF.into())),
            false => Ok(()),
        }
    }

    /// For `list` and `get`, these releases read each configuration, and ask `diskutil` for the
    /// size of an ASIF disk. It cannot open one that is in use.
    pub(super) fn check_disk_size(&self, vm: &Vm, config: &Config) -> Outcome {
        if !self.behaviour.is_release(36..=38) {
            return Ok(());
        }
        self.check_hardware_model(config)?;
        match config.disk_format == DiskFormat::Asif && vm.is_running() {
            true => Err(Failure::DiskInUse(vm.dir.join("disk.img"))),
            false => Ok(()),
        }
    }

    pub(super) fn crash_on_second_exec(&self, name: &str) -> Outcome {
        let kind = FaultKind::SecondExecCrashes;
        if !self.behaviour.is_release(0..=38) {
            return Ok(());
        }
        let vm = self.local(name)?;
        let mark = vm.dir.join(".connected");
        if let Some(run) = vm.tart_run()
            && self.behaviour.due(kind, Some(&vm.config()?)).is_some()
            && std::fs::File::create_new(mark).is_err()
            && self.struck(kind, Some(&vm.config()?))?
        {
            // It may have ended by itself meanwhile.
            let _ = kill(run, Signal::SIGKILL);
            return Err(Failure::TransportLost);
        }
        Ok(())
    }
}
