//! Whether this Mac keeps a guest from the other VM and from the host, and how many VMs may run.
//!
//! Isolation takes two things. Softnet stops a guest from forging addresses, and the packet filter
//! closes the host and the other guests to it.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tartfleet_model::base::{Check, CheckState, RunnerName, VMS_PER_NODE};
use tokio::sync::watch;

use crate::{
    Options,
    host::{
        settings::{FilterProof, SOFTNET_COPY},
        tools::{Tool, Tools},
    },
    publish,
    tart::Tart,
};

pub const SET_UP: &str = "on a Mac that runs `tartfleet up`, start that with --isolate; on any other, run `tarter install`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Isolated,
    /// It is not isolated, so it runs one VM at a time.
    OneVm,
    /// It is not isolated, and its operator lets it run two VMs all the same.
    Waived,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SoftnetState {
    #[default]
    Missing,
    /// It is installed, but cannot become root.
    Unprivileged,
    /// Our setuid copy works, but is not the Softnet that is installed now.
    Outdated,
    Ready,
}

/// Which of the two parts of isolation the host has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    pub softnet: SoftnetState,
    /// The ports that the packet filter leaves open besides DNS and DHCP. `None` if its rules for
    /// guests are not known to be in force.
    pub open_ports: Option<BTreeSet<u16>>,
}

impl Protection {
    pub async fn find(tools: &Tools, tart: &Tart) -> Self {
        let (softnet, proof) = tokio::join!(find_softnet(tools, tart), tools.filter_proof());
        let open_ports = proof.ok().flatten().and_then(|proof: FilterProof| proof.open_ports);
        Self { softnet, open_ports }
    }

    pub fn has_softnet(&self) -> bool {
        matches!(self.softnet, SoftnetState::Ready | SoftnetState::Outdated)
    }

    pub fn isolation(&self, options: &Options) -> Isolation {
        match self.has_softnet() && self.open_ports.is_some() {
            true => Isolation::Isolated,
            false if options.allow_unisolated_vms => Isolation::Waived,
            false => Isolation::OneVm,
        }
    }

    pub fn check(&self, options: &Options) -> Check {
        let check = |state, detail: String| Check::new("isolation", state, detail);
        let warning = |detail: String| check(CheckState::Warning, detail).with_cure(SET_UP);
        let lack = match self.softnet {
            SoftnetState::Missing => "Softnet is not installed",
            SoftnetState::Unprivileged => "Softnet cannot run as root",
            _ => "the packet filter does not close the host to guests",
        };
        let open = self.open_ports.clone().unwrap_or_default();
        let closed = options.allow_host_ports.iter().find(|port| !open.contains(port));
        match (self.isolation(options), closed) {
            (Isolation::Waived, _) => check(
                CheckState::Passed,
                format!("jobs are not isolated, which --allow-unisolated-vms accepts: {lack}"),
            ),
            (Isolation::OneVm, _) => {
                let detail = format!("jobs are not isolated, so one VM runs at a time: {lack}");
                let install = match self.softnet {
                    SoftnetState::Missing => "run `brew install openai/tools/softnet`; then ",
                    _ => "",
                };
                warning(detail).with_cure(format!("{install}{SET_UP}"))
            }
            (Isolation::Isolated, Some(port)) => warning(format!(
                "--allow-host-port asks for {port}, which is still closed to guests"
            )),
            (Isolation::Isolated, None) if self.softnet == SoftnetState::Outdated => {
                warning("Softnet has changed, and VMs still use the copy of the old one".into())
            }
            (Isolation::Isolated, None) => {
                let more: String = open.iter().map(|port| format!(", port {port}")).collect();
                let detail =
                    format!("guests reach no other VM, and of the host only DNS, DHCP{more}");
                check(CheckState::Passed, detail)
            }
        }
    }
}

/// Corrects the `isolation` check while [`Tracker::withholds_a_slot`].
pub fn correct_isolation_check(check: &mut Check) {
    if check.name == "isolation" {
        let detail =
            "a VM from before this Mac was isolated is still running, so it has no neighbour";
        *check = Check::new("isolation", CheckState::Warning, detail)
            .with_cure("wait: the second slot returns when that VM's job ends");
    }
}

/// Softnet needs root: as a setuid program, or from `sudo` with no password.
async fn find_softnet(tools: &Tools, tart: &Tart) -> SoftnetState {
    let installed = tart.helper("softnet").map(|path| path.to_string_lossy().into_owned());
    if tools.is_setuid(SOFTNET_COPY).await {
        return match installed {
            Some(path) if !tools.are_same(&path, SOFTNET_COPY).await => SoftnetState::Outdated,
            _ => SoftnetState::Ready,
        };
    }
    let Some(path) = installed else { return SoftnetState::Missing };
    // Softnet asks sudo in the same way. `sudo -l` would also say yes where a password is needed.
    // With -k, one that was typed a moment ago does not count, as a VM would not have it.
    let by_sudo = async || tools.ask(Tool::Sudo, &["-n", "-k", &path, "--help"]).await.is_ok();
    match tools.is_setuid(&path).await || by_sudo().await {
        true => SoftnetState::Ready,
        false => SoftnetState::Unprivileged,
    }
}

/// The Mac's present isolation, and the VMs that were started without it.
#[derive(Default)]
pub struct Tracker {
    /// `None` until the host has been examined.
    present: watch::Sender<Option<Isolation>>,
    unisolated: Mutex<BTreeSet<RunnerName>>,
}

impl Tracker {
    pub fn set(&self, isolation: Isolation) {
        publish(&self.present, Some(isolation));
    }

    /// Waits until it is known and differs from `earlier`, and returns it.
    pub async fn other_than(&self, earlier: Option<Isolation>) -> Isolation {
        let mut present = self.present.subscribe();
        let found = present.wait_for(|now| now.is_some() && *now != earlier).await;
        found.ok().and_then(|now| *now).unwrap_or(Isolation::OneVm)
    }

    /// Records how a VM was started. `None` is for one that may predate isolation.
    pub fn add(&self, vm: &RunnerName, isolation: Option<Isolation>) {
        if isolation != Some(Isolation::Isolated) {
            self.unisolated.lock().insert(vm.clone());
        }
    }

    /// Forgets the VMs that have gone.
    pub fn retain(&self, live: &BTreeSet<RunnerName>) {
        self.unisolated.lock().retain(|vm| live.contains(vm));
    }

    /// Whether the Mac is isolated, and yet runs one VM because that one is not.
    pub fn withholds_a_slot(&self, options: &Options) -> bool {
        let is_isolated = *self.present.borrow() == Some(Isolation::Isolated);
        is_isolated && self.slots(options) < VMS_PER_NODE
    }

    /// A VM that was started without Softnet can forge packets for as long as it runs, so it gets
    /// no neighbour even once the Mac is isolated.
    pub fn slots(&self, options: &Options) -> u32 {
        let is_safe =
            *self.present.borrow() != Some(Isolation::OneVm) && self.unisolated.lock().is_empty();
        if is_safe || options.allow_unisolated_vms { VMS_PER_NODE } else { 1 }
    }
}
