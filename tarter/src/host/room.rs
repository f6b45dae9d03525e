//! How much room VMs need on Tart's disk, and how many of them the free space allows.
//!
//! A clone takes no room at first, and grows with whatever its guest writes. Tart lets a guest run
//! on when the disk is full, so room for that growth is reserved before a VM is cloned.

use std::path::Path;

use tartfleet_model::base::{Check, CheckState, VMS_PER_NODE};

use super::GB;
use crate::Options;

const CURE: &str =
    "`tart delete` the images that no pool uses, or lower --disk-per-vm-gb or --min-free-disk-gb";

/// One reading of a disk, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

impl Space {
    /// Reads what `df -Pk` prints for one folder.
    pub fn from_df(table: &str) -> Option<Self> {
        // The names at either end of the row may hold spaces, so columns count from the percentage.
        let row = table.lines().nth(1)?.split_whitespace();
        let columns: Vec<_> = row.take_while(|column| !column.ends_with('%')).collect();
        let [.., total, _used, free] = columns.as_slice() else { return None };
        let bytes = |kib: &str| kib.parse::<u64>().ok()?.checked_mul(1024);
        Some(Self { free: bytes(free)?, total: bytes(total)? })
    }

    /// macOS begins to refuse writes a little before nothing is left.
    pub fn is_full(self) -> bool {
        self.free < GB
    }
}

/// The room that is kept free, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Reserve {
    /// The room that macOS itself needs.
    pub minimum: u64,
    /// The room for each VM. It counts in full for the VM's whole life, because a clone's size does
    /// not show how much of it is new.
    per_vm: u64,
}

impl Reserve {
    pub fn new(options: &Options) -> Self {
        Self {
            minimum: options.min_free_disk_gb.saturating_mul(GB),
            per_vm: options.disk_per_vm_gb.saturating_mul(GB),
        }
    }

    /// The free space that this many VMs need together, the minimum included.
    pub fn for_vms(self, vms: u32) -> u64 {
        let vms = vms.min(VMS_PER_NODE);
        self.minimum.saturating_add(self.per_vm.saturating_mul(vms.into()))
    }

    /// The free space below which the node takes no work. VMs that exist may use up their share.
    pub fn least(self, live_vms: u32) -> u64 {
        self.for_vms(if live_vms == 0 { 1 } else { 0 })
    }

    /// How many VMs the free space is enough for. `None` if it is below even the minimum.
    pub fn vms_that_fit(self, space: Space) -> Option<u32> {
        (0..=VMS_PER_NODE).rfind(|&vms| self.for_vms(vms) <= space.free)
    }

    /// Returns the slots to offer. A node with room for no VM fails its `disk` check, but still
    /// offers one slot, because the controller reads zero slots as a node that has never reported.
    pub fn slots(self, space: Option<Space>, live_vms: u32) -> u32 {
        let fit = space.map_or(VMS_PER_NODE, |space| self.vms_that_fit(space).unwrap_or(0));
        fit.max(live_vms).clamp(1, VMS_PER_NODE)
    }

    pub fn check(self, space: Option<Space>, live_vms: u32, tart_home: &Path) -> Check {
        let Some(Space { free, .. }) = space else {
            return Check::new("disk", CheckState::Warning, "`df` has not told the free space")
                .with_cure("make `df` work on Tart's folder for the user that runs tarter");
        };
        let have = format!("{} GB free for {}", free / GB, tart_home.display());
        let (least, all) = (self.least(live_vms), self.for_vms(VMS_PER_NODE));
        let (state, need) = if free < least {
            let who = if live_vms == 0 { "one VM" } else { "macOS" };
            (CheckState::Failed, format!("{who} needs {} GB", least / GB))
        } else if free < all {
            let need = format!("{VMS_PER_NODE} VMs need {} GB", all / GB);
            (CheckState::Warning, format!("{need}, so no VM is started beside another"))
        } else {
            return Check::new("disk", CheckState::Passed, have);
        };
        Check::new("disk", state, format!("{have}, and {need}")).with_cure(CURE)
    }
}

#[cfg(test)]
mod tests {
    use tartfleet_model::base::CheckState::*;

    use super::*;

    #[test]
    fn the_free_space_decides_the_slots_and_the_check() {
        let reserve = Reserve::new(&Options::default());
        for (why, free_gb, live, want) in [
            ("two VMs fit", Some(60), 0, (2, Passed)),
            ("one fits", Some(59), 0, (1, Warning)),
            ("none fits", Some(34), 0, (1, Failed)),
            ("a VM may use its share", Some(10), 1, (1, Warning)),
            ("VMs that exist keep their slots", Some(10), 2, (2, Warning)),
            ("the minimum is for macOS", Some(9), 1, (1, Failed)),
            ("an unknown is no reason to stop", None, 0, (2, Warning)),
        ] {
            let space = free_gb.map(|gb| Space { free: gb * GB, total: 0 });
            let state = reserve.check(space, live, "/".as_ref()).state;
            assert_eq!((reserve.slots(space, live), state), want, "{why}");
        }
    }

    #[test]
    fn df_may_print_names_with_spaces() {
        let table = "Filesystem\n//ci@nas/my share 30 10 20 34% /Volumes/my share\n";
        assert_eq!(Space::from_df(table), Some(Space { free: 20 * 1024, total: 30 * 1024 }));
        assert_eq!(Space::from_df("Filesystem\n20 34%"), None);
    }
}
