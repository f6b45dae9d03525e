//! A VM's dealings with the keeper of build caches.

use std::{path::PathBuf, time::Duration};

use tartfleet_model::runner::{Outcome, Reason};
use tartfleet_watch::Sign;
use tokio::time::Instant;

use super::Vm;
use crate::caches::{
    VmEvent,
    note::{LONGEST_SAVE, Note, guest_files},
};

/// The time that a writer gets to detach and compact its image. Its runner has been retired by
/// then, and would otherwise be taken to have hung.
#[derive(Default)]
pub struct Saving {
    /// It is never put off, so that a guest cannot keep its slot for longer.
    deadline: Option<Instant>,
    has_exited: bool,
}

impl Saving {
    pub fn time_left(&self) -> Duration {
        self.deadline.map(|deadline| deadline - Instant::now()).unwrap_or_default()
    }

    pub fn delays(&self, outcome: &Outcome) -> bool {
        outcome.reason == Reason::JobEnded && !self.time_left().is_zero()
    }

    /// The time ends with the pulse after the runner's exit, which shows that it ended well.
    pub fn observe(&mut self, sign: &Sign) {
        match sign {
            Sign::Exited(_) => self.has_exited = true,
            Sign::Pulse(_) if self.has_exited => self.deadline = Some(Instant::now()),
            _ => {}
        }
    }
}

impl Vm {
    /// `None` if its pool has no cache, or this node can keep none.
    pub(super) async fn make_cache_share(&mut self) -> Option<PathBuf> {
        let size = self.checkpoint.spec.cache.as_ref()?.size;
        let share = self.shared.caches.share_for(&self.checkpoint.name, size).await;
        self.checkpoint.has_cache_share = share.is_some();
        share
    }

    pub(super) fn cache_files(&self) -> Vec<(&'static str, String)> {
        let settings = self.checkpoint.spec.cache.as_ref();
        settings
            .map(|cache| guest_files(cache, self.checkpoint.has_cache_share))
            .unwrap_or_default()
    }

    pub(super) fn tell_caches(&self, event: VmEvent) {
        self.shared.caches.tell(&self.checkpoint.name, event);
    }

    pub(super) fn pass_on(&self, note: Note, saving: &mut Saving) {
        if note == Note::Saving && self.shared.caches.is_writer(&self.checkpoint.name) {
            saving.deadline.get_or_insert(Instant::now() + LONGEST_SAVE);
        }
        self.tell_caches(VmEvent::Said(note));
    }
}
