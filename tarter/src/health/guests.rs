//! What could not be set up in each image's latest guest. Such a guest still runs its job, so
//! without this check only that job's log would tell.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tartfleet_model::base::{Check, ImageRef};
use tartfleet_model::node::NodeStatus;

use super::{passed, warning};

/// The two moments at which a guest is set up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Boot,
    HandOver,
}

#[derive(Default)]
pub struct GuestWarnings(Mutex<BTreeMap<(ImageRef, Stage), Vec<String>>>);

impl GuestWarnings {
    /// Replaces what the image's last guest said at that stage.
    pub fn set(&self, image: &ImageRef, stage: Stage, warnings: Vec<String>) {
        self.0.lock().insert((image.clone(), stage), warnings);
    }

    /// Returns the `guest` check, and forgets the images that `status` no longer mentions.
    pub fn check(&self, status: &NodeStatus) -> Check {
        let is_in_use = |image: &ImageRef| {
            status.vms.iter().any(|vm| vm.spec.image == *image)
                || status
                    .images
                    .iter()
                    .any(|report| report.image == *image || report.pinned.as_ref() == Some(image))
        };
        let mut all = self.0.lock();
        all.retain(|(image, _), warnings| !warnings.is_empty() && is_in_use(image));
        let Some((image, _)) = all.keys().next() else {
            return passed("guest", "no guest has failed to be set up");
        };
        let its = all.iter().filter(|((other, _), _)| other == image).flat_map(|(_, said)| said);
        let detail = format!("in {image}: {}", its.cloned().collect::<Vec<_>>().join("; "));
        let cure =
            "have the image log its user in automatically, and let it run sudo with no password";
        warning("guest", detail, cure)
    }
}
