//! Passes on what a change to rollouts or images means for the nodes and the event log.
//!
//! `Images` collects that until it is taken. So a flow either uses `update_images`, or calls
//! `pass_on_image_changes` after any method that edits a rollout, a pull slot or a look-up.

use crate::{
    cluster::{Cluster, seen},
    state::{
        images::{ImageChanges, Images},
        seen::Seen,
    },
};

impl Cluster {
    pub(super) fn update_images<T>(&mut self, update: impl FnOnce(&mut Images, Seen) -> T) -> T {
        let result = update(&mut self.images, seen!(self));
        self.pass_on_image_changes();
        result
    }

    pub(super) fn pass_on_image_changes(&mut self) {
        let ImageChanges { touches_all, touched, events } = self.images.take_changes();
        if touches_all {
            self.nodes.touch_all();
        }
        self.nodes.touch_each(touched);
        self.events.extend(events);
    }
}
