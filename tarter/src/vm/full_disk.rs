//! Names a full disk in a runner's outcome. The job itself sees only I/O errors that point nowhere.

use tartfleet_model::runner::Outcome;

use super::Vm;

const FULL_DISK: &str = "the host's disk was full while this VM ran, so its guest's writes may have \
    failed; free some space, or raise --disk-per-vm-gb";

impl Vm {
    pub(super) async fn name_full_disk(&self, mut outcome: Outcome) -> Outcome {
        // An outcome that is in the checkpoint already was settled before a restart.
        let (Some(since), None) = (self.checkpoint.handed_over, &self.checkpoint.outcome) else {
            return outcome;
        };
        self.shared.disk.measure(&self.shared.tart).await;
        if self.shared.disk.was_full_since(since) {
            outcome.detail = match outcome.detail.as_str() {
                "" => FULL_DISK.into(),
                detail => format!("{FULL_DISK}; {detail}"),
            };
        }
        outcome
    }
}
