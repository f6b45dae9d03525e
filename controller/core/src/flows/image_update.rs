//! The one way that rollouts and images are changed, so that nodes and the event log hear of it.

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
