//! A simulated Mac: a folder with a `tart` executable, and a handle to steer and inspect it.
//!
//! All state is in files, so any number of handles and `tart` processes can share one Mac.
//!
//! `behaviour` has what a test can set, and `record` what it can read back. `folder`, `host`, `store`,
//! `vm` and `volume` are the files. `reference` parses image names, and `standalone` is the
//! subcommand. `launchd` is the process that runs the Mac's agents, and reboots it.

mod behaviour;
pub(crate) mod folder;
mod host;
pub(crate) mod launchd;
mod record;
pub(crate) mod reference;
mod standalone;
pub(crate) mod store;
pub(crate) mod vm;
mod volume;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};

pub use self::behaviour::{
    Behaviour, Delays, DiskFormat, Fault, FaultKind, Image, TART_2_34, TART_2_35, TART_2_37,
    TART_2_41,
};
use self::folder::Folder;
pub use self::host::{Host, Keychain, MemoryPressure};
pub use self::record::{Entry, Event, Record, StopCause};
use self::reference::Reference;
pub use self::standalone::Args;
use self::store::Store;
use self::vm::{Config, Vm};
pub use self::volume::Volume;
use crate::guest::{self, Boot, Request};
use crate::{Launcher, tools};

/// A handle on a simulated Mac. Its VMs outlive it, and end when the Mac's folder is removed.
#[derive(Debug, Clone)]
pub struct Mac {
    folder: Folder,
    tart_home: Option<PathBuf>,
}

/// A local VM, as the Mac's disk shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LocalVm {
    pub name: String,
    pub running: bool,
    /// The guest's `$HOME`, which exists from its first boot.
    pub home: PathBuf,
}

impl Mac {
    /// Sets a Mac up in `dir`. One that is already there keeps its VMs, images and record.
    pub fn create(
        dir: impl AsRef<Path>,
        launcher: &Launcher,
        behaviour: Behaviour,
    ) -> Result<Self> {
        let dir = dir.as_ref();
        let create = || {
            let folder = Folder::create(dir, launcher)?;
            folder.write_behaviour(&behaviour)?;
            guest::install(&folder)?;
            anyhow::Ok(Self { folder, tart_home: None })
        };
        create().with_context(|| format!("cannot create a simulated Mac in {}", dir.display()))
    }

    /// A handle that creates VMs, caches images and runs commands under this `TART_HOME`.
    #[must_use]
    pub fn with_tart_home(&self, path: impl Into<PathBuf>) -> Self {
        Self { folder: self.folder.clone(), tart_home: Some(path.into()) }
    }

    /// The path of the `tart` executable.
    pub fn tart(&self) -> PathBuf {
        self.folder.tart()
    }

    /// The user's home folder. It must be the `HOME` of whatever installs a launchd agent.
    pub fn home(&self) -> PathBuf {
        self.folder.system_path("/Users").join(Host::USER)
    }

    /// Lays the host tools out below `root` too, and returns the path at which to put a `tart`
    /// that wraps this Mac's.
    pub fn link_tools(&self, root: &Path) -> Result<PathBuf> {
        Ok(tools::link(&self.folder, root)?)
    }

    /// Whether a `caffeinate` is keeping the Mac from sleeping.
    pub fn is_kept_awake(&self) -> Result<bool> {
        Ok(std::fs::File::open(self.folder.awake())?.try_lock().is_err())
    }

    /// Where the host tools keep what the Mac has at `path`.
    pub fn system_path(&self, path: &str) -> PathBuf {
        self.folder.system_path(path)
    }

    /// A command that runs `tart`, to act as somebody else who uses the Mac.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.tart());
        match &self.tart_home {
            Some(home) => command.env("TART_HOME", home),
            None => command.env_remove("TART_HOME"),
        };
        command
    }

    pub fn behaviour(&self) -> Result<Behaviour> {
        self.folder.behaviour()
    }

    /// Changes the behaviour of every later `tart` call.
    pub fn change(&self, change: impl FnOnce(&mut Behaviour)) -> Result<()> {
        self.folder.change_behaviour(change)
    }

    pub fn inject(&self, fault: impl Into<Fault>) -> Result<()> {
        self.change(|behaviour| behaviour.faults.push(fault.into()))
    }

    /// Makes this machine's `shell`, such as `zsh`, the `sh` of the guests.
    pub fn use_guest_shell(&self, shell: &str) -> Result<()> {
        guest::use_shell(&self.folder, shell)
    }

    /// Everything that has happened so far.
    pub fn record(&self) -> Result<Record> {
        Record::read(&self.folder.record())
    }

    /// The local VMs in every store that this Mac's `tart` has used.
    pub fn vms(&self) -> Result<Vec<LocalVm>> {
        let mut vms = Vec::new();
        for store in Store::all(&self.folder)? {
            vms.extend(store.vms()?.into_iter().map(|vm| LocalVm {
                running: vm.is_running(),
                home: vm.guest_home(),
                name: vm.name,
            }));
        }
        Ok(vms)
    }

    /// Adds a stopped local VM behind `tart`'s back: somebody else's, or a base to clone from.
    pub fn create_vm(&self, name: &str) -> Result<()> {
        let config = Config::new(name, None, &self.behaviour()?.image(name));
        let store = self.store()?;
        store.install(&store.vm(name)?, &config, None)
    }

    /// Puts an image in the cache without a pull, as if it had come with the host.
    pub fn cache_image(&self, reference: &str) -> Result<()> {
        let reference: Reference = reference.parse()?;
        self.store()?.cache(&reference, &self.behaviour()?.resolve(&reference))
    }

    /// Crashes a running VM. As with Tart, its `tart run` exits 0.
    pub fn crash(&self, vm: &str) -> Result<()> {
        Ok(self.boot_of(vm)?.request(Request::Crash)?)
    }

    /// Gives a running VM a fault. With [`FaultKind::AgentSilent`] its agent dies, and each `exec`
    /// that is under way goes silent for good.
    pub fn afflict(&self, vm: &str, fault: FaultKind) -> Result<()> {
        Ok(self.boot_of(vm)?.afflict(fault)?)
    }

    pub fn cure(&self, vm: &str, fault: FaultKind) -> Result<()> {
        Ok(self.boot_of(vm)?.cure(fault)?)
    }

    /// Kills every VM, as a power cut would, and waits until their guests are gone.
    /// The clones stay on disk, and the Mac can be used again.
    pub fn power_off(&self) -> Result<()> {
        let boots = Boot::all(&self.folder)?;
        let deadline = Instant::now() + Duration::from_secs(30);
        while boots.iter().any(Boot::exists) {
            ensure!(Instant::now() < deadline, "a guest outlived the power cut");
            for pid in boots.iter().filter_map(Boot::tart_run) {
                // It may have ended by itself meanwhile.
                let _ = kill(pid, Signal::SIGKILL);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Powers the Mac off and starts it afresh: no slot is leaked, and its launch daemons run.
    pub fn reboot(&self) -> Result<()> {
        self.power_off()?;
        self.change(|mac| {
            mac.leaked_slots = 0;
            mac.host.reboot();
        })?;
        tools::start_daemons(&self.folder)
    }

    fn boot_of(&self, vm: &str) -> Result<Boot> {
        let mut running = Store::all(&self.folder)?.into_iter().filter_map(|s| s.vm(vm).ok());
        let boot = running.find(Vm::is_running).and_then(|vm| vm.boot());
        boot.with_context(|| format!("VM {vm} is not running"))
    }

    fn store(&self) -> Result<Store> {
        Store::open(&self.folder, self.tart_home.as_deref())
    }
}
