//! `set`, `stop` and `delete`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};

use super::args::SetArgs;
use super::failure::{Failure, Outcome};
use super::{POLL, Tart};
use crate::mac::reference::Reference;
use crate::mac::vm::MIB;
use crate::mac::{Event, FaultKind};

impl Tart {
    /// Checks only the image's minimums, never what the host has.
    pub(super) fn set(&self, args: SetArgs) -> Outcome {
        let vm = self.local(&args.name)?;
        let mut config = vm.config()?;
        config.cpu_count = args.cpu.map_or(config.cpu_count, u32::from);
        config.memory_size = args.memory_mib.map_or(config.memory_size, |mib| u64::from(mib) * MIB);
        config.display = args.display.unwrap_or(config.display);
        for (requested, minimum, unit) in [
            (config.cpu_count.into(), 2, "CPU cores"),
            (config.memory_size, 4096 * MIB, "bytes of memory"),
        ] {
            if requested < minimum {
                return Err(Failure::TooSmall { minimum, unit, requested });
            }
        }
        match args.disk_gb {
            Some(new) if new < config.disk_gb => {
                return Err(Failure::DiskShrinks { new, old: config.disk_gb });
            }
            Some(new) => config.disk_gb = new,
            None => {}
        }
        Ok(vm.write_config(&config)?)
    }

    pub(super) fn stop(&self, name: &str, timeout: Duration) -> Outcome {
        let vm = self.local(name)?;
        let hangs = vm.is_running() && self.struck(FaultKind::StopHangs, Some(&vm.config()?))?;
        let pid = vm.tart_run().ok_or_else(|| Failure::NotRunning(name.to_owned()))?;
        let began = Instant::now();
        // A signal fails only if the VM has just ended by itself.
        if !hangs {
            let _ = kill(pid, Signal::SIGINT);
        }
        while vm.tart_run() == Some(pid) {
            if !hangs && began.elapsed() >= timeout {
                // Tart returns without waiting for this to take effect.
                let _ = kill(pid, Signal::SIGKILL);
                break;
            }
            sleep(POLL);
        }
        Ok(())
    }

    pub(super) fn delete(&self, name: &str) -> Outcome {
        let is_image = Reference::is_meant_by(name);
        let missing = || Failure::Missing(name.to_owned());
        let vm = if is_image { self.store.image(&name.parse()?) } else { self.store.vm(name)? };
        if !vm.dir.exists() {
            return Err(missing());
        }
        sleep(self.behaviour.delays.delete);
        match vm.is_running() {
            true if self.behaviour.has_old_quirks() => return Err(missing()),
            true => return Err(Failure::Running(name.to_owned())),
            false => {}
        }
        self.fail_on(FaultKind::DeleteFails, vm.config().ok().as_ref(), Failure::DiskError)?;
        self.store
            .remove(&vm)
            .map_err(|error| if vm.dir.exists() { error.into() } else { missing() })?;
        if is_image {
            let _no_caching = self.store.lock()?;
            self.store.prune_images()?;
        }
        Ok(self.mac.note(Event::Deleted { name: name.to_owned() })?)
    }
}
