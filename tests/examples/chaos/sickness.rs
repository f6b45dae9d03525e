//! What goes wrong with a Mac for a while.

use fastrand::Rng;
use tartfleet_sim::{Mac, mac::FaultKind};

/// These are found out at once.
const QUICK: [FaultKind; 3] = [FaultKind::Crash, FaultKind::NoSudo, FaultKind::KeychainLocked];
/// These take a deadline to find out. The last one strikes the VMs that are running.
const SLOW: [FaultKind; 6] = [
    FaultKind::BootHangs,
    FaultKind::NoLease,
    FaultKind::NoDns,
    FaultKind::RunnerHangs,
    FaultKind::PsFails,
    FaultKind::AgentSilent,
];

pub struct Sickness {
    mac: Mac,
    pub kind: FaultKind,
    vms: Vec<String>,
}

impl Sickness {
    pub fn begin(mac: &Mac, only_quick: bool, random: &mut Rng) -> Self {
        let kinds = if only_quick { QUICK.to_vec() } else { [&QUICK[..], &SLOW].concat() };
        let (kind, mut vms) = (random.choice(kinds).unwrap(), Vec::new());
        if kind == FaultKind::AgentSilent {
            let names = mac.vms().unwrap().into_iter().map(|vm| vm.name);
            vms.extend(names.filter(|vm| mac.afflict(vm, kind).is_ok()));
        } else {
            mac.inject(kind).unwrap();
        }
        Self { mac: mac.clone(), kind, vms }
    }

    pub fn end(self) {
        self.mac.change(|mac| mac.faults.retain(|fault| fault.kind != self.kind)).unwrap();
        for vm in &self.vms {
            // It may have been stopped meanwhile.
            self.mac.cure(vm, self.kind).ok();
        }
    }
}
