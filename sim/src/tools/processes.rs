//! `lsof` and `ps`, which show a made-up Virtualization process beside each `tart run`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Call;
use crate::console::say;
use crate::mac::store::Store;
use crate::mac::vm::Vm;

const VIRTUAL_MACHINE: &str = "/System/Library/Frameworks/Virtualization.framework/Versions/A/\
    XPCServices/com.apple.Virtualization.VirtualMachine.xpc/Contents/MacOS/\
    com.apple.Virtualization.VirtualMachine";
/// Added to the id of a `tart run`, it gives one that no real process has.
const GUEST_PID: i32 = 10_000_000;

impl Call {
    pub(super) fn lsof(&self, file: &Path) -> Result<()> {
        let file = file.canonicalize()?;
        let holds = |vm: &Vm| vm.dir.join("disk.img").canonicalize().is_ok_and(|path| path == file);
        let (pid, _) = self.running()?.into_iter().find(|(_, vm)| holds(vm)).context("")?;
        say!("{pid}\n{}", pid + GUEST_PID);
        Ok(())
    }

    /// Every guest has used 62.5 s of CPU, and touched half of its memory.
    pub(super) fn ps(&self, pids: &str) -> Result<()> {
        let asked = |pid: i32| pids.split(',').any(|listed| listed == pid.to_string());
        let mut lines = Vec::new();
        for (pid, vm) in self.running()? {
            let (guest, kib) = (pid + GUEST_PID, vm.config()?.memory_size / 2048);
            lines.extend(asked(pid).then(|| format!("{pid:5}   0:00.08  21504 tart")));
            lines
                .extend(asked(guest).then(|| format!("{guest}   1:02.50 {kib} {VIRTUAL_MACHINE}")));
        }
        ensure!(!lines.is_empty(), "");
        say!("{}", lines.join("\n"));
        Ok(())
    }

    pub(super) fn list_programs(&self) -> Result<()> {
        say!("/sbin/launchd");
        self.running()?.iter().for_each(|_| say!("tart\n{VIRTUAL_MACHINE}"));
        Ok(())
    }

    pub(super) fn running(&self) -> Result<Vec<(i32, Vm)>> {
        let mut running = Vec::new();
        for store in Store::all(&self.mac)? {
            let with_pid = |vm: Vm| Some((vm.tart_run()?.as_raw(), vm));
            running.extend(store.vms()?.into_iter().filter_map(with_pid));
        }
        Ok(running)
    }
}
